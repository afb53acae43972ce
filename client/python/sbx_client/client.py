"""The calls that concern the daemon rather than one sandbox."""

import io
import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, BinaryIO, Literal

from . import results
from ._connection import Json, Pool
from ._replacing import replacing
from ._steps import Awaiting, Blocking, Resource, Steps, operation
from ._stream import transfer
from .results import build

HostPath = str | os.PathLike[str]
ToolFormat = Literal["openai", "anthropic", "mcp"]


class _Client(Resource):
    def __init__(self, socket: HostPath | None = None) -> None:
        """Connects on first use, to `socket`, or else $SBX_SOCKET, or else /run/sbx.sock."""
        self._pool = Pool(socket)

    def _closing(self) -> Steps[None]:
        self._pool.close()
        yield from ()

    def _call(self, method: str, /, **params: object) -> Steps[Json]:
        return self._pool.call(method, params)

    @operation
    def call(self, method: str, /, **params: object) -> Steps[dict[str, Any]]:
        """Any method of the protocol."""
        return self._call(method, **params)

    @operation
    def info(self) -> Steps[results.DaemonInfo]:
        return build(results.DaemonInfo, (yield from self._call("info")))

    @operation
    def metrics(self) -> Steps[str]:
        return str((yield from self._call("metrics"))["text"])

    @operation
    def sandboxes(self, *, all: bool = False) -> Steps[list[results.SandboxSummary]]:
        return [build(results.SandboxSummary, each) for each in (yield from self._call("list", all=all))["sandboxes"]]

    @operation
    def prune(self) -> Steps[results.Pruned]:
        return build(results.Pruned, (yield from self._call("prune")))

    @operation
    def disk_usage(self) -> Steps[results.DiskUsage]:
        usage = yield from self._call("df")
        damaged = [build(results.DamagedImage, each) for each in usage["damaged"]]
        return build(results.DiskUsage, usage | {"damaged": damaged})

    @operation
    def drain(self, *, cancel: bool = False) -> Steps[results.Running]:
        """For root: refuses new sandboxes, or with `cancel` admits them again. It does not wait for any to end."""
        return build(results.Running, (yield from self._call("drain", cancel=cancel)))

    @operation
    def tools(
        self, format: ToolFormat = "openai", *, profile: str | None = None, run_code: bool = False
    ) -> Steps[list[dict[str, Any]]]:
        """The tools' schemas, as a model's API takes them."""
        return list((yield from self._call("tools", format=format, profile=profile, run_code=run_code))["tools"])

    @operation
    def images(self, *, all: bool = False) -> Steps[list[results.Image]]:
        """The shared images and the caller's own; with `all`, for root, everyone's."""
        return [build(results.Image, each) for each in (yield from self._call("image_list", all=all or None))["images"]]

    @operation
    def import_image(self, name: str, tar: HostPath | BinaryIO) -> Steps[results.Image]:
        """From a tar of a root file system, such as export_image() writes: a path, or an open file."""
        with open(tar, "rb") if isinstance(tar, str | os.PathLike) else nullcontext(tar) as source:
            _, image = yield from transfer(
                self._pool, "image_import", {"name": name}, lambda stream: shutil.copyfileobj(source, stream)
            )
        return build(results.Image, image)

    @operation
    def import_layers(self, name: str, layers: Sequence[HostPath]) -> Steps[results.Image]:
        """From the tars of an OCI image's layers, the lowest first."""

        def send(stream: io.BufferedIOBase) -> None:
            for path in layers:
                with open(path, "rb") as source:
                    shutil.copyfileobj(source, stream)

        sizes = [{"size_bytes": os.path.getsize(path)} for path in layers]
        _, image = yield from transfer(self._pool, "image_import", {"name": name, "layers": sizes}, send)
        return build(results.Image, image)

    @operation
    def export_image(self, name: str, tar: HostPath | BinaryIO) -> Steps[results.ExportedImage]:
        """Writes the image as one tar. Importing that gives an image whose `digest` is this `content_digest`."""
        with replacing(tar) if isinstance(tar, str | os.PathLike) else nullcontext(tar) as sink:
            _, exported = yield from transfer(
                self._pool, "image_export", {"name": name}, lambda stream: shutil.copyfileobj(stream, sink)
            )
        return build(results.ExportedImage, exported)

    @operation
    def image_content_digest(self, name: str) -> Steps[str]:
        """The same on any daemon for an image with the same files. It takes a read of the whole image."""
        return str((yield from self._call("image_export", name=name))["content_digest"])

    @operation
    def remove_image(self, name: str, *, owner: int | None = None) -> Steps[None]:
        yield from self._call("image_remove", name=name, owner=owner)

    @operation
    def snapshots(self) -> Steps[list[results.Snapshot]]:
        return [build(results.Snapshot, each) for each in (yield from self._call("snapshot_list"))["snapshots"]]

    @operation
    def remove_snapshot(self, snapshot: str) -> Steps[None]:
        yield from self._call("snapshot_remove", snapshot=snapshot)

    @operation
    def profiles(self) -> Steps[list[results.Profile]]:
        return [build(results.Profile, each) for each in (yield from self._call("policy_list"))["profiles"]]

    @operation
    def profile(self, name: str) -> Steps[dict[str, Any]]:
        return self._call("policy_show", profile=name)

    @operation
    def approvals(self) -> Steps[list[results.Approval]]:
        """The requests that wait for a decision. The calls behind them block meanwhile."""
        return [build(results.Approval, each) for each in (yield from self._call("approval_list"))["approvals"]]

    @operation
    def decide(self, approval: str, *, allow: bool, reason: str | None = None) -> Steps[None]:
        yield from self._call("approval_decide", approval=approval, allow=allow, reason=reason)

    @operation
    def audit(
        self, *, sandbox: str | None = None, event: str | None = None, uid: int | None = None, after: int = 0
    ) -> Steps[results.AuditPage]:
        """One page of the audit log. Pass `next` as `after` until it has reached `last`."""
        page = yield from self._call("audit", sandbox=sandbox, event=event, uid=uid, after=after)
        return build(results.AuditPage, page)


class Client(_Client, Blocking):
    """The daemon, for threads."""


class AsyncClient(_Client, Awaiting):
    """The daemon, for asyncio."""
