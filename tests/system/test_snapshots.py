"""Snapshots: what they hold, whom they answer to, and what becomes of their layers."""

import ctypes
import json
import os
import signal
import struct
from pathlib import Path

import pytest

from support import Sandbox, leaks, refused, wait_until
from support.host import read_if_present

pytest_plugins = ["support.small_disk"]

CHAIN = int(os.environ.get("SBX_TEST_CHAIN", "66"))
UNCAPPED = {"uncapped": {"limits": {"disk_bytes": 0}}}
STORAGES = {"disk": {}, "memory": {"storage": "memory"}, "folder": {"profile": "uncapped"}}

CHANGES = r"""
set -e
rm /etc/debian_version; rm -r /usr/share/doc; mkdir /usr/share/doc; echo new >/usr/share/doc/only
mv /etc/apt /etc/moved; echo more >/etc/moved/more
mkdir -p /w/sticky; cd /w; chmod 1777 sticky
echo one >first; ln first sticky/second; chown 1234:4321 first; chmod 4751 first; touch -d @1000000000 first
ln -s /etc/shadow link; chown -h 7:8 link; ln -s nowhere dangling; mkfifo fifo
echo head >sparse; truncate -s 1T sparse; echo tail >>sparse
echo odd >$'a\nb \xff'; mkdir -m 0 closed; touch -d @1200000000 sticky
"""
DESCRIBE = r"""
cd /; find w etc usr/share/doc \( -type d -printf '%p %m %U:%G %T@\n' \) -o -printf '%p %y %m %U:%G %n %s %T@ %l\n' |
    grep -av '^etc ' | sort; cat w/first; head -c 5 w/sparse; tail -c 5 w/sparse
[ w/first -ef w/sticky/second ] && [ "$(stat -c %b w/sparse)" -lt 100 ]
"""


def take(sandbox, **params):
    return sandbox.call("snapshot", **params)["snapshot"]


def start_from(client, snapshot, **params):
    return Sandbox(client, client.call("create", snapshot=snapshot, **params)["sandbox"])


def listed(client):
    return [snapshot["snapshot"] for snapshot in client.call("snapshot_list")["snapshots"]]


def stored(daemon):
    return [path.name for folder in ("layers", "drafts", "snapshots") for path in (daemon.state / folder).iterdir()]


def is_frozen(sandbox):
    return (Path(sandbox.call("inspect")["cgroup"]) / "cgroup.freeze").read_text() == "1\n"


def root_of(sandbox):
    """The sandbox's files as the host sees them, for what the image has no tool to show."""
    pid = (Path(sandbox.call("inspect")["cgroup"]) / "cgroup.procs").read_text().split()[0]
    return Path(f"/proc/{pid}/root"), sandbox.call("inspect")["first_host_id"]


@pytest.mark.parametrize("storage", STORAGES)
def test_a_snapshot_holds_every_kind_of_change(start_daemon, storage):
    client = start_daemon("--pool", "0", profiles=UNCAPPED).connect()
    source = client.create(**STORAGES[storage])
    source.run(CHANGES)
    expected = source.run(DESCRIBE)
    snapshot = source.call("snapshot")
    assert snapshot["size_bytes"] < 1 << 20
    source.destroy()

    copy = start_from(client, snapshot["snapshot"], **STORAGES[storage])
    assert copy.run(DESCRIBE) == expected
    copy.run("mv /etc/moved /usr/again; test -e /usr/again/apt.conf.d")
    later = start_from(client, take(copy))
    assert later.run("cat /usr/again/more; ls -d /usr/again/apt.conf.d; ls /usr/share/doc") == (
        "more\n/usr/again/apt.conf.d\nonly\n"
    )
    later.run("! test -e /etc/apt && ! test -e /etc/moved && ! test -e /etc/debian_version")


