"""What both ends of a link do with a Unix socket, which may carry other sockets. Nothing here blocks."""

import array
import contextlib
import select
import socket
from collections.abc import Sequence

from .._steps import Steps, Wait

PIECE_BYTES = 1024 * 1024
_RIGHTS_BYTES = socket.CMSG_SPACE(16 * 4)


def receive(sock: socket.socket) -> Steps[tuple[bytes, list[socket.socket]]]:
    """No bytes mean the end."""
    while True:
        try:
            data, ancillary, _, _ = sock.recvmsg(
                PIECE_BYTES, _RIGHTS_BYTES, socket.MSG_CMSG_CLOEXEC | socket.MSG_DONTWAIT
            )
        except BlockingIOError:
            yield Wait((sock,))
        except ConnectionError:
            return b"", []
        else:
            return data, [socket.socket(fileno=fd) for _, _, rights in ancillary for fd in array.array("i", rights)]


def send(sock: socket.socket, data: bytes, carried: Sequence[socket.socket] = ()) -> Steps[bool]:
    """Returns whether the other end still reads."""
    rest = memoryview(data)
    fds = array.array("i", [each.fileno() for each in carried])
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)] if fds else []
    while rest:
        try:
            rest, rights = rest[sock.sendmsg([rest], rights, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT) :], []
        except BlockingIOError:
            yield Wait(writable=(sock,))
        except ConnectionError:
            return False
    return True


def shut(sock: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(how)


def ending(sock: socket.socket) -> int:
    """How to shut the socket that is joined to this one, whose input has ended."""
    poller = select.poll()
    poller.register(sock, select.POLLHUP)
    return socket.SHUT_RDWR if poller.poll(0) else socket.SHUT_WR


def pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    for sock in (ours, theirs):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PIECE_BYTES)
    return ours, theirs
