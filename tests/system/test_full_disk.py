"""What becomes of images, snapshots and sandboxes when the state folder's disk is full."""

import contextlib
import io
import os
import shutil
import signal
import tarfile
from pathlib import Path

import pytest

from support import RpcError, Sandbox, leaks, refused, wait_until
from support.host import read_if_present

pytest_plugins = ["support.small_disk"]

MIB = 1 << 20
COPIERS = 4
PROFILES = {"whole": {"preallocate": True, "limits": {"disk_bytes": 32 * MIB}}}
# Past every cache between the sandbox and the host's disk.
READ_BACK = "sync -f big && dd if=big iflag=direct bs=1M status=none | cksum"


def fill(disk, leaving=0):
    filler = disk / "filler"
    with open(filler, "ab") as file, contextlib.suppress(OSError):
        wanted = shutil.disk_usage(disk).free - leaving if leaving else shutil.disk_usage(disk).total
        os.posix_fallocate(file.fileno(), file.tell(), wanted)
    return filler


def state_of(sandbox):
    return sandbox.call("inspect")["state"]


def freezer_of(sandbox):
    return Path(sandbox.call("inspect")["cgroup"]) / "cgroup.freeze"


def image_of(daemon, sandbox):
    return daemon.state / "sandboxes" / sandbox.id / "disk"


