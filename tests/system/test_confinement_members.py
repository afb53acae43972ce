"""A member of the socket's group cannot stall the daemon, or make it hold more than their quota."""

import json
import signal
import socket
import struct

import pytest

from support import refused

MEMBER = 61001


@pytest.fixture
def lingering():
    """lingering() is a socket whose last close waits for an hour, since its peer reads nothing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def connect():
            sock = socket.create_connection(listener.getsockname())
            sock.setblocking(False)
            with pytest.raises(BlockingIOError):
                sock.sendall(bytes(64 << 20))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
            return sock

        yield connect


@pytest.mark.parametrize("way", ["read", "among too many", "left unread", "on a refused connection"])
def test_a_descriptor_whose_close_blocks_delays_nobody(start_daemon, lingering, way):
    private = start_daemon("--pool", "0", config={"per_user": {"connections": 1}})
    member = private.connect(MEMBER)
    member.call("info")

    # Stopped, so that the daemon's close is the last one.
    private.process.send_signal(signal.SIGSTOP)
    try:
        sender = private.connect(MEMBER) if way == "on a refused connection" else member
        with lingering() as sock, open("/dev/null") as filler:
            crowd = [filler.fileno()] * 100
            if way == "left unread":
                sender.send(b" ", crowd)
            sender.send(b"\n", [*(crowd if way == "among too many" else []), sock.fileno()])
    finally:
        private.process.send_signal(signal.SIGCONT)

    # Each call takes a turn of the loop or more.
    assert [private.info()["pid"] for _ in range(5)] == [private.pid] * 5


def test_a_descriptor_left_in_a_stream_that_never_reached_its_sandbox_delays_nobody(start_daemon, lingering):
    member = start_daemon("--pool", "0").connect(MEMBER)
    sandbox = member.create()
    with lingering() as sock:
        # While the shell owes its exports, init reads nothing, and the long command fills its socket.
        sandbox.run("trap '[[ $BASH_COMMAND != *declare?-px* ]] || sleep 600' DEBUG")
        sandbox.start("bash", command="#" * (1 << 20))
        stream = member.streams(sandbox.start("upload", path="file", stream="descriptors"))["stdin"]
        socket.send_fds(stream, [b" "], [sock.fileno()])
    with stream:
        sandbox.destroy()


def test_a_descriptor_left_in_an_imports_stream_delays_nobody(start_daemon, lingering):
    private = start_daemon("--pool", "0", own_images=True)
    member = private.connect(MEMBER)
    first, queued = (member.start("image_import", name="app", stream="descriptors") for _ in range(2))
    with member.streams(first)["stdin"]:
        with member.streams(queued)["stdin"] as stream, lingering() as sock:
            socket.send_fds(stream, [b" "], [sock.fileno()])
        for call in [queued, first]:
            member.call("cancel", call=call)
            with refused("cancelled"):
                member.wait(call)


def test_a_request_is_charged_for_its_values_as_well_as_its_bytes(start_daemon):
    private = start_daemon("--pool", "0", config={"per_user": {"buffered_bytes": 1 << 20}})
    sandbox = private.connect(MEMBER).create()
    argv = ["true", *[""] * 20000]
    assert len(json.dumps(argv)) < 100_000
    with refused("limit_exceeded", "buffered_bytes"):
        sandbox.exec(*argv)
