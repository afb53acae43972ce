"""The state folder under kill -9, a full disk and a restore, and the operator's commands."""

import io
import os
import random
import shutil
import signal
import socket
import struct
import subprocess
import tarfile
import threading

import pytest

from support import Sandbox, refused, wait_until

pytest_plugins = ["support.small_disk"]

CRASHES = int(os.environ.get("SBX_TEST_CRASHES", "12"))


def make_tar(path, text):
    with tarfile.open(path, "w") as tar:
        for name in ["mark", *(f"file{number}" for number in range(50))]:
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return path


def names(client, method, key):
    return {entry["name"] for entry in client.call(method)[key]} - {"minimal", "default", "build"}


def work(client, tar, first, acknowledged):
    """Goes on until the daemon dies. A sandbox whose destroy was not answered may be there or not."""
    for number in range(1000):
        name = f"n{number}"
        if first == "import" or number > 0:
            client.import_image(name, tar)
            acknowledged["images"].add(name)
        sandbox = client.create(name=name, secrets={"TOKEN": "hunter2"})
        acknowledged["sandboxes"].add(name)
        sandbox.run(f"echo {name} >mark; export MARK={name}")
        sandbox.call("snapshot", name=name)
        acknowledged["snapshots"].add(name)
        sandbox.run("echo later >later; export LATER=1")
        sandbox.call("rollback", snapshot=name)
        acknowledged["rolled_back"].add(name)
        if number % 2 == 0:
            acknowledged["sandboxes"].remove(name)
            sandbox.destroy()
            acknowledged["destroyed"].add(name)


def check_and_clear(client, acknowledged):
    sandboxes = names(client, "list", "sandboxes")
    assert not any(name.startswith("recovered") for name in sandboxes)
    snapshots = names(client, "snapshot_list", "snapshots")
    images = names(client, "image_list", "images")
    assert sandboxes >= acknowledged["sandboxes"]
    assert not sandboxes & acknowledged["destroyed"]
    assert snapshots >= acknowledged["snapshots"]
    assert images >= acknowledged["images"]

    for name in sandboxes:
        sandbox = Sandbox(client, name)
        if name in snapshots:
            assert sandbox.run('cat mark; echo "$MARK ${#TOKEN}"') == f"{name}\n{name} 7\n"
        sandbox.run('test ! -e later -a -z "$LATER"' if name in acknowledged["rolled_back"] else "true")
        client.call("destroy", sandbox=name)
    for name in snapshots:
        copy = Sandbox(client, client.call("create", snapshot=name)["sandbox"])
        assert copy.read("mark").decode() == f"{name}\n"
        copy.destroy()
        client.call("snapshot_remove", snapshot=name)
    for name in images:
        copy = client.create(name)
        assert copy.read("/file49") == b"whole"
        copy.destroy()
        client.call("image_remove", name=name)


@pytest.fixture
def small_daemon(start_small_daemon):
    return start_small_daemon()


def is_empty(daemon):
    return not any(any((daemon.state / part).iterdir()) for part in ("layers", "drafts", "snapshots", "sandboxes"))


@pytest.mark.timeout(120 + 10 * CRASHES)
def test_a_killed_daemon_loses_nothing_acknowledged_and_leaves_nothing_half_made(small_daemon, scratch):
    daemon, tar, chance = small_daemon, make_tar(scratch / "image.tar", "whole"), random.Random(7)
    for _ in range(CRASHES):
        acknowledged = {kind: set() for kind in ("sandboxes", "destroyed", "snapshots", "rolled_back", "images")}
        client = daemon.connect()
        killer = threading.Timer(chance.uniform(0, 0.5) ** 2, daemon.process.kill)
        killer.start()
        with pytest.raises(ConnectionError):
            work(client, tar, chance.choice(["import", "create"]), acknowledged)
        killer.join()
        daemon.stop(signal.SIGKILL)
        daemon.start()
        check_and_clear(daemon.connect(), acknowledged)
        wait_until(lambda: is_empty(daemon), "the state folder to empty")
        daemon.clean_up()


def test_an_init_of_another_version_is_refused_by_name_and_its_files_come_back(small_daemon):
    daemon = small_daemon
    sandbox = daemon.connect().create(name="work")
    sandbox.run("echo kept >file")
    daemon.stop()
    path = daemon.state / "sandboxes" / sandbox.id / "init.sock"
    path.unlink()
    with socket.socket(socket.AF_UNIX) as other_init:
        other_init.bind(str(path))
        other_init.listen()
        daemon.start()
        version = struct.pack("=IHH8sqx", 8, 1, len("version"), b"version", 99)
        with other_init.accept()[0] as control:
            control.sendall(struct.pack("=IIHH", len(version), 0, 16, 0) + version)
            with refused("sandbox_ended", "version 99"):
                Sandbox(daemon.connect(), "work").bash("true")
    daemon.stop()
    daemon.start()
    assert Sandbox(daemon.connect(), "work").run("cat file") == "kept\n"


def test_a_backup_restores_snapshots(small_daemon, scratch):
    daemon = small_daemon
    sandbox = daemon.connect().create()
    sandbox.run("mv /etc/apt /moved; rm /etc/debian_version; export KEPT=1")
    sandbox.call("snapshot", name="saved")
    daemon.stop()
    tar = ["tar", "-C", daemon.state, "--numeric-owner", "--sparse", "--xattrs", "--xattrs-include=*"]
    subprocess.run([*tar, "-cf", scratch / "sbx.tar", "format", "images", "layers", "snapshots"], check=True)
    shutil.rmtree(daemon.state)
    daemon.state.mkdir(0o700)
    subprocess.run([*tar, "-xf", scratch / "sbx.tar"], check=True)
    daemon.start()

    client = daemon.connect()
    copy = Sandbox(client, client.call("create", snapshot="saved")["sandbox"])
    assert copy.run("test -d /moved/apt.conf.d -a ! -e /etc/debian_version && echo $KEPT") == "1\n"


def test_a_drained_daemon_refuses_new_sandboxes_and_serves_the_old(start_daemon, sbxctl):
    daemon = start_daemon()
    client = daemon.connect()
    named, unnamed = client.create(name="work"), client.create()
    assert client.call("drain") == {"named": 1, "unnamed": 1}
    with refused("unavailable", "drained"):
        client.create()
    assert named.run("echo hi") == "hi\n"
    unnamed.destroy()
    sbxctl("drain", daemon=daemon)
    sbxctl("drain", "--cancel", daemon=daemon)
    client.create()


def test_df_counts_the_callers_own_space(daemon):
    alice, bob = daemon.connect(4011), daemon.connect(4012)
    sandbox = alice.create()
    sandbox.run("head -c 1M /dev/urandom >file")
    size = sandbox.call("snapshot")["size_bytes"]
    mine, theirs = alice.call("df"), bob.call("df")
    assert (mine["snapshot_bytes"], theirs["snapshot_bytes"], theirs["sandbox_bytes"]) == (size, 0, 0)
    assert mine["sandbox_bytes"] > 0
    assert mine["image_bytes"] > 0
