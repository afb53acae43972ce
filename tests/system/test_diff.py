"""Diffs: the list of changes, patches that real tools apply, and what a diff must not show."""

import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import Sandbox, leaks, refused, wait_until
from support.host import read_if_present

ANN = 4001
ROUNDS = int(os.environ.get("SBX_TEST_DIFFS", "8"))
APPLIERS = {"git": ["git", "apply", "--whitespace=nowarn"], "patch": ["patch", "-p1", "--binary", "--batch"]}


def restarted(sandbox, **params):
    """A sandbox that starts from this one's files."""
    snapshot = sandbox.call("snapshot", temporary=True)["snapshot"]
    return Sandbox(sandbox.client, sandbox.client.call("create", snapshot=snapshot, **params)["sandbox"])


def listed(sandbox, **params):
    changes = sandbox.call("diff", **params)["changes"]
    return [" ".join(filter(None, (each["change"], each["old_path"], each["path"]))) for each in changes]


def left_out(diff):
    return {each["path"]: each["reason"] for each in diff["left_out"]}


def seen_from_host(sandbox, path):
    pid = (Path(sandbox.call("inspect")["cgroup"]) / "cgroup.procs").read_text().split()[0]
    return Path(f"/proc/{pid}/root{path}")


def contents(top):
    """All that a patch can carry."""
    files = (Path(folder, name) for folder, folders, names in os.walk(top) for name in names + folders)
    return {
        path.relative_to(top): os.readlink(path) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode & 64)
        for path in files
        if path.is_symlink() or path.is_file()
    }


def assert_patch_applies(sandbox, before, appliers=APPLIERS):
    diff = sandbox.call("diff", path="/w", patch=True)
    assert diff["left_out"] == []
    for applier in appliers:
        copy = shutil.copytree(before, before.with_name(applier), symlinks=True)
        if diff["patch"]:
            subprocess.run(APPLIERS[applier], input=diff["patch"].encode(), cwd=copy, check=True)
        assert contents(copy) == contents(seen_from_host(sandbox, "/w")), applier
        shutil.rmtree(copy)
    return diff["patch"]


@pytest.mark.parametrize("storage", ["disk", "memory"])
def test_a_diff_lists_every_kind_of_change(client, storage):
    source = client.create()
    assert listed(source) == []
    source.run(
        """mkdir -p /w/{gone/deep,moved/sub,remade,back}; cd /w; ln -s one link; truncate -s 1T sparse
        for f in edited touched owned turned gone/deep/f moved/{same,edited,lost} remade/{same,lost}
        do echo 1 >$f; done"""
    )
    sandbox = restarted(source, storage=storage)
    sandbox.run(
        """cd /w; echo 2 >edited; touch touched; chown 7:8 owned; chmod 600 owned; ln -sfn two link; rm -r gone
        mv moved there; echo 2 >there/edited; rm there/lost; mkdir moved; mv back away; mv away back
        rm -r remade; mkdir remade; echo 1 >remade/same; rm turned; mkdir turned; mkfifo turned/fifo; touch sparse"""
    )
    assert listed(sandbox) == [
        "modified /w/edited",
        "deleted /w/gone",
        "modified /w/link",
        "added /w/moved",
        "attributes /w/owned",
        "deleted /w/remade/lost",
        "renamed /w/moved /w/there",
        "modified /w/there/edited",
        "deleted /w/there/lost",
        "deleted /w/turned",
        "added /w/turned",
        "added /w/turned/fifo",
    ]
    (owned,) = sandbox.call("diff", path="../w/./owned")["changes"]
    assert [owned[key] for key in ("old_mode", "mode", "old_uid", "uid", "gid")] == [0o644, 0o600, 0, 7, 8]
    assert listed(sandbox, path="/w/there") == [f"added /w/there{name}" for name in ("", "/edited", "/same", "/sub")]
    assert listed(sandbox, path="/usr/bin") == []
    with refused("not_found", "follows no symlink"):
        sandbox.call("diff", path="/bin/ls")


