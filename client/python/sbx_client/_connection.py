"""Connections to the daemon, and the calls on them.

A connection carries one call at a time, and its caller does the reading: no thread, lock or hand-over stands between a
reply and its reader. Calls that overlap borrow further connections from a Pool. One that has made a sandbox or a
snapshot stays open as long as the pool does, because those may end with it.
"""

import array
import contextlib
import json
import os
import select
import socket
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._steps import Blocking, Steps, Wait
from .errors import Denied, SbxError, Unavailable

DEFAULT_SOCKET = "/run/sbx.sock"
BLOCK_BYTES = 64 * 1024
IDLE_CONNECTIONS = 4

Json = dict[str, Any]

_SEND = int(socket.MSG_NOSIGNAL)
_SEND_SOME = int(socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
_RECEIVE_SOME = int(socket.MSG_CMSG_CLOEXEC | socket.MSG_DONTWAIT)
_RIGHTS_BYTES = socket.CMSG_SPACE(16 * 4)
encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_pools: weakref.WeakSet["Pool"] = weakref.WeakSet()


def _connect(path: str) -> socket.socket:
    """The socket blocks, for Pool.call_now(); all other uses say MSG_DONTWAIT."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.setblocking(True)
        sock.connect(path)
    except OSError as error:
        sock.close()
        if isinstance(error, PermissionError):
            advice = "join the socket's group ('sudo usermod -aG sbx $USER'), then log in again"
            raise Denied(f"you may not use the daemon at {path}; {advice}") from None
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            advice = "start sbxd ('sudo systemctl start sbxd'), or name its socket with socket= or SBX_SOCKET"
            raise Unavailable(f"no daemon is listening on {path}; {advice}", retry=True) from None
        raise Unavailable(f"cannot connect to the daemon at {path}: {error}") from None
    return sock


def _line(message: Json) -> bytes:
    return (encode(message) + "\n").encode()


class Connection:
    """Its state is that of its latest call. A call that was given up may still send messages, which are dropped."""

    def __init__(self, path: str) -> None:
        self.socket = _connect(path)
        self.streams: dict[str, socket.socket] = {}
        self.reply: Json | None = None
        self.usable = True
        self.quiet = True  # no call on it has been given up
        self._call = 0
        self._readable = Wait((self.socket,))
        self._hang_up = select.poll()
        self._hang_up.register(self.socket, select.POLLHUP)
        self._input = select.poll()
        self._input.register(self.socket, select.POLLIN)
        self._unread = bytearray()
        self._received: list[socket.socket] = []
        self._parked: dict[int, list[socket.socket]] = {}

    def close(self) -> None:
        self.usable = False
        self.socket.close()
        for group in (self._received, self.streams.values(), *self._parked.values()):
            for sock in group:
                sock.close()

    def hung_up(self) -> bool:
        return bool(self._hang_up.poll(0))

    def request(self, method: str, params: Mapping[str, object], fds: Sequence[int] = ()) -> Steps[None]:
        self._call += 1
        self.reply = None
        given = {key: value for key, value in params.items() if value is not None}
        rest = memoryview(_line({"jsonrpc": "2.0", "id": self._call, "method": method, "params": given}))
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
        self.usable = False
        while rest:
            try:
                rest = rest[self.socket.sendmsg([rest], rights, _SEND_SOME) :]
                rights = []
            except BlockingIOError:
                yield Wait(writable=(self.socket,))
            except ConnectionError:
                return  # the daemon may have said why, and reading will tell
        self.usable = True

    def call_now(self, line: bytes, meanwhile: Callable[[], object]) -> Json | None:
        """The result, or None if the daemon had gone before the request could be sent."""
        self._call = 0
        self.reply = None
        self.usable = False
        try:
            self.socket.sendall(line, _SEND)
        except ConnectionError:
            return None
        try:
            self.usable = True
            meanwhile()
            self._input.poll()
            self.usable = False
            data = self.socket.recv(BLOCK_BYTES)
            if data.find(b"\n") == len(data) - 1 > 0 and "result" in (reply := scan(data.decode(), 0)[0]):
                self.reply = reply
                self.usable = True
                return reply["result"]  # type: ignore[no-any-return]
            self._take_data(data)
            self.usable = True
        except ConnectionError:
            pass  # reading again will tell
        except BaseException:
            Blocking._run(self.stop())
            raise
        return Blocking._run(self.outcome())

    def outcome(self) -> Steps[Json]:
        """The result, or after an interrupt the end of the call."""
        try:
            return (yield from self.result())
        except (SbxError, GeneratorExit):
            raise
        except BaseException:
            yield from self.stop()
            raise

    def steer(self, method: str, **params: object) -> None:
        """Sends a short request about the current call, which gets no reply."""
        line = _line({"jsonrpc": "2.0", "method": method, "params": {"call": self._call, **params}})
        with contextlib.suppress(OSError):
            self.socket.send(line, _SEND_SOME)

    def opened_streams(self) -> Steps[dict[str, socket.socket]]:
        while not self.streams and self.reply is None:
            yield self._readable
            self._read()
        if not self.streams:
            yield from self.result()
        return self.streams

    def result(self) -> Steps[Json]:
        while self.reply is None:
            yield self._readable
            self._read()
        if "error" in self.reply:
            raise SbxError.from_reply(self.reply["error"])
        result: Json = self.reply["result"]
        return result

    def stop(self) -> Steps[None]:
        """Cancels the call, and waits until it has ended."""
        if self.reply is None:
            self.steer("cancel")
        if self.usable:
            with contextlib.suppress(SbxError):
                yield from self.result()

    def finish(self) -> None:
        """An input that merely ends looks complete, so an unanswered call's streams stay open until its reply."""
        if self.reply is None:
            self.quiet = False
            self._parked[self._call] = list(self.streams.values())
        else:
            for sock in self.streams.values():
                sock.close()
        self.streams = {}

    def _read(self) -> None:
        usable, self.usable = self.usable, False  # an interrupt in here may lose bytes
        try:
            data, ancillary, _, _ = self.socket.recvmsg(BLOCK_BYTES, _RIGHTS_BYTES, _RECEIVE_SOME)
        except BlockingIOError:
            self.usable = usable
            return
        except ConnectionError:
            data = b""
        if not data:
            raise Unavailable("the connection to the daemon was closed during the call")
        for _, _, rights in ancillary:
            self._received += [socket.socket(fileno=fd) for fd in array.array("i", rights)]
        self._take_data(data)
        self.usable = usable

    def _take_data(self, data: bytes) -> None:
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._take(json.loads(line.decode()))

    def _take(self, message: Json) -> None:
        if "method" not in message:
            if message["id"] in (self._call, None):
                self.reply = message
            for sock in self._parked.pop(message["id"], ()):
                sock.close()
        elif message["method"] == "streams":
            self._take_streams(message["params"]["call"], message["params"]["names"])

    def _take_streams(self, call: int, names: list[str]) -> None:
        sockets, self._received = self._received[: len(names)], self._received[len(names) :]
        if call == self._call and len(sockets) == len(names):
            for sock in sockets:
                sock.setblocking(False)
            self.streams = dict(zip(names, sockets, strict=True))
            return
        self._parked[call] = sockets
        if call == self._call:
            self.steer("cancel")
            raise Unavailable("this process has no descriptors left for the call's streams; raise 'ulimit -n'")


class Pool:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = os.fspath(path or os.environ.get("SBX_SOCKET") or DEFAULT_SOCKET)
        self.closed = False
        self._kept: set[Connection] = set()
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        _pools.add(self)

    def borrow(self) -> Connection:
        if self.closed:
            raise ValueError("this object has been closed")
        connection = self._take_idle() or Connection(self.path)
        self._busy.add(connection)
        return connection

    def _take_idle(self) -> Connection | None:
        """Passes over those of a daemon that has since been restarted."""
        with contextlib.suppress(IndexError):
            while (connection := self._idle.pop()).hung_up():
                connection.close()
            return connection
        return None

    def give_back(self, connection: Connection) -> None:
        connection.finish()
        self._busy.discard(connection)
        kept = connection in self._kept
        if connection.usable and not self.closed and (kept or len(self._idle) < IDLE_CONNECTIONS):
            self._idle.append(connection)
        elif self.closed or not kept:
            connection.close()

    def call(self, method: str, params: Mapping[str, object], fds: Sequence[int] = ()) -> Steps[Json]:
        connection = self.borrow()
        if method in ("create", "snapshot"):
            self._kept.add(connection)
        try:
            yield from connection.request(method, params, fds)
            return (yield from connection.result())
        except (SbxError, GeneratorExit, TypeError, ValueError):
            raise
        except BaseException:
            yield from connection.stop()
            raise
        finally:
            self.give_back(connection)

    def call_now(self, line: bytes, meanwhile: Callable[[], object]) -> Json:
        """A blocking call without streams, as a whole request with the id 0, which is free on a quiet connection.

        Between a model's calls the CPU's caches go cold, and each further function then costs microseconds. So the
        usual case, an idle connection and a reply in one piece, runs as little code as it can. `meanwhile` runs while
        the daemon works, and can warm the code that will read the reply.
        """
        result = None
        try:
            connection = self._idle.pop()
        except IndexError:
            pass
        else:
            self._busy.add(connection)
            try:
                if connection.quiet and not self.closed:
                    result = connection.call_now(line, meanwhile)
            finally:
                if result is None or self.closed or len(self._idle) >= IDLE_CONNECTIONS:
                    self.give_back(connection)
                else:
                    self._busy.discard(connection)
                    self._idle.append(connection)
        if result is not None:
            return result
        request = json.loads(line)
        return Blocking._run(self.call(request["method"], request["params"]))

    def close(self) -> None:
        """Calls in flight are woken to fail, and close their own connections."""
        self.closed = True
        busy = list(self._busy)
        for connection in busy:
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)
        for connection in self._kept.union(self._idle).difference(busy):
            connection.close()

    def leave_to_parent(self) -> None:
        for connection in self._kept.union(self._idle, self._busy):
            connection.close()
        self._kept, self._idle, self._busy = set(), [], set()


def _after_fork() -> None:
    """A child that kept these sockets would read its parent's replies, and keep its sandboxes and inputs open."""
    for pool in _pools:
        pool.leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
