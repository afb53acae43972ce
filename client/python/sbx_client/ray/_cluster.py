# mypy: disable-error-code="import-not-found"
"""What is asked of Ray: which nodes run a daemon, what those daemons have, and a place for an actor."""

import asyncio
import functools
import os
import socket
import threading
from collections.abc import Collection, Coroutine
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._connection import Json
from .._steps import Steps, Wait
from ..client import Client
from ..errors import SbxError, Unavailable

T = TypeVar("T")

RESOURCE = "sbx"
SURVEY_SECONDS = 120
NO_NODES = f"no Ray node has the resource {RESOURCE!r}; start each with --resources '{{\"{RESOURCE}\": 64}}'"
_CALLS_AT_ONCE = 100_000  # each open socket has one waiting

_loops: dict[int, asyncio.AbstractEventLoop] = {}
_loops_lock = threading.Lock()


class HostLost(Unavailable):
    """The actor has gone, perhaps with its node."""


def loop() -> asyncio.AbstractEventLoop:
    """All waiting for Ray is done in one thread of our own, whatever the caller's threads and loops are."""
    with _loops_lock:
        if os.getpid() not in _loops:
            made = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=made.run_forever, name="sbx-ray", daemon=True).start()
        return _loops[os.getpid()]


def on_loop(work: Coroutine[Any, Any, T]) -> Steps[T]:
    done, signal = socket.socketpair()
    future = asyncio.run_coroutine_threadsafe(work, loop())
    future.add_done_callback(lambda _: signal.close())
    with done:
        try:
            yield Wait((done,))
        finally:
            future.cancel()
    return future.result()


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, loop())
    try:
        return future.result()
    finally:
        future.cancel()


def require_ray() -> None:
    """Ray's own functions would start a new cluster on this machine."""
    if not ray.is_initialized():
        raise HostLost("this process is not connected to a Ray cluster; call ray.init() first")


def capacities() -> dict[str, int]:
    """The slots of each live node that has any, by its id."""
    require_ray()
    slots = {node["NodeID"]: int(node["Resources"].get(RESOURCE, 0)) for node in ray.nodes() if node["Alive"]}
    return {node: count for node, count in sorted(slots.items()) if count}


async def outcome(reference: Any) -> Any:
    """Raises our errors as they were raised on the node, and Ray's as HostLost."""
    try:
        return await reference
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, SbxError | OSError):
            raise cause from None
        lines = str(error).strip().splitlines()
        advice = "; install sbx-client on each node" if "sbx_client'" in str(error) else ""
        raise HostLost(f"Ray lost the process on the node: {lines[-1]}{advice}", retry=True) from error


@functools.cache
def _remote(definition: Any) -> Any:
    return ray.remote(num_cpus=0)(definition)


def start_actor(kind: type, daemon: str | None, slots: int, node: str | None, avoid: Collection[str]) -> Any:
    """It belongs to this process, so Ray ends it when this process dies."""
    require_ray()
    options: Json = {"resources": {RESOURCE: slots} if slots else {}, "max_concurrency": _CALLS_AT_ONCE}
    options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False) if node else "SPREAD"
    if avoid:
        options["label_selector"] = {"ray.io/node-id": f"!in({','.join(avoid)})"}
    return _remote(kind).options(max_restarts=0, enable_task_events=False, **options).remote(daemon)


def _ask(daemon: str | None, method: str, params: Json) -> Json:
    with Client(daemon) as client:
        return client.call(method, **params)


async def survey(daemon: str | None, method: str, **params: object) -> dict[str, Json | SbxError]:
    """Each node's answer to one call, or why it gave none. It takes no slot."""

    async def ask(node: str) -> Json | SbxError:
        task = _remote(_ask).options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
        try:
            answer: Json = await asyncio.wait_for(outcome(task.remote(daemon, method, params)), SURVEY_SECONDS)
        except TimeoutError:
            return Unavailable(f"no answer came in {SURVEY_SECONDS} s", retry=True)
        except SbxError as error:
            return error
        return answer

    nodes = list(await asyncio.to_thread(capacities))
    return dict(zip(nodes, await asyncio.gather(*map(ask, nodes)), strict=True))


async def holders(daemon: str | None, method: str, kind: str) -> dict[str, list[str]]:
    """The nodes that list each id and name. `kind` is the member of an entry that is its id."""
    found: dict[str, list[str]] = {}
    for node, answer in (await survey(daemon, method)).items():
        for entries in () if isinstance(answer, SbxError) else answer.values():
            for entry in entries if isinstance(entries, list) else ():
                for key in {entry[kind], entry["name"]} - {None}:
                    found.setdefault(key, []).append(node)
    return found
