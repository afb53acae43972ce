"""Images that need a registry or the package mirrors."""

import json
import socket
import subprocess

import pytest

from support import image_tar, wait_until
from support.layers import Layout, busybox_tar, entry, send_layers, tar
from test_packages import host_settings

ANN = 4301


@pytest.fixture
def registry(tmp_path):
    """Debian's, unpacked rather than installed, since its package starts a service on every address."""
    subprocess.run(["apt-get", "-q", "download", "docker-registry"], cwd=tmp_path, check=True)
    subprocess.run(["dpkg", "-x", *tmp_path.glob("*.deb"), tmp_path], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "data")}}
    config = {"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    (tmp_path / "config.yml").write_text(json.dumps(config))

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([tmp_path / "usr/bin/docker-registry", "serve", tmp_path / "config.yml"]) as server:
        try:
            wait_until(listens, "the registry")
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def test_a_member_pulls_the_hosts_platform_from_a_registry(registry, start_daemon, sbxctl, scratch):
    layout = Layout(scratch / "layout")
    foreign = layout.image(tar(entry("which", b"foreign")), architecture="s390x")
    ours = layout.image(busybox_tar(), tar(entry("app/which", b"ours")), WorkingDir="/app")
    layout.index(layout.blob("index.v1+json", {"schemaVersion": 2, "manifests": [foreign, ours]}))
    daemon = start_daemon(own_images=True)
    options = {"daemon": daemon, "user": daemon.member(ANN), "env": {"XDG_RUNTIME_DIR": str(scratch)}}
    local = json.loads(sbxctl("image", "import", "local", "layout", "--json", **options).stdout)

    for tag, form in [("oci", "oci"), ("docker", "v2s2")]:
        source = f"{registry}/team/app:{tag}"
        push = ["skopeo", "copy", "--all", "--dest-tls-verify=false", f"--format={form}"]
        subprocess.run([*push, f"oci:{layout.folder}", f"docker://{source}"], check=True)
        assert "could not fetch" in sbxctl("pull", source, **options).stderr
        assert local["digest"] in sbxctl("pull", source, "--insecure", check=True, **options).stdout
        assert sbxctl("run", "--image", f"app:{tag}", "cat", "which", **options).stdout == "ours"
    sbxctl("pull", source, "--insecure", "--platform", "linux/s390x", "--name", "foreign", check=True, **options)
    assert daemon.connect(ANN).create("foreign").read("/which") == b"foreign"


def test_a_recipe_adds_packages_and_the_hosts_mirror_does_not_stay(start_daemon, sbxctl, scratch):
    sources = b"deb http://elsewhere.test/debian stable main\n"
    daemon = start_daemon("--pool", "0", env=host_settings(), own_images=True)
    layers = [image_tar("minimal").read_bytes(), tar(entry("etc/apt/sources.list", sources))]
    send_layers(daemon.connect(), "foreign", layers)
    (scratch / "more.recipe").write_text(
        "from: foreign\npackages: hello python3-pip\npip: six\npackage_lists: keep\nrun: [[ $(hello) ]]\n"
    )
    built = sbxctl("image", "build", "./more.recipe", "--json", daemon=daemon, user=daemon.member(ANN), check=True)

    sandbox = daemon.connect(ANN).create("more")
    assert sandbox.run("hello; python3 -c 'import six'; env | grep -ic proxy || true") == "Hello, world!\n0\n"
    assert sandbox.read("/etc/apt/sources.list") == sources
    assert sandbox.run("find /etc/apt/sources.list?* /var/lib/apt/lists /etc/sudoers.d -type f || true") == ""

    mirrors = json.loads((daemon.state / "mirrors.json").read_text())
    mirror = mirrors["apt_sources"].split("://")[1].split()[0].rstrip("/").encode()
    top = daemon.state / "layers" / json.loads(built.stdout)["layers"][-1]
    written = [path for folder in ["etc", "var", "root"] for path in (top / folder).rglob("*")]
    assert [path for path in written if path.is_file() and not path.is_symlink() and mirror in path.read_bytes()] == []
