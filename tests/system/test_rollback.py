"""Rollback: what a sandbox gets, what it keeps, and what is left when it fails or the daemon dies."""

import os
import signal
from pathlib import Path

import pytest

from support import Sandbox, leaks, refused, wait_until
from support.host import read_if_present

ANN, BOSS = 4001, 4002
KEPT = ("sandbox", "name", "profile", "storage", "owner", "created", "limits")


def take(sandbox, **params):
    return sandbox.call("snapshot", **params)["snapshot"]


def identity(sandbox):
    details = sandbox.call("inspect")
    return {key: details[key] for key in KEPT}


@pytest.mark.parametrize(("storage", "name"), [("disk", "work"), ("memory", None)])
def test_a_rollback_restores_files_and_shell_and_keeps_the_identity(client, storage, name):
    sandbox = client.create(
        name=name, storage=storage, limits={"pids": 77}, env={"GIVEN": "1"}, secrets={"TOKEN": "hunter2"}
    )
    sandbox.run("echo before >file; mv /etc/apt /moved; export GIVEN=2; cd /tmp")
    snapshot, before = take(sandbox), identity(sandbox)

    for _ in range(2):
        sandbox.run("echo after >/testbed/file; rm -r /moved; touch /new; export GIVEN=3 LATER=1; cd /; sleep 1000 &")
        assert sandbox.call("rollback", snapshot=snapshot) == {"sandbox": sandbox.id}
        shown = sandbox.run('cat /testbed/file; ls -d /moved/apt.conf.d; echo "$PWD $GIVEN$LATER $TOKEN ${#TOKEN}"')
        assert shown == "before\n/moved/apt.conf.d\n/tmp 2 *** 7\n"
        sandbox.run("test ! -e /new && ! grep -qx sleep /proc/[0-9]*/comm")
    assert identity(Sandbox(client, name or sandbox.id)) == before
    assert [entry["sandbox"] for entry in client.call("list", all=True)["sandboxes"]] == [sandbox.id]


def test_another_sandboxs_snapshot_yields_to_the_own_env(client):
    source, sandbox = client.create(env={"WHO": "source"}), client.create(env={"WHO": "own"})
    source.run("echo shared >file; export STEP=1")
    sandbox.call("rollback", snapshot=take(source))
    assert sandbox.run("cat file; echo $WHO $STEP") == "shared\nown 1\n"


def test_a_rollback_ends_calls_and_a_pause_and_serves_those_in_line(client, sandbox):
    snapshot = take(sandbox)
    sandbox.run("touch later")
    busy = sandbox.start("bash", command="sleep 1000")
    calls = [sandbox.start("pause"), *(sandbox.start("rollback", snapshot=snapshot) for _ in range(3))]
    after = sandbox.start("snapshot")
    with refused("cancelled", "rolled back"):
        client.wait(busy)
    for call in calls:
        client.wait(call)
    sandbox.call("rollback", snapshot=client.wait(after)["snapshot"])
    assert sandbox.run("ls") == "input\noutput\n"


@pytest.mark.parametrize("storage", ["disk", "memory"])
def test_a_failed_rollback_loses_nothing(start_daemon, storage):
    daemon = start_daemon("--pool", "0")
    sandbox = daemon.connect().create(name="work", storage=storage)
    snapshot = take(sandbox)
    job = sandbox.run("echo later >file; sleep 1000 & echo $!").strip()

    with refused("not_found", "nothing"):
        sandbox.call("rollback", snapshot="nothing")
    layer = daemon.state / "layers" / snapshot
    layer.rename(daemon.folder / "away")
    with refused("not_found", "has changed nothing"):
        sandbox.call("rollback", snapshot=snapshot)
    (daemon.folder / "away").rename(layer)
    assert sandbox.run(f"kill -0 {job} && cat file") == "later\n"


def stop_helpers(daemon, role):
    pids = [pid for pid in leaks.helpers(daemon.pid) if f"\0{role}\0" in read_if_present(f"/proc/{pid}/cmdline")]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    return pids


@pytest.mark.parametrize("ending", ["cancel", "destroy"])
def test_a_rollback_that_is_cut_short_leaves_no_successor(start_daemon, ending):
    daemon = start_daemon("--pool", "0")
    client = daemon.connect()
    sandbox = client.create(name="work")
    snapshot = take(sandbox)
    sandbox.run("touch later")
    builders = stop_helpers(daemon, "builder")
    call = sandbox.start("rollback", snapshot=snapshot)
    client.call(ending, **({"call": call} if ending == "cancel" else {"sandbox": "work"}))
    for pid in builders:
        os.kill(pid, signal.SIGCONT)
    with refused("cancelled" if ending == "cancel" else "sandbox_ended"):
        client.wait(call)
    wait_until(lambda: daemon.info()["busy"] == 0, "the successor to go")
    assert len(list((daemon.state / "sandboxes").iterdir())) == (ending == "cancel")
    assert ending == "destroy" or "later" in sandbox.run("ls")


