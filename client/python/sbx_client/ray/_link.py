# mypy: disable-error-code="import-not-found"
"""A socket on this machine that behaves as the daemon's socket on another.

Each connection to it is joined to one that a Host has made, and so is each socket that the daemon passes for a stream.
Bytes are moved and never read, so the ordinary client works through it unchanged, with its streams, cancels and checks
of what a sandbox sends. One piece is in flight in each direction of a socket, so a slow reader holds its writer back.
"""

import asyncio
import contextlib
import json
import os
import secrets
import socket
import struct
import threading
from collections.abc import Collection, Coroutine
from typing import Any, Self

import ray

from .._steps import Awaiting
from ..errors import SbxError
from . import _cluster, _sockets
from ._host import Host

_CREDENTIALS = struct.Struct("iII")
_ACCEPT_RETRY_SECONDS = 0.1


class Link:
    """It ends, and frees its slots, when its maker and each who called hold() have called release()."""

    def __init__(
        self,
        daemon: str | None,
        slots: int = 0,
        node: str | None = None,
        avoid: Collection[str] = (),
        kind: type[Host] = Host,
    ) -> None:
        self.node = self.address = ""  # known once it is placed
        self.path = f"\0sbx-ray-{secrets.token_hex(16)}"  # abstract, so that a kill leaves no file
        self._actor = _cluster.start_actor(kind, daemon, slots, node, avoid)
        self._pid = os.getpid()
        self._holders = 1
        self._lock = threading.RLock()  # the collector may call release() at any point
        self._tasks: set[asyncio.Task[None]] = set()

    async def placed(self) -> None:
        """Waits for a node with room."""
        self.node, self.address = await self.call("locate")
        listener = socket.create_server(self.path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        listener.setblocking(False)
        self._spawn(self._accept(listener), listener)

    def __str__(self) -> str:
        return f"node {self.node[:8]} at {self.address}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def hold(self) -> bool:
        """Returns False if it has ended."""
        with self._lock:
            self._holders += self._holders > 0
            return self._holders > 0

    def release(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                _cluster.loop().call_soon_threadsafe(self._end)

    def _end(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._kill()

    def _kill(self) -> None:
        if ray.is_initialized():
            with contextlib.suppress(ray.exceptions.RayError, ValueError):  # it may be of an earlier ray.init()
                ray.kill(self._actor)

    async def call(self, method: str, *arguments: object) -> Any:
        _cluster.require_ray()
        try:
            return await _cluster.outcome(getattr(self._actor, method).remote(*arguments))
        except _cluster.HostLost:
            self._kill()  # if it was only out of reach, a piece may be missing from a stream
            raise

    def ask(self, method: str, *arguments: object) -> Any:
        """call(), for threads."""
        return _cluster.wait_for(self.call(method, *arguments))

    def _spawn(self, work: Coroutine[Any, Any, None], owned: socket.socket) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: owned.close())
        if self._holders <= 0:
            task.cancel()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # out of descriptors
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
                continue
            _, uid, _ = _CREDENTIALS.unpack(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
            if uid == os.geteuid():
                self._spawn(self._serve(sock), sock)
            else:
                sock.close()

    async def _serve(self, sock: socket.socket) -> None:
        try:
            channel = await self.call("connect")
        except SbxError as error:
            # As the daemon turns a connection away.
            reason = {"message": f"{self}: {error}", "data": {"name": error.name, "retry": error.retry}}
            await Awaiting._run(_sockets.send(sock, json.dumps({"id": None, "error": reason}).encode() + b"\n"))
        else:
            await self._join(sock, channel)

    async def _join(self, sock: socket.socket, channel: int) -> None:
        with contextlib.suppress(_cluster.HostLost):
            try:
                async with asyncio.TaskGroup() as directions:
                    directions.create_task(self._outward(sock, channel))
                    directions.create_task(self._inward(sock, channel))
            except* (_cluster.HostLost, OSError):
                self._kill()  # an end of input that we made up must not pass for the real one
            await self.call("close", channel)

    async def _outward(self, sock: socket.socket, channel: int) -> None:
        while data := (await Awaiting._run(_sockets.receive(sock)))[0]:
            if not await self.call("send", channel, data):
                return _sockets.shut(sock, socket.SHUT_RD)
        await self.call("shut", channel, _sockets.ending(sock))

    async def _inward(self, sock: socket.socket, channel: int) -> None:
        while True:
            data, streams, ending = await self.call("receive", channel)
            if not data:
                return _sockets.shut(sock, ending)
            with contextlib.ExitStack() as stack:
                carried = []
                for stream in streams:
                    ours, theirs = _sockets.pair()
                    carried.append(stack.enter_context(theirs))
                    self._spawn(self._join(ours, stream), ours)
                if not await Awaiting._run(_sockets.send(sock, data, carried)):
                    await self.call("shut", channel, socket.SHUT_RD)
                    return
