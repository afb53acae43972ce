# mypy: disable-error-code="import-not-found"
"""The actor on a node. It holds the slots, and the connections to that node's daemon, which end when it does."""

import asyncio
import hashlib
import itertools
import os
import socket

import ray

from .._connection import Connection, Pool
from .._steps import Awaiting
from . import _sockets

TURN_SECONDS = 1800
_TURN_POLL_SECONDS = 0.2


class Host:
    """A channel is the number of one of its sockets."""

    def __init__(self, daemon: str | None) -> None:
        self.daemon = Pool(daemon).path
        self._channels: dict[int, socket.socket] = {}
        self._numbers = itertools.count()

    def _add(self, sock: socket.socket) -> int:
        self._channels[channel := next(self._numbers)] = sock
        return channel

    async def locate(self) -> tuple[str, str]:
        return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()

    async def connect(self) -> int:
        return self._add(Connection(self.daemon).socket)

    async def receive(self, channel: int) -> tuple[bytes, list[int], int]:
        """Bytes and the channels that came with them, or else no bytes and how the socket has ended."""
        data, carried = await Awaiting._run(_sockets.receive(self._channels[channel]))
        return data, [self._add(sock) for sock in carried], _sockets.ending(self._channels[channel])

    async def send(self, channel: int, data: bytes) -> bool:
        return await Awaiting._run(_sockets.send(self._channels[channel], data))

    async def shut(self, channel: int, how: int) -> None:
        _sockets.shut(self._channels[channel], how)

    async def close(self, channel: int) -> None:
        self._channels.pop(channel).close()

    async def take_turn(self, subject: str) -> int:
        """Keeps this node's other hosts waiting here until the channel is closed.

        That only saves them work, so one that has waited for long goes ahead.
        """
        name = hashlib.sha256(f"{os.getuid()} {self.daemon} {subject}".encode()).hexdigest()
        lock = socket.socket(socket.AF_UNIX)
        for _ in range(int(TURN_SECONDS / _TURN_POLL_SECONDS)):
            try:
                lock.bind(f"\0sbx-turn-{name}")
                break
            except OSError:
                await asyncio.sleep(_TURN_POLL_SECONDS)
        return self._add(lock)