def test_git_and_patch_apply_the_patch(sandbox, scratch):
    sandbox.run(
        r"""mkdir -p /w/dir/sub; cd /w; seq 9000 >long; printf 'a\nb' >unended; printf 'a\nb\n' >ended
        touch empty filled; ln -s one link; ln -s x tofile
        printf 'a\r\nb\r\n' >crlf; echo x | tee emptied script tolink dir/sub/f 'a b' >gone"""
    )
    before = shutil.copytree(seen_from_host(sandbox, "/w"), scratch / "before", symlinks=True)
    sandbox = restarted(sandbox)
    sandbox.run(
        r"""cd /w; sed -i '1d; 5s/$/x/; 12s/$/x/; 20s/$/x/; 4000,4100d; 8990a new' long
        echo >>unended; printf 'a\nb' >ended; mv dir other
        rm empty gone tolink tofile; echo x >filled; : >emptied; chmod +x script; printf 'a\r\nc\r\n' >crlf
        ln -sfn two link; ln -s x tolink; echo x >tofile; touch new 'new one'; echo y >>'a b'
        printf -- '--- a/x\n@@ é\n' | tee $'odd\n"\\\t\xff' >é"""
    )
    hunks = {"@@ -1,15 +1,14 @@", "@@ -17,7 +16,7 @@", "@@ -3997,107 +3996,6 @@", "@@ -8988,6 +8886,7 @@"}
    assert hunks < set(assert_patch_applies(sandbox, before).splitlines())
    assert sandbox.call("diff", path="/w/crlf", patch=True)["patch"].startswith("diff --git a/crlf b/crlf\n")


def random_commands(chance, count):
    def path():
        return "/w/" + "/".join(chance.choices("abc", k=chance.randint(1, 3)))

    def command():
        lines = "\\n".join(chance.choices("xyz", k=chance.randint(0, 12)))
        made = [f"mkdir -p {path()}", f"printf '{lines}' >{path()}", f"mv -T {path()} {path()}"]
        return chance.choice([*made * 3, f"rm -r {path()}", f"chmod u+x {path()}"])

    return "; ".join(command() for _ in range(count)) + "; true"


@pytest.mark.timeout(120 + 2 * ROUNDS)
def test_the_patch_of_random_changes_on_many_layers_gives_the_sandboxs_files(sandbox, scratch):
    chance = random.Random(3)
    sandbox.run("mkdir /w")
    for step in range(ROUNDS):
        before = shutil.copytree(seen_from_host(sandbox, "/w"), scratch / str(step) / "before")
        # As in a checkout: a patch cannot speak of empty folders.
        subprocess.run(["find", before, "-mindepth", "1", "-type", "d", "-empty", "-delete"], check=True)
        sandbox, earlier = restarted(sandbox, storage="memory"), sandbox
        earlier.destroy()
        sandbox.run(random_commands(chance, 30))
        # GNU patch cannot put a folder in a file's place.
        assert_patch_applies(sandbox, before, ["git"])


def test_what_a_patch_cannot_hold_is_named(sandbox):
    sandbox.run(
        r"""printf 'a\0' >nul; printf '\xe9\n' >latin; mkfifo fifo; seq 999 >big; truncate -s 1T huge; echo 1 >small
        mkdir -p .git/hooks; echo evil >.git/hooks/pre-commit"""
    )
    diff = sandbox.call("diff", path=".", patch=True, max_patch_bytes=4000)
    reasons = {".git": "git", "big": "size", "fifo": "binary", "huge": "size", "latin": "binary", "nul": "binary"}
    assert left_out(diff) == {f"/testbed/{name}": reason for name, reason in reasons.items()}
    assert diff["patch"] == (
        "diff --git a/small b/small\nnew file mode 100644\n--- /dev/null\n+++ b/small\n@@ -0,0 +1,1 @@\n+1\n"
    )
    assert sandbox.call("diff")["patch"] is None


def test_a_diff_of_too_many_or_too_deep_files_says_so(client):
    sandbox = client.create(storage="memory")
    sandbox.run("mkdir -p /deep/$(printf 'd/%.0s' {1..300}) /many; cd /many; seq 10001 | xargs touch")
    for path, count in [("/deep", 256), ("/many", 10000)]:
        diff = sandbox.call("diff", path=path)
        assert (len(diff["changes"]), diff["truncated"]) == (count, True)


def test_a_diff_follows_no_symlink_to_the_host(sandbox, scratch):
    (scratch / "mine").write_text("of the host\n")
    sandbox.run(f"ln -s {scratch} folder; ln -s {scratch}/mine file")
    assert "of the host" not in sandbox.call("diff", patch=True)["patch"]
    with refused("not_found"):
        sandbox.call("diff", path="folder/mine", patch=True)


def test_a_diff_masks_secrets(client):
    sandbox = client.create(secrets={"KEY": "first-half\nsecond-half", "WORD": "pässword"})
    sandbox.run('echo "key: $KEY" >file; echo 1 >"$WORD"')
    diff = sandbox.call("diff", patch=True)
    assert "+key: ***\n" in diff["patch"]
    assert "half" not in str(diff)
    assert "ssword" not in str(diff)