def forget_cached(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make_image(path, content):
    with tarfile.open(path, "w") as tar:
        entry = tarfile.TarInfo("file")
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    return path


def test_a_full_disk_gives_errors_and_damages_no_snapshot_or_image(start_small_daemon, small_disk, scratch):
    daemon = start_small_daemon()
    client = daemon.connect()
    client.import_image("kept", make_image(scratch / "small.tar", b"whole"))
    sandbox = client.create(storage="memory")
    digest = sandbox.run("head -c 8M /dev/urandom >big; cksum big")
    sandbox.call("snapshot", name="before")
    filler = fill(small_disk, leaving=3 * MIB)

    for method, params in [("snapshot", {}), ("fork", {}), ("commit", {"name": "kept"})]:
        with refused("limit_exceeded", "big"):
            sandbox.call(method, **params)
        wait_until(lambda: shutil.disk_usage(small_disk).free > 2 * MIB, "the draft to go")
    with pytest.raises(RpcError, match="space"):
        client.import_image("kept", make_image(scratch / "large.tar", b"x" * 8 * MIB))
    wait_until(lambda: shutil.disk_usage(small_disk).free > 2 * MIB, "the draft to go")

    copy = Sandbox(client, client.call("create", snapshot="before", storage="memory")["sandbox"])
    assert copy.run("cksum big") == digest
    assert client.create("kept", storage="memory").read("/file") == b"whole"
    filler.unlink()
    sandbox.call("snapshot")


def test_a_preallocated_disk_keeps_its_blocks_and_works_on_a_full_host(start_small_daemon, small_disk):
    daemon = start_small_daemon(16 * MIB, PROFILES)
    sandbox = daemon.connect().create(profile="whole", name="work")
    image = image_of(daemon, sandbox)
    sandbox.run("head -c 8M /dev/urandom >big; fallocate -l 24K part; sync -f big; rm big")
    sandbox.run("dd if=/dev/urandom of=part bs=4K seek=2 count=1 conv=notrunc,fsync status=none; sync -f .")
    assert image.stat().st_blocks * 512 >= 32 * MIB

    daemon.stop()
    daemon.start()
    sandbox = Sandbox(daemon.connect(), "work")
    filler = fill(small_disk)
    wait_until(lambda: "down to its reserve" in daemon.log(), "the daemon to notice")
    digest = sandbox.run("head -c 16M /dev/urandom | tee big | cksum; sync -f big")
    forget_cached(image)
    assert sandbox.run(READ_BACK) == digest
    filler.unlink()


def test_preallocating_leaves_the_reserve_free(start_small_daemon, small_disk):
    client = start_small_daemon(64 * MIB, PROFILES).connect()
    fill(small_disk, leaving=(64 + 2 * 32 + 16) * MIB)
    calls = [client.start("create", image="minimal", profile="whole") for _ in range(4)]
    errors = [reply["error"] for reply in map(client.reply, calls) if "error" in reply]
    assert [(error["data"]["retry"], "cannot preallocate" in error["message"]) for error in errors] == [
        (True, True)
    ] * 2
    client.create(profile="whole", storage="memory")


def test_a_writer_is_stalled_before_the_host_is_full_and_loses_nothing(start_small_daemon, small_disk):
    daemon = start_small_daemon(48 * MIB)
    client = daemon.connect()
    writer, in_memory = client.create(), client.create(storage="memory")
    filler = fill(small_disk, leaving=56 * MIB)
    # More than the host has, at a pace that a daemon on a loaded machine can follow.
    command = "for i in {1..30}; do head -c 2M /dev/urandom; sleep 0.01; done | tee big | cksum; sync -f big"
    call = writer.start("bash", command=command)
    wait_until(lambda: state_of(writer) == "stalled", "the stall")
    for method, params in [("bash", {"command": "true"}), ("snapshot", {}), ("download", {"path": "big"})]:
        with refused("unavailable", "down to its reserve of 48 MiB"):
            writer.call(method, **params)
    with refused("unavailable", "reserve"):
        client.create()
    assert in_memory.run("echo fine") == "fine\n"
    (big,) = writer.call("diff")["changes"]
    assert big["size"] < 56 * MIB
    assert freezer_of(writer).read_text() == "1\n"

    filler.unlink()
    digest = client.wait(call)["stdout"]
    forget_cached(image_of(daemon, writer))
    wait_until(lambda: state_of(writer) == "running", "the thaw")
    assert writer.run(READ_BACK + "; wc -c <big") == f"{digest}{60 * MIB}\n"


def test_a_stall_outlasts_a_resume_and_the_daemon_and_answers_a_cancelled_call(start_small_daemon, small_disk):
    daemon = start_small_daemon(64 * MIB)
    sandbox, doomed = daemon.connect().create(name="work"), daemon.connect().create()
    call = sandbox.start("bash", command="sleep 1000")
    filler = fill(small_disk, leaving=32 * MIB)
    wait_until(lambda: state_of(sandbox) == "stalled", "the stall")
    sandbox.client.call("cancel", call=call)
    with refused("unavailable", "stalled"):
        sandbox.client.wait(call)
    doomed.destroy()

    daemon.stop(signal.SIGKILL)
    daemon.start()
    sandbox = Sandbox(daemon.connect(), "work")
    sandbox.call("resume")
    assert freezer_of(sandbox).read_text() == "1\n"
    filler.unlink()
    wait_until(lambda: state_of(sandbox) == "running", "the thaw")
    assert sandbox.run("echo again") == "again\n"


@contextlib.contextmanager
def all_copiers_busy(daemon):
    def copiers():
        return [pid for pid in leaks.helpers(daemon.pid) if read_if_present(f"/proc/{pid}/comm") == "sbx-copy\n"]

    client = daemon.connect()
    # A pause waits for the init, which cannot answer.
    for sandbox in [client.create(storage="memory") for _ in range(COPIERS)]:
        freezer_of(sandbox).write_text("1")
        sandbox.start("pause")
    wait_until(lambda: len(copiers()) == COPIERS, "the copiers")
    busy = copiers()
    for pid in busy:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in busy:
            os.kill(pid, signal.SIGKILL)


def test_a_stall_ends_for_a_sandbox_whose_diff_never_gets_its_turn(start_small_daemon, small_disk):
    daemon = start_small_daemon(64 * MIB)
    sandbox = daemon.connect().create()
    with all_copiers_busy(daemon):
        filler = fill(small_disk, leaving=32 * MIB)
        wait_until(lambda: state_of(sandbox) == "stalled", "the stall")
        call = sandbox.start("diff")
        assert state_of(sandbox) == "stalled"
        filler.unlink()
        wait_until(lambda: state_of(sandbox) == "running", "the stall's end")
        sandbox.client.call("cancel", call=call)
        with refused("cancelled"):
            sandbox.client.wait(call)
        assert freezer_of(sandbox).read_text() == "0\n"


def test_time_in_a_stall_is_not_idle(start_small_daemon, small_disk):
    client = start_small_daemon(64 * MIB).connect()
    sandbox = client.create(limits={"idle_s": 2})
    filler = fill(small_disk, leaving=32 * MIB)
    wait_until(lambda: state_of(sandbox) != "running", "the stall")
    witness = client.create(storage="memory", limits={"idle_s": 2})
    wait_until(lambda: state_of(witness) == "ended", "the idle limit")
    assert state_of(sandbox) == "stalled"
    filler.unlink()
    wait_until(lambda: state_of(sandbox) == "ended", "the idle limit after the stall")
