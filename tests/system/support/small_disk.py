"""Fixtures for a daemon whose state folder is on a small file system of its own."""

import subprocess

import pytest


@pytest.fixture
def disk_size():
    """A test may parametrize this."""
    return "256M"


@pytest.fixture
def small_disk(scratch, disk_size):
    image, point = scratch / "disk", scratch / "mount"
    point.mkdir()
    subprocess.run(
        ["mkfs.ext4", "-q", "-b", "4096", "-i", "8192", "-m", "0", image, disk_size], check=True, capture_output=True
    )
    subprocess.run(["mount", "-o", "loop,nobarrier", image, point], check=True)
    yield point
    subprocess.run(["umount", "--lazy", point], check=True)


@pytest.fixture
def start_small_daemon(small_disk, start_daemon):
    """Its syncs do not wait for the host's other writers."""

    def start(reserve_bytes=0, profiles=None):
        daemon = start_daemon("--pool", "0", config={"disk_reserve_bytes": reserve_bytes}, profiles=profiles)
        daemon.stop()
        daemon.state = small_disk / "state"
        daemon.argv[daemon.argv.index("--state-dir") + 1] = str(daemon.state)
        daemon.start()
        return daemon

    return start