def test_a_diff_keeps_to_the_profile(start_daemon):
    profiles = {
        "toolless": {"tools": ["bash"]},
        "guarded": {"rules": [{"path": "/etc/*.key", "action": "deny"}, {"path": "/opt", "action": "ask"}]},
        "reviewed": {"rules": [{"tool": "submit", "action": "ask"}]},
    }
    daemon = start_daemon("--pool", "0", profiles={name: {"users": ["*"], **each} for name, each in profiles.items()})
    client = daemon.connect(ANN)
    toolless, guarded, reviewed = (client.create(profile=name) for name in profiles)
    with refused("denied", "the tool 'files'"):
        toolless.call("diff")

    guarded.run("touch /etc/a.key /opt/asked free")
    for path in ("/", "/etc", "../etc/a.key"):
        with refused("denied", "a rule"):
            guarded.call("diff", path=path)
    assert listed(guarded, path=".") == ["added /testbed/free"]
    call = guarded.start("diff", path="/opt")
    daemon.connect().call("approval_decide", approval=client.notification("approval", call)["approval"], allow=True)
    assert client.wait(call)["changes"][0]["path"] == "/opt/asked"

    reviewed.run("echo unseen >output/unseen; echo shown >notes")
    diff = reviewed.call("diff", patch=True)
    assert ("unseen" in str(diff), "+shown" in diff["patch"]) == (False, True)
    assert left_out(diff) == {"/testbed/output": "review"}
    with refused("denied", "approved"):
        reviewed.call("diff", path="output/unseen", patch=True)


def test_a_diff_says_that_it_does_not_see_host_folders(client, scratch):
    folder = os.open(scratch, os.O_RDONLY)
    mounts = [{"target": "/mnt/", "mode": "copy_on_write"}]
    sandbox = Sandbox(
        client, client.call("create", fds=[folder], image="minimal", profile="ci", mounts=mounts)["sandbox"]
    )
    os.close(folder)
    assert left_out(sandbox.call("diff")) == {"/mnt": "mount"}
    with refused("unsupported", "host folder"):
        sandbox.call("diff", path="/mnt")


def test_a_paused_sandbox_of_an_earlier_daemon_can_be_compared(start_daemon):
    daemon = start_daemon("--pool", "0")
    daemon.connect().create(name="work").run("touch file; mv /etc/apt /etc/moved")
    daemon.stop()
    daemon.start()
    sandbox = Sandbox(daemon.connect(), "work")
    sandbox.call("pause")
    assert listed(sandbox) == ["renamed /etc/apt /etc/moved", "added /testbed/file"]
    assert (Path(sandbox.call("inspect")["cgroup"]) / "cgroup.freeze").read_text() == "1\n"


def test_a_confined_copier_holds_no_way_out(start_daemon):
    daemon = start_daemon("--pool", "0")
    sandbox = daemon.connect().create()
    sandbox.run("seq 200000 >long")

    def has_way_out(process):
        """By the time of its reply, it has closed the folders that it compared."""
        try:
            return any(fd.is_dir() or os.readlink(fd).startswith("mnt:") for fd in (process / "fd").iterdir())
        except FileNotFoundError:
            return True

    def catch_copier():
        # With sbxd stopped, the copier cannot get rid of so long a reply.
        call = sandbox.start("diff", patch=True, max_patch_bytes=4 << 20)
        sandbox.call("inspect")
        os.kill(daemon.pid, signal.SIGSTOP)
        try:
            helpers = [Path(f"/proc/{pid}") for pid in leaks.helpers(daemon.pid)]
            copiers = [each for each in helpers if read_if_present(each / "comm") == "sbx-copy\n"]
            for copier in copiers:
                wait_until(lambda copier=copier: "Seccomp:\t2" in (copier / "status").read_text(), "its filter")
                wait_until(lambda copier=copier: not has_way_out(copier), "the copier to let go", timeout=10)
        finally:
            os.kill(daemon.pid, signal.SIGCONT)
        sandbox.client.wait(call)
        return copiers

    wait_until(catch_copier, "a copier at work")


def test_sbxctl_prints_the_list_or_the_patch(sbxctl, client):
    client.create(name="work").run(
        r"printf '\033[2J\n' >$'a\033'; printf '\0' >b; mv /etc/apt /moved; chmod 700 /moved"
    )
    assert sbxctl("diff", "work").stdout.splitlines() == [
        "renamed     /etc/apt/ -> /moved/, mode 755 -> 700",
        r"added       /testbed/a\x1b",
        "added       /testbed/b",
    ]
    done = sbxctl("diff", "work", ".", "--patch")
    assert done.stdout.endswith('+++ "b/a\\033"\n@@ -0,0 +1,1 @@\n+\033[2J\n')
    assert done.stderr == "sbxctl: left out /testbed/b: it is not UTF-8 text\n"
