"""The profiles `packages` and `web`. The heavy tests fetch a few small packages from the host's own mirrors."""

import io
import os
import shutil
import subprocess
import tarfile

import pytest

from support import image_tar, refused
from support.lab import Lab
from support.programs import host_settings


def test_packages_is_open_to_all_and_web_only_by_the_operators_choice(start_daemon):
    def permitted(daemon):
        profiles = daemon.connect(2001).call("policy_list")["profiles"]
        return {profile["name"] for profile in profiles if profile["permitted"]} & {"packages", "web", "nat"}

    daemon = start_daemon()
    assert permitted(daemon) == {"packages"}
    with refused("denied", "may not use profile 'web'"):
        daemon.connect(2001).create(profile="web")
    assert permitted(start_daemon(profiles={"web": {"users": [2001]}})) == {"packages", "web"}


def test_sandboxes_get_the_hosts_mirrors_without_credentials(start_daemon, scratch):
    (scratch / "sources.list").write_text("deb http://me:hidden@a.origin.test/debian stable main\n")
    (scratch / "apt.conf").write_text(f'Dir::Etc::SourceList "{scratch}/sources.list"; Dir::Etc::SourceParts "-";\n')
    (scratch / ".npmrc").write_text(
        "registry=http://me:hidden@intranet.test:8080/npm/\n//intranet.test/:_authToken=hidden\n"
    )
    settings = {"HOME": str(scratch), "APT_CONFIG": str(scratch / "apt.conf")}
    with Lab(scratch) as lab:
        options = lab.options(PIP_INDEX_URL="https://me:hidden@origin.test/simple?key=hidden", **settings)
        daemon = start_daemon("--pool", "0", **options)
        client = daemon.connect()
        allow = client.call("policy_show", profile="packages")["network"]["allow"]
        assert {"a.origin.test:80", "origin.test:443", "intranet.test:8080"} <= set(allow)

        box = client.create(profile="packages")
        assert box.run("echo $PIP_INDEX_URL $npm_config_registry").split() == [
            "https://origin.test/simple",
            "http://intranet.test:8080/npm/",
        ]
        assert "hidden" not in box.run("env") + (daemon.state / "mirrors.json").read_text()
        fetch = "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'"
        box.run(f"{fetch} $PIP_INDEX_URL && {fetch} $npm_config_registry")
        assert "403" in box.bash(f"{fetch} http://other.test")["stderr"]


@pytest.fixture
def connected(start_daemon):
    return start_daemon("--pool", "0", env=host_settings()).connect()


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_an_image_made_elsewhere_installs_from_the_hosts_apt_mirror(start_daemon, scratch):
    sources = b"deb http://elsewhere.test/debian stable main\n"
    with tarfile.open(shutil.copy(image_tar("minimal"), scratch), "a") as tar:
        entry = tarfile.TarInfo("./etc/apt/sources.list")
        entry.size = len(sources)
        tar.addfile(entry, io.BytesIO(sources))
    client = start_daemon("--pool", "0", env=host_settings(), own_images=True).connect()
    client.import_image("foreign", tar.name)

    box = client.create("foreign", profile="packages")
    assert box.read("/etc/apt/sources.list.disabled") == sources
    box.run("apt-get update --error-on=any && apt-get install hello && hello", timeout_s=300)


def test_git_clones_through_the_proxy_with_the_hosts_certificates(start_daemon, default_image, scratch):
    with Lab(scratch) as lab:
        profiles = {"net": {"network": {"mode": "proxy", "allow": ["*:443"]}}}
        box = (
            start_daemon("--pool", "0", profiles=profiles, **lab.options())
            .connect()
            .create(default_image, profile="net")
        )
        box.run("git clone https://origin.test/empty.git && test -d empty/.git")
        assert "[network: origin.test:80 is refused" in box.bash("git clone http://origin.test/a.git")["text"]


@pytest.mark.timeout(600)
def test_apt_pip_and_curl_need_no_flags(connected, default_image):
    box = connected.create(default_image, profile="packages")
    box.run("sudo apt-get update --error-on=any && sudo apt-get install hello && hello", timeout_s=300)
    box.run("pip install cowsay && python -c 'import cowsay'", timeout_s=300)
    index = "${PIP_INDEX_URL:-$(python -c 'from pip._internal.models.index import PyPI; print(PyPI.simple_url)')}"
    assert "cowsay" in box.run(f"curl -fsSL {index}/cowsay/")


@pytest.mark.timeout(600)
@pytest.mark.skipif(
    not shutil.which("npm"), reason="the registry, and the Node that the test copies in, are the host's"
)
def test_npm_and_nodes_fetch_need_no_flags(connected, default_image, scratch):
    node, npm = (os.path.realpath(shutil.which(name)) for name in ("node", "npm"))
    if "libnode" in subprocess.check_output(["ldd", node], text=True):
        pytest.skip("the host's Node is spread over many packages, and cannot be copied in")
    subprocess.run(["tar", "-cf", scratch / "node.tar", node, npm.split("/bin/")[0]], check=True, capture_output=True)

    box = connected.create(default_image, profile="packages")
    call = box.start("exec", argv=["tar", "-xC", "/"], stream="descriptors")
    streams = connected.streams(call)
    with open(scratch / "node.tar", "rb") as tar, streams["stdin"] as stdin:
        stdin.sendfile(tar)
    assert connected.wait(call)["exit_code"] == 0

    box.run(f"ln -s {node} {npm} /usr/local/bin; npm-cli.js install is-number && test -d node_modules/is-number")
    fetch = "fetch(new URL('is-number', process.argv[1])).then(r => r.json()).then(p => console.log(p.name))"
    assert box.run(f'node -e "{fetch}" "$(npm-cli.js config get registry)"') == "is-number\n"