@pytest.mark.parametrize("storage", ["disk", "memory"])
def test_acls_and_capabilities_follow_the_new_ids(client, storage):
    def acl(first_id):
        entries = [(1, 6, -1), (2, 4, first_id + 1000), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)

    def capability(first_id):
        return struct.pack("<6I", 0x03000001, 1 << 10, 0, 0, 0, first_id)

    source = client.create(storage=storage)
    source.run("touch /file")
    root, first_id = root_of(source)
    os.setxattr(root / "file", "system.posix_acl_access", acl(first_id))
    os.setxattr(root / "file", "security.capability", capability(first_id))
    if storage == "disk":
        os.setxattr(root / "file", "user.note", b"\0kept")

    root, other_id = root_of(start_from(client, take(source)))
    assert other_id != first_id
    # Linux 6.1 maps the ids only for a buffer of whole entries, which os.getxattr's is not.
    found = ctypes.create_string_buffer(len(acl(0)))
    ctypes.CDLL(None).getxattr(bytes(root / "file"), b"system.posix_acl_access", found, len(found))
    assert found.raw == acl(other_id)
    assert os.getxattr(root / "file", "security.capability") == capability(other_id)
    assert storage != "disk" or os.getxattr(root / "file", "user.note") == b"\0kept"


def test_what_a_debug_trap_prints_lets_no_secret_into_a_snapshot(client):
    source = client.create(secrets={"TOKEN": "hunter2-hunter2"})
    source.run("export kept=1; trap 'echo touch /ran' DEBUG")
    copy = start_from(client, take(source))
    assert copy.run("echo $kept ${TOKEN-unset}; ! test -e /ran") == "1 unset\n"


def test_a_snapshot_holds_the_shell_but_no_process(client):
    source = client.create(env={"GIVEN": "first", "KEPT": "kept"})
    source.run(
        r"""mkdir "/a b"; cd "/a b"; export PATH=/opt:$PATH ODD=$'x\n"y\'\\'; unset PAGER; plain=1; sleep 1000 &
        shopt -s extglob"""
    )
    source.run('greet() { case $1 in +(a)) echo "hi $1";; esac; }')
    busy = source.start("bash", command="sleep 1000")
    snapshot = take(source)
    client.call("cancel", call=busy)

    show = 'shopt -s extglob; pwd; greet aa; echo "${PATH%%:*} $ODD ${PAGER-unset} ${plain-unset} $GIVEN $KEPT"'
    for _ in range(3):
        copy = start_from(client, snapshot, env={"GIVEN": "it's second"})
        unused = start_from(client, take(copy))
        for sandbox in (copy, unused):
            result = sandbox.bash(show)
            assert result["stdout"] == "/a b\nhi aa\n/opt x\n\"y'\\ unset unset it's second kept\n"
            assert not result["shell_restarted"]
            assert sandbox.exec("printenv", "GIVEN", "KEPT")["stdout"] == "it's second\nkept\n"
            assert "sleep" not in sandbox.run("cat /proc/[0-9]*/comm")


def test_secrets_and_network_settings_stay_out(start_daemon):
    daemon = start_daemon("--pool", "0", profiles={"net": {"network": {"mode": "proxy", "allow": ["example.org:443"]}}})
    client = daemon.connect()
    source = client.create(profile="net", secrets={"TOKEN": "hunter2\n'hunter2"}, env={"PLAIN": "1"})
    source.run('test -n "$TOKEN" -a -n "$http_proxy" -a -e /etc/sudoers.d/sbx-network; export ZZ=2')
    snapshot = take(source)
    saved = b"".join(path.read_bytes() for path in (daemon.state / "snapshots").iterdir())
    assert b"hunter2" not in saved
    assert b"proxy" not in saved
    show = 'echo "${TOKEN-none} ${http_proxy:+proxy} $PLAIN $ZZ" /etc/sudoers.d/sbx*'
    assert start_from(client, snapshot).run(show) == "none  1 2 /etc/sudoers.d/sbx*\n"
    again = start_from(client, snapshot, profile="net", secrets={"TOKEN": "another one"})
    assert again.run('test "$TOKEN" = "another one" && echo "${http_proxy:+proxy} $ZZ"') == "proxy 2\n"


def test_copies_are_independent_and_can_be_pooled(client, sandbox):
    sandbox.run("echo before >file")
    snapshot = take(sandbox)
    sandbox.run("echo after >file")
    one, other = start_from(client, snapshot), start_from(client, snapshot, limits={"pids": 50})
    one.run("echo changed >file")
    assert (other.run("cat file"), other.call("inspect")["limits"]["pids"]) == ("before\n", 50)

    def hits():
        return next(line for line in client.call("metrics")["text"].splitlines() if line.startswith("sbx_pool_hits"))

    before = hits()
    wait_until(lambda: start_from(client, snapshot).run("cat file") == "before\n" and hits() != before, "a pool hit")
    with refused("invalid_params", "minimal"):
        client.call("create", snapshot=snapshot, image="other")


