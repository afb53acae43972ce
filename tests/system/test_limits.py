"""Each limit holds, is reported when hit, and spares the neighbours."""

import os
from pathlib import Path

import pytest

from support import refused, wait_until
from support.host import PATIENCE

MIB = 1 << 20
SMALL = {"memory_bytes": 64 * MIB, "pids": 64, "cpus": 0.5, "disk_bytes": 64 * MIB}

FORK_UNTIL_REFUSED = """python3 -c '
import os, signal
children = []
try:
    while len(children) < 500:
        children.append(os.fork() or signal.pause())
except BlockingIOError:
    print(len(children))
for child in children:
    os.kill(child, 9)
    os.wait()'"""


def cgroup_file(daemon, sandbox, controller, v2_name, v1_name):
    inside_root = Path(sandbox.call("inspect")["cgroup"]).relative_to(daemon.cgroup)
    v1_root = daemon.state / "cgroups" / controller
    return v1_root / inside_root / v1_name if v1_root.exists() else daemon.cgroup / inside_root / v2_name


def limited(daemon, client, **params):
    """A small sandbox, whose limits the kernel is known to have before anything leans on them."""
    sandbox = client.create(limits=SMALL, **params)
    assert int(cgroup_file(daemon, sandbox, "pids", "pids.max", "pids.max").read_text()) == SMALL["pids"]
    memory = cgroup_file(daemon, sandbox, "memory", "memory.max", "memory.limit_in_bytes")
    assert int(memory.read_text()) == SMALL["memory_bytes"]
    return sandbox


def test_a_memory_hog_is_killed_and_reported_and_the_shell_lives_on(daemon, client):
    sandbox = limited(daemon, client)
    result = sandbox.bash("kept=yes; python3 -c 'bytearray(b\"x\") * (256 << 20)'")
    assert (result["exit_code"], result["oom_killed"], result["limits_hit"]) == (137, True, ["memory"])
    assert "memory limit of 64 MiB" in result["text"]
    result = sandbox.bash("echo $kept")
    assert (result["stdout"], result["oom_killed"]) == ("yes\n", False)
    assert sandbox.call("stats")["oom_kills"] == 1


@pytest.mark.parametrize("method", ["bash", "exec"])
def test_a_kill_between_calls_is_not_blamed_on_the_next(daemon, client, method):
    sandbox = limited(daemon, client)
    job = "(sleep 0.3; python3 -c 'bytearray(b\"x\") * (256 << 20)') &"
    assert (sandbox.bash(job) if method == "bash" else sandbox.exec("bash", "-c", job))["job"] == 1
    wait_until(lambda: sandbox.call("stats")["oom_kills"] == 1, "the kill")
    assert sandbox.bash("true")["oom_killed"] is False


def test_swap_does_not_extend_the_memory_limit(daemon, client):
    sandbox = limited(daemon, client)
    limit = cgroup_file(daemon, sandbox, "memory", "memory.swap.max", "memory.memsw.limit_in_bytes")
    if not limit.exists():
        pytest.skip("this kernel does not account for swap")
    assert int(limit.read_text()) == (0 if limit.name == "memory.swap.max" else SMALL["memory_bytes"])


def test_the_process_limit_holds_and_is_reported(daemon, client):
    sandbox = limited(daemon, client)
    result = sandbox.bash(FORK_UNTIL_REFUSED)
    assert 50 < int(result["stdout"]) < 64
    assert result["limits_hit"] == ["pids"]
    assert "limit of 64 processes" in result["text"]
    assert sandbox.bash("/bin/true")["limits_hit"] == []


def test_a_hit_of_the_process_limit_is_reported_when_no_fork_succeeds(daemon, client):
    sandbox = limited(daemon, client)
    assert sandbox.bash("true")["limits_hit"] == []
    cgroup_file(daemon, sandbox, "pids", "pids.max", "pids.max").write_text("2")
    assert sandbox.bash("/bin/true", timeout_s=0.2)["limits_hit"] == ["pids"]


@pytest.mark.parametrize("storage", ["disk", "memory"])
def test_a_full_disk_says_so_and_recovers(client, storage):
    sandbox = client.create(storage=storage, limits={"disk_bytes": 16 * MIB})
    result = sandbox.bash("head -c 32M /dev/zero >big")
    assert result["exit_code"] == 1
    assert "No space left" in result["stderr"]
    assert 8 * MIB < sandbox.call("stat", path="big")["size"] <= 16 * MIB
    with refused("limit_exceeded", "No space left"):
        sandbox.write("more", bytes(4 * MIB))
    assert sandbox.run("rm big; echo room >small; cat small") == "room\n"


