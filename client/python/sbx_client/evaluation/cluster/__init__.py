"""Runs episodes on the nodes of a Ray cluster. Only `--ray` imports this package, since it needs Ray."""

from ..._adapters import needs_extra

with needs_extra("ray"):
    from .nodes import Cluster
    from .spread import run_on

__all__ = ["Cluster", "run_on"]