def test_a_snapshot_is_consistent_under_writes(client, sandbox):
    sandbox.run("mkdir a z; for ((n = 0; ; n++)); do echo $n >>a/log; echo $n >>z/log; done & sleep 0.1")
    calls = [sandbox.start("snapshot") for _ in range(5)]
    for call in calls:
        copy = start_from(client, client.wait(call)["snapshot"])
        first, second = map(int, copy.run("wc -l <a/log; wc -l <z/log").split())
        assert first - second in (0, 1)
    assert not is_frozen(sandbox)


def test_folders_deeper_than_any_path_are_copied(client, sandbox):
    walk = """perl -e 'chdir "/testbed"; for (1..3000) { mkdir "dir"; chdir "dir" or die } exec @ARGV' """
    sandbox.run(walk + "touch bottom")
    assert start_from(client, take(sandbox)).run(walk + "ls") == "bottom\n"


def test_snapshots_have_names_and_owners(daemon):
    alice, bob, root = daemon.connect(4001), daemon.connect(4002), daemon.connect()
    sandbox = alice.create()
    snapshot = take(sandbox, name="ready")
    with refused("exists", "ready"):
        take(sandbox, name="ready")
    assert (listed(alice), listed(bob), listed(root)) == ([snapshot], [], [snapshot])
    for method, params in [("create", {"snapshot": snapshot}), ("snapshot_remove", {"snapshot": "ready"})]:
        with refused("not_found"):
            bob.call(method, **params)
    with refused("not_found"):
        bob.call("snapshot", sandbox=sandbox.id)
    start_from(root, snapshot)
    alice.call("snapshot_remove", snapshot="ready")
    assert listed(root) == []


def test_snapshots_end_with_their_lifetime_or_connection(daemon, client):
    other = daemon.connect()
    sandbox = other.create()
    kept, temporary = take(sandbox), take(sandbox, temporary=True)
    take(sandbox, lifetime_s=0.05)
    wait_until(lambda: listed(client) == [kept, temporary], "the lifetime to end")
    other.close()
    wait_until(lambda: listed(client) == [kept], "the connection's snapshot to go")


def test_layers_count_against_the_quota_until_their_last_user_goes(start_daemon):
    daemon = start_daemon("--pool", "0", config={"per_user": {"snapshot_bytes": 3 << 20, "snapshots": 2}})
    client = daemon.connect(4001)
    sandbox = client.create()
    sandbox.run("head -c 2M /dev/urandom >big")
    snapshot = take(sandbox)
    copy = start_from(client, snapshot)
    client.call("snapshot_remove", snapshot=snapshot)
    with refused("limit_exceeded", "snapshot_bytes"):
        take(sandbox)
    assert copy.run("sha256sum big") == sandbox.run("sha256sum big")

    children = [take(copy), take(copy)]
    with refused("limit_exceeded", "2 snapshots"):
        take(copy)
    copy.destroy()
    assert start_from(client, children[0], name="last").run("sha256sum big") == sandbox.run("sha256sum big")
    client.call("destroy", sandbox="last")
    for child in children:
        client.call("snapshot_remove", snapshot=child)
    wait_until(lambda: not stored(daemon), "the layers to go")
    take(sandbox)


