"""A sandbox on another machine: the ordinary one, on a Link in place of the daemon's socket."""

import asyncio
import contextlib
import functools
import os
import weakref
from typing import Self, Unpack

from .._connection import Json
from .._steps import Blocking, Steps
from ..client import HostPath
from ..errors import Exists, InvalidParams, LimitExceeded, NotFound, Unavailable, Unsupported
from ..sandbox import AsyncSandbox, Sandbox, SandboxOptions, _Sandbox
from . import _cluster, _images
from ._link import Link

LEAST_WAIT_S = 30.0  # Ray has to start a process
PLACEMENTS = 3

_snapshot_links: weakref.WeakValueDictionary[str, Link] = weakref.WeakValueDictionary()


def _find(daemon: str | None, method: str, kind: str, wanted: str) -> Steps[str]:
    nodes = (yield from _cluster.on_loop(_cluster.holders(daemon, method, kind))).get(wanted, [])
    if not nodes:
        raise NotFound(f"no node has a {kind} {wanted!r}")
    if len(nodes) > 1:
        raise Exists(f"{len(nodes)} nodes have a {kind} named {wanted!r}; give its id, or node=")
    return nodes[0]


class _RemoteSandbox(_Sandbox):
    _link: Link
    _release: "weakref.finalize[[], _RemoteSandbox] | None" = None

    def _configure(self, slots: int, node: str | None, options: SandboxOptions) -> None:
        if options.get("mounts"):
            raise Unsupported("a folder of this machine cannot be mounted on another; copy it with upload_tree()")
        if not isinstance(slots, int) or slots < 1:
            raise InvalidParams(f"slots must be a whole number of at least 1, not {slots!r}")
        self._slots, self._wanted_node = slots, node
        self._daemon = os.fspath(options.get("socket") or "") or None

    @classmethod
    def attach(cls, sandbox: str, *, socket: HostPath | None = None, node: str | None = None) -> Self:
        """An existing sandbox on any node, by its id or name. It takes no slot, and closing this leaves it running."""
        self = super().attach(sandbox)
        daemon = os.fspath(socket or "") or None
        self._adopt(Link(daemon, node=node or Blocking._run(_find(daemon, "list", "sandbox", sandbox))))
        _cluster.wait_for(self._link.placed())
        return self

    @property
    def node(self) -> str:
        """Ray's id of the node."""
        return self._link.node

    @property
    def socket(self) -> str:
        """Leads to the node's daemon while this is open: Client(sandbox.socket)."""
        return self._link.path

    def _adopt(self, link: Link) -> None:
        """Takes over one hold on the link."""
        self._link, self._pool.path = link, link.path
        self._release = weakref.finalize(self, link.release)
        self._release.atexit = False

    def _place(self) -> Steps[None]:
        snapshot, node, wait_s = self._options.get("snapshot"), self._wanted_node, self._options.get("wait_s")
        if (link := _snapshot_links.get(snapshot or "")) and node in (None, link.node) and link.hold():
            return self._adopt(link)
        if snapshot and not node:
            node = yield from _find(self._daemon, "snapshot_list", "snapshot", snapshot)
        capacities = yield _cluster.capacities
        if node and node not in capacities:
            raise NotFound(f"no live node with the resource {_cluster.RESOURCE!r} has the id {node!r}")
        # With wait_s, an autoscaler may yet add a node.
        if wait_s is None and not capacities:
            raise Unavailable(_cluster.NO_NODES)
        if wait_s is None and self._slots > (most := capacities[node] if node else max(capacities.values())):
            raise LimitExceeded(f"{self._slots} slots are wanted on one node, which can have at most {most}")
        # Ray may choose a node that has just died.
        for _ in range(0 if node else PLACEMENTS - 1):
            try:
                return (yield from self._take_slots(node, wait_s))
            except _cluster.HostLost:
                self._let_go()
        yield from self._take_slots(node, wait_s)

    def _take_slots(self, node: str | None, wait_s: float | None) -> Steps[None]:
        self._adopt(Link(self._daemon, self._slots, node))
        wait_s = None if wait_s is None else max(wait_s, LEAST_WAIT_S)
        try:
            yield from _cluster.on_loop(asyncio.wait_for(self._link.placed(), wait_s))
        except TimeoutError:
            message = f"no node had {self._slots} of the resource {_cluster.RESOURCE!r} free within {wait_s:g} s"
            raise LimitExceeded(message, retry=True) from None

    def _opening(self) -> Steps[None]:
        # A fork is given its parent's socket, and then its link.
        if self._id or not hasattr(self, "_slots"):
            return (yield from super()._opening())
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._let_go)
            yield from self._place()
            if not self._options.get("snapshot"):
                name = self._options["image"] or "default"
                self._options["image"] = yield functools.partial(_images.provide, name, self._daemon, self._link)
            yield from super()._opening()
            on_failure.pop_all()

    def _let_go(self) -> None:
        if self._release:
            self._release()

    def _closing(self) -> Steps[None]:
        try:
            yield from super()._closing()
        finally:
            self._let_go()

    def _call(self, method: str, /, **params: object) -> Steps[Json]:
        result = yield from super()._call(method, **params)
        if method == "snapshot":
            for key in filter(None, (result["snapshot"], result["name"])):
                _snapshot_links[key] = self._link
        return result

    def _fork(self, count: int) -> Steps[list[Self]]:
        forks = yield from super()._fork(count)
        for fork in forks:
            self._link.hold()
            fork._adopt(self._link)
        return forks


class RemoteSandbox(_RemoteSandbox, Sandbox):
    """A new sandbox on a node that has `slots` free, which its forks share. It ends when this process does."""

    def __init__(
        self, image: str | None = None, *, slots: int = 1, node: str | None = None, **options: Unpack[SandboxOptions]
    ) -> None:
        self._configure(slots, node, options)
        super().__init__(image, **options)

    def as_async(self) -> "AsyncRemoteSandbox":
        """The same sandbox and connections, for asyncio. Close this object, not that one."""
        twin = AsyncRemoteSandbox()
        twin._id, twin._pool, twin._link = self.id, self._pool, self._link
        return twin


class AsyncRemoteSandbox(_RemoteSandbox, AsyncSandbox):
    """The same for asyncio. It is created by `await` or `async with`."""

    def __init__(
        self, image: str | None = None, *, slots: int = 1, node: str | None = None, **options: Unpack[SandboxOptions]
    ) -> None:
        self._configure(slots, node, options)
        super().__init__(image, **options)
