"""An image with nothing but busybox, and recipes that add to another image."""

import json

import pytest

from support.layers import busybox_tar, send_layers

NOTICE = "sbx: this image has no bash, so commands run in /bin/sh\n"
ANN = 4301


@pytest.fixture
def host(start_daemon):
    daemon = start_daemon("--pool", "1", own_images=True)
    send_layers(daemon.connect(), "busybox", [busybox_tar()])
    return daemon


def test_exec_and_file_calls_work(host):
    sandbox = host.connect().create("busybox")
    sandbox.write("note", "old\n")
    assert sandbox.call("editor", command="str_replace", path="note", old_str="old", new_str="new")["ok"]
    assert sandbox.call("exec", argv=["cat", "note", "-"], stdin="in")["stdout"] == "new\nin"


def check_shell(sandbox):
    def bash(command, **params):
        result = sandbox.bash(command, **params)
        return result["exit_code"], result["stdout"], result["shell_restarted"]

    first = sandbox.bash('cd /tmp; plain=1; export kept="it\'s\n$GIVEN"; f() { echo f$1; }; sleep 60 &')
    assert (first["exit_code"], first["stderr"]) == (0, NOTICE)
    assert sandbox.bash("cat <<END\n $plain \\\\\nEND\nf 2; pwd; false")["text"].startswith(" 1 \\\nf2\n/tmp\n")
    assert bash("echo $?; cat; set -eux; exec >/dev/null; IFS=0") == (0, "1\n", False)
    assert sandbox.bash("false; echo $unset on")["text"].strip() == "on"
    assert bash("if then") == (2, "", False)
    assert bash("break") == (0, "", False)
    assert bash("set -e; false; echo no") == (1, "", True)
    assert bash("echo so far; sleep 60", timeout_s=0.3)[:2] == (124, "so far\n")
    assert bash("exit 7") == (7, "", True)
    assert bash('echo "$kept"; pwd; pidof sleep | wc -w')[:2] == (0, "it's\ngiven\n/tmp\n1\n")


def test_the_shell_falls_back_to_sh_and_says_so(host):
    check_shell(host.connect().create("busybox", env={"GIVEN": "given"}))


def test_dash_serves_as_well(client):
    sandbox = client.create(env={"GIVEN": "given"})
    sandbox.bash("rm /bin/bash; exit")
    sandbox.call("shell_close", shell="main")
    check_shell(sandbox)


def test_a_snapshot_keeps_the_exports_of_sh_but_no_secret(host):
    client = host.connect()
    sandbox = client.create("busybox", env={"MODE": "old"}, secrets={"TOKEN": "it's\nhush-hush"})
    sandbox.run("cd /etc; export A='$'\\''\nexport TOKEN=x' Z=last")
    snapshot = sandbox.call("snapshot", temporary=True)["snapshot"]
    assert b"hush-hush" not in (host.state / f"snapshots/{snapshot}.shell").read_bytes()
    copy = client.create(None, snapshot=snapshot, env={"MODE": "new"})
    assert copy.run('echo "$PWD|$A|$Z|$MODE|$TOKEN"') == "/etc|$'\nexport TOKEN=x|last|new|\n"


@pytest.fixture
def build(host, sbxctl, scratch):
    def run(recipe, *flags):
        (scratch / "tools.recipe").write_bytes(recipe.encode())
        options = {"daemon": host, "user": host.member(ANN), "env": {"TOKEN": "hush-hush"}}
        return sbxctl("image", "build", "./tools.recipe", *flags, **options)

    return run


def test_a_member_builds_on_another_image_and_no_secret_or_proxy_stays(host, build, sbxctl, scratch):
    lines = ["\ufeff# tools", " from : busybox # base", "", "env: MODE=a #b", "workdir: /app", "user: 7:8"]
    lines += ['run: test -n "$http_proxy" && echo "$(id -u) $MODE ${#TOKEN}" >made', "run: echo working"]
    result = build("\r\n".join(lines), "--secret", "TOKEN", "--json")
    assert "working\n" in result.stderr
    image = json.loads(result.stdout)
    assert (image["name"], image["owner"], len(image["layers"])) == ("tools", ANN, 2)

    script = 'cat made; echo "$(id -u) $MODE|$TOKEN|$http_proxy"'
    ran = sbxctl("run", "--image", "tools", "--", "sh", "-c", script, daemon=host, user=host.member(ANN))
    assert ran.stdout == "0 a #b 9\n7 a #b||\n"
    for path in (host.state / "layers" / image["layers"][1]).rglob("*"):
        assert path.is_dir() or not any(text in path.read_bytes() for text in [b"hush-hush", b"proxy"]), path


def test_a_bad_recipe_names_its_line_and_makes_no_image(host, build):
    for rest, expected in [
        ("run: true\nrun: false; true", "tools.recipe:3: the command failed with status 1"),
        ("packages: jq", "the image has no apt-get"),
        ("packages: -o=x", "tools.recipe:2: '-o=x' is no package name"),
        ("pip: a, b", "tools.recipe:2: 'a,' is no requirement"),
        ("from: other", "tools.recipe:2: 'from' comes once"),
        ("env: 1=2", "tools.recipe:2: expected 'env: NAME=value'"),
        ("RUN true", "tools.recipe:2: expected 'KEY: VALUE'"),
        ("copy: x", "tools.recipe:2: unknown key 'copy'"),
    ]:
        result = build(f"from: busybox\n{rest}\n")
        assert result.returncode == 1 and expected in result.stderr
    assert "no image 'nope'" in build("from: nope").stderr
    assert "from: IMAGE" in build("packages: jq").stderr
    assert [image["name"] for image in host.connect(ANN).call("image_list")["images"]] == ["busybox"]