@pytest.mark.timeout(120 + 2 * CHAIN)
@pytest.mark.parametrize("disk_size", ["8G"])
def test_a_long_chain_is_flattened(start_small_daemon):
    daemon = start_small_daemon()
    client = daemon.connect(4001)
    sandbox = client.create(storage="memory")
    sandbox.run(CHANGES + "set +e; mkdir /d0; mv /usr/share/perl5 /d0; export STEPS=0")
    expected = sandbox.run(DESCRIBE)

    for step in range(1, CHAIN + 1):
        sandbox.run(f"echo {step} >>/log; mv /d{step - 1} /d{step}; touch /d{step}/{step}; ((++STEPS))")
        changes = [(each["change"], each["path"]) for each in sandbox.call("diff")["changes"]]
        assert step == 1 or changes == [("renamed", f"/d{step}"), ("added", f"/d{step}/{step}"), ("modified", "/log")]
        snapshot = sandbox.call("snapshot", name=f"step-{step}")
        assert snapshot["layers"] == step % 64 + 1
        if step % 3:
            sandbox.call("rollback", snapshot=snapshot["snapshot"])
        else:
            sandbox.destroy()
            sandbox = start_from(client, snapshot["snapshot"], storage="memory" if step % 2 else "disk")

    daemon.stop(signal.SIGKILL)
    daemon.start()
    client = daemon.connect(4001)
    for step in [*range(1, CHAIN, 63), CHAIN]:
        copy = start_from(client, f"step-{step}", storage="memory")
        assert copy.run(DESCRIBE) == expected
        shown = copy.run("wc -l </log; ls /d[0-9]* | wc -l; echo $STEPS /d[0-9]*; test -d /d*/perl5/Debconf")
        assert shown == f"{step}\n{step + 1}\n{step} /d{step}\n"
        copy.destroy()
    for step in range(1, CHAIN):
        client.call("snapshot_remove", snapshot=f"step-{step}")
    wait_until(lambda: len(stored(daemon)) == snapshot["layers"] + 2, "the flattened layers to go", timeout=300)


@pytest.mark.parametrize("storage", STORAGES)
def test_snapshots_and_their_sandboxes_outlive_the_daemon(start_daemon, storage):
    daemon = start_daemon("--pool", "0", profiles=UNCAPPED)
    client = daemon.connect()
    source = client.create()
    source.run("echo one >file; export STEP=1")
    take(source, name="first")
    take(source, temporary=True)
    start_from(client, take(source, name="gone"), name="work", **STORAGES[storage]).run("echo two >>file; cd /etc")
    client.call("snapshot_remove", snapshot="gone")
    daemon.stop(signal.SIGKILL)
    daemon.start()

    client = daemon.connect()
    assert len(listed(client)) == 1
    assert start_from(client, "first").run("cat file; echo $STEP") == "one\n1\n"
    later = start_from(client, take(Sandbox(client, "work")))
    assert later.run("cat /testbed/file; pwd; stat -c %u /testbed/file") == "one\ntwo\n/etc\n0\n"


def test_a_snapshot_that_never_reached_the_disk_is_dropped_after_a_reboot(start_daemon):
    daemon = start_daemon("--pool", "0")
    snapshot = take(daemon.connect().create())
    daemon.stop(signal.SIGKILL)
    (record,) = (path for path in (daemon.state / "snapshots").iterdir() if path.suffix != ".shell")
    content = json.loads(record.read_text()) | {"boot": "an earlier one"}
    record.unlink()
    record.with_suffix(".fresh").write_text(json.dumps(content))
    daemon.start()
    assert f"snapshot {snapshot} is lost" in daemon.log()
    wait_until(lambda: not stored(daemon), "its layer to go")


def stop_copier(daemon, sandbox):
    """Starts a snapshot, and returns its call and its copier, stopped while the sandbox is frozen."""
    sandbox.run("mkdir many; cd many; seq 20000 | xargs touch")
    freezer = Path(sandbox.call("inspect")["cgroup"]) / "cgroup.freeze"
    call = sandbox.start("snapshot")
    wait_until(lambda: freezer.read_text() == "1\n", "the freeze")
    (copier,) = (pid for pid in leaks.helpers(daemon.pid) if read_if_present(f"/proc/{pid}/comm") == "sbx-copy\n")
    os.kill(copier, signal.SIGSTOP)
    return call, copier, freezer


@pytest.mark.parametrize("victims", ["copier", "daemon", "both"])
def test_a_sandbox_thaws_whoever_dies_during_the_copy(start_daemon, victims):
    daemon = start_daemon("--pool", "0")
    sandbox = daemon.connect().create(name="work", storage="memory")
    call, copier, freezer = stop_copier(daemon, sandbox)
    if victims != "copier":
        daemon.stop(signal.SIGKILL)
    os.kill(copier, signal.SIGCONT if victims == "daemon" else signal.SIGKILL)
    if victims == "copier":
        with refused("unavailable", "copier"):
            sandbox.client.wait(call)
    if victims != "both":
        wait_until(lambda: freezer.read_text() == "0\n", "the thaw")
    if victims != "copier":
        daemon.start()
    client = daemon.connect()
    assert Sandbox(client, "work").run("ls | wc -l") == "20000\n"
    wait_until(lambda: not stored(daemon), "the draft to go")


