"""Sandboxes on the nodes of a Ray cluster. docs/ray.md is the manual."""

from .._adapters import needs_extra

with needs_extra("ray"):
    from ._cluster import RESOURCE
    from .sandbox import AsyncRemoteSandbox, RemoteSandbox

__all__ = ["RESOURCE", "AsyncRemoteSandbox", "RemoteSandbox"]