@pytest.mark.parametrize(("role", "expected"), [("builder", "old"), ("janitor", "new")])
def test_a_daemon_killed_in_a_rollback_leaves_the_old_sandbox_or_the_new(start_daemon, role, expected):
    daemon = start_daemon("--pool", "0")
    sandbox = daemon.connect().create(name="work", storage="memory", secrets={"TOKEN": "hunter2"})
    sandbox.run("echo new >file; export STATE=new")
    snapshot = take(sandbox)
    sandbox.run("echo old >file; export STATE=old")

    helpers = stop_helpers(daemon, role)
    call = sandbox.start("rollback", snapshot=snapshot)
    sandbox.client.wait(call if role == "janitor" else sandbox.start("inspect"))
    daemon.stop(signal.SIGKILL)
    for pid in helpers:
        os.kill(pid, signal.SIGCONT if role == "builder" else signal.SIGKILL)
    wait_until(lambda: len(list(daemon.state.glob("sandboxes/*/record.*"))) == 2, "both to be on disk")
    daemon.start()

    again = Sandbox(daemon.connect(), sandbox.id)
    assert [entry["name"] for entry in again.client.call("list", all=True)["sandboxes"]] == ["work"]
    assert again.run("cat file; echo $STATE") == f"{expected}\n" * 2
    again.call("rollback", snapshot=snapshot)
    assert again.run("cat file; echo $TOKEN") == "new\n***\n"


def test_a_sandbox_that_was_rolled_back_comes_back_after_a_reboot(start_daemon):
    daemon = start_daemon("--pool", "0")
    sandbox = daemon.connect().create(name="work", env={"GIVEN": "yes"})
    sandbox.run("echo saved >file")
    sandbox.call("rollback", snapshot=take(sandbox, temporary=True))
    sandbox.run("echo since >>file; sync -f file")
    cgroup = Path(sandbox.call("inspect")["cgroup"])
    daemon.stop()
    (cgroup / "cgroup.kill").write_text("1")
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    daemon.start()
    assert Sandbox(daemon.connect(), sandbox.id).run("cat file; echo $GIVEN") == "saved\nsince\nyes\n"


def test_a_rollback_is_no_way_out_of_a_profile(start_daemon):
    def guarded(action):
        rule = {"tool": "write", "path": "/testbed/input", "action": action}
        return {"users": ["*"], "rules": [rule], "approvals": {"users": [BOSS]}}

    profiles = {"strict": guarded("deny"), "asking": guarded("ask")}
    daemon = start_daemon("--pool", "0", profiles=profiles, config={"per_user": {"sandboxes": 3}})
    client = daemon.connect(ANN)
    free, strict, asking = (client.create(profile=profile) for profile in ("offline", "strict", "asking"))
    free.write("input/planted", "x")
    outside, inside = take(free), take(strict)

    with refused("denied", "taken under profile 'strict'"):
        free.call("rollback", snapshot=inside)
    with refused("denied", "a rule of profile 'strict'"):
        strict.call("rollback", snapshot=outside)
    with refused("not_found"):
        daemon.connect(BOSS).create().call("rollback", snapshot=outside)
    strict.call("rollback", snapshot=inside)
    with refused("denied", "a rule of profile 'strict'"):
        strict.write("input/planted", "x")

    call = asking.start("rollback", snapshot=outside)
    daemon.connect(BOSS).call("approval_decide", approval=client.notification("approval", call)["approval"], allow=True)
    client.wait(call)
    assert asking.read("input/planted") == b"x"


def test_a_rollback_does_not_lengthen_a_lifetime(client):
    sandbox = client.create(limits={"lifetime_s": 1})
    snapshot = take(client.create())
    with refused("sandbox_ended", "lifetime"):
        wait_until(lambda: not sandbox.call("rollback", snapshot=snapshot), "its end")


def test_a_sandbox_with_host_folders_is_not_rolled_back(client, scratch):
    folder = os.open(scratch, os.O_RDONLY)
    made = client.call("create", fds=[folder], image="minimal", profile="ci", mounts=[{"target": "/mnt"}])
    os.close(folder)
    sandbox = Sandbox(client, made["sandbox"])
    with refused("unsupported", "host folders"):
        sandbox.call("rollback", snapshot=take(sandbox))


def test_sbxctl_rolls_back(sbxctl, client):
    sandbox = client.create(name="work")
    take(sandbox, name="ready")
    sandbox.run("touch later")
    assert sbxctl("rollback", "work", "ready").stdout == sandbox.id + "\n"
    assert sandbox.run("ls") == "input\noutput\n"