def test_a_copy_does_not_hold_up_a_destroy(start_daemon):
    daemon = start_daemon("--pool", "0")
    sandbox = daemon.connect().create(storage="memory")
    call, copier, _ = stop_copier(daemon, sandbox)
    sandbox.destroy()
    os.kill(copier, signal.SIGCONT)
    with refused("sandbox_ended", "destroyed"):
        sandbox.client.wait(call)
    wait_until(lambda: not stored(daemon), "the draft to go")


def test_sbxctl_takes_lists_uses_and_removes_a_snapshot(sbxctl, client):
    client.create(name="work").run("echo saved >file")
    snapshot = sbxctl("snapshot", "create", "work", "--name", "ready", "--lifetime", "1h").stdout.strip()
    assert sbxctl("snapshot", "list", "-q").stdout.split() == [snapshot]
    assert sbxctl("run", "--snapshot", "ready", "--", "cat", "file").stdout == "saved\n"
    sbxctl("snapshot", "rm", "ready")
    assert listed(client) == []


def test_forks_inherit_files_shell_and_limits(client):
    source = client.create(storage="memory", limits={"pids": 77})
    source.run("echo shared >file; export SEED=5")
    forks = [Sandbox(client, fork) for fork in source.call("fork", count=4)["sandboxes"]]
    for number, fork in enumerate(forks):
        fork.run(f"echo {number} >>file")
    assert [fork.run("cat file; echo $SEED") for fork in forks] == [f"shared\n{n}\n5\n" for n in range(4)]
    assert (forks[0].call("inspect")["storage"], forks[0].call("inspect")["limits"]["pids"]) == ("memory", 77)
    assert listed(client) == []


def test_a_fork_makes_all_copies_or_none(client, sandbox):
    taken = client.create(name="try-3")
    with refused("exists", "try-3"):
        sandbox.call("fork", count=4, name="try")
    assert {entry["sandbox"] for entry in client.call("list")["sandboxes"]} == {sandbox.id, taken.id}


def test_a_paused_sandbox_stands_still_and_can_be_copied(client, sandbox):
    sandbox.run("export MARK=1; while :; do echo >>log; done & sleep 0.05")
    sandbox.call("pause")
    assert sandbox.call("inspect")["state"] == "paused"
    with refused("unavailable", "paused"):
        sandbox.bash("true")
    first, second = (start_from(client, take(sandbox)).run("echo $MARK; wc -l <log") for _ in range(2))
    assert first == second
    assert first.startswith("1\n")
    assert is_frozen(sandbox)
    sandbox.call("resume")
    wait_until(lambda: sandbox.run("echo $MARK; wc -l <log") != first, "the job to go on")
    sandbox.call("pause")


def test_a_committed_image_outlives_its_sandbox_and_the_daemon(start_daemon):
    daemon = start_daemon("--pool", "0")
    source = daemon.connect().create()
    source.run("echo kept >/file; rm /etc/debian_version")
    assert len(source.call("commit", name="made")["layers"]) == 2
    source.destroy()
    daemon.stop(signal.SIGKILL)
    daemon.start()

    client = daemon.connect()
    copy = client.create("made")
    client.call("image_remove", name="made")
    assert copy.run("cat /file; ! test -e /etc/debian_version") == "kept\n"
    copy.destroy()
    wait_until(lambda: not stored(daemon), "the layer to go")


def test_sbxctl_pauses_forks_and_resumes(sbxctl, client):
    client.create(name="work").run("echo saved >file")
    sbxctl("pause", "work")
    assert len(sbxctl("fork", "work", "--count", "2", "--name", "try").stdout.split()) == 2
    sbxctl("resume", "work")
    assert [Sandbox(client, name).run("cat file") for name in ("work", "try-2")] == ["saved\n"] * 2