def test_files_in_memory_cannot_take_the_sandbox_down(daemon, client):
    sandbox = limited(daemon, client, storage="memory")
    result = sandbox.bash("cat /dev/zero >/tmp/a; cat /dev/zero >/dev/shm/b; echo still here")
    assert (result["stdout"], result["stderr"].count("No space left")) == ("still here\n", 2)


def test_the_cpu_limit_throttles(client):
    sandbox = client.create(limits={"cpus": 0.1})
    result = sandbox.exec("python3", "-c", "import time\nwhile time.process_time() < 0.2: pass")
    # A bound from the quota, which a slow machine can only loosen.
    assert result["duration_s"] > 4 * result["cpu_s"]
    assert sandbox.call("stats")["cpu_throttled_periods"] > 0


def test_programs_see_the_cpu_and_memory_limits(daemon, client):
    sandbox = limited(daemon, client)
    assert sandbox.run("nproc; python3 -c 'import os; print(len(os.sched_getaffinity(0)))'") == "1\n1\n"
    shown = sandbox.run("cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes")
    assert int(shown) == SMALL["memory_bytes"]


def test_disk_io_is_bounded_on_request(daemon, client):
    sandbox = client.create(limits={"io_bytes_per_s": 2 * MIB})
    assert f"{2 * MIB}" in cgroup_file(daemon, sandbox, "io", "io.max", "blkio.throttle.write_bps_device").read_text()
    result = sandbox.exec("dd", "if=/dev/zero", "of=f", "bs=256K", "count=8", "oflag=direct")
    assert result["exit_code"] == 0
    assert result["duration_s"] > 0.5


def test_a_sandbox_ends_with_its_lifetime_even_when_busy(client):
    sandbox = client.create(name="mayfly", limits={"lifetime_s": PATIENCE})
    with refused("sandbox_ended", "lifetime limit"):
        sandbox.bash("sleep 100")
    assert client.call("list")["sandboxes"] == []
    assert [entry["state"] for entry in client.call("list", all=True)["sandboxes"]] == ["ended"]
    assert client.create(name="mayfly").run("echo again") == "again\n"


def test_idle_time_counts_only_between_calls(client):
    sandbox = client.create(limits={"idle_s": PATIENCE})
    assert sandbox.run(f"sleep {1.5 * PATIENCE}; echo awake") == "awake\n"
    wait_until(lambda: sandbox.call("inspect")["state"] == "ended", "the idle limit")
    with refused("sandbox_ended", "idle limit"):
        sandbox.bash("true")


@pytest.mark.parametrize(
    "limits", [{"memory_bytes": 1 << 50}, {"pids": 1 << 20}, {"cpus": 1000}, {"disk_bytes": 1 << 41}, {"disk_bytes": 0}]
)
def test_a_request_cannot_widen_its_profile(client, limits):
    with refused("denied", f"limits.{next(iter(limits))}"):
        client.create(limits=limits)


@pytest.mark.parametrize("limits", [{"memory_bytes": 0}, {"pids": -1}, {"cpus": 0}, {"disk_bytes": 1}, {"pids": 9.5}])
def test_a_limit_too_small_to_work_is_refused(client, limits):
    with refused("invalid_params", f"limits.{next(iter(limits))}"):
        client.create(limits=limits)


def test_the_smallest_limits_still_give_a_shell(client):
    sandbox = client.create(limits={"memory_bytes": 8 * MIB, "pids": 4, "disk_bytes": MIB})
    assert sandbox.run("echo hi >f; cat f") == "hi\n"


def test_a_neighbour_answers_beside_four_hogs_and_each_hog_can_be_stopped(daemon, client):
    hogs = [
        "bomb() { bomb | bomb & }; bomb; while :; do :; done",
        "while :; do python3 -c 'bytearray(b\"x\") * (256 << 20)'; done",
        "while :; do cat /dev/zero >big; sleep 0.1; done",
        "while :; do :; done",
    ]
    neighbour = client.create()
    sandboxes = [limited(daemon, client) for _ in hogs]
    calls = [box.start("bash", command=hog, timeout_s=3) for box, hog in zip(sandboxes, hogs, strict=True)]

    assert [neighbour.run(f"echo {number}") for number in range(10)] == [f"{number}\n" for number in range(10)]
    # The bomb's own shell may give up first, when it cannot fork.
    assert [client.wait(call)["timed_out"] for call in calls][1:] == [True] * 3
    for sandbox in sandboxes:
        cgroup = sandbox.call("inspect")["cgroup"]
        sandbox.destroy()
        assert not os.path.exists(cgroup)
