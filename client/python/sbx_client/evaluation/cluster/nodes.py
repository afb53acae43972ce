# mypy: disable-error-code="import-not-found"
"""The cluster as one run sees it: which nodes may be used, and which image each name means."""

import ctypes
import dataclasses
import re
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

import ray

from ...errors import NotFound, SbxError
from ...ray import _cluster, _images
from ...ray._link import Link
from .. import hidden_tests, runner
from ..arms import PLAIN, Arm
from ..problems import check_outside_input
from ..settings import file_with_key
from ..storage import EvalError, Json, digest
from ..text import say

CONNECT_SECONDS = 10
_ARGUMENTS_FIELD = 45  # of /proc/PID/stat, counted from the one after the name


def _hide_command_line() -> None:
    """Ray keeps each driver's command line in its job table and its logs, and ours may hold keys."""
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    start, end = map(int, fields[_ARGUMENTS_FIELD : _ARGUMENTS_FIELD + 2])
    ctypes.memmove(start, b"sbx-eval".ljust(end - start), end - start - 1)


def _check_address(address: str) -> None:
    """Ray tries a wrong address for minutes, and takes some words as an order to start a cluster."""
    if address == "auto":
        return
    if not (parts := re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)):
        raise EvalError(f"--ray: expected auto, off or the head's HOST:PORT, not {address!r}")
    try:
        socket.create_connection((parts[1], int(parts[2])), CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise EvalError(f"--ray: no Ray head answers at {address}: {error}") from None


class Cluster:
    def __init__(self, settings: Json) -> None:
        self.settings = settings
        self.daemon: str | None = settings.get("socket")
        self.unfit: dict[str, str] = {}  # why, by the node's id
        self._originals: dict[str, _images.Original] = {}

    def connect(self) -> None:
        if ray.is_initialized():
            return
        _check_address(self.settings["ray"])
        _hide_command_line()
        handler = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(self.settings["ray"], log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise EvalError(f"--ray: cannot join the cluster, of which this machine must be a node: {error}") from None
        finally:
            signal.signal(signal.SIGTERM, handler)

    def set_aside(self, node: str, reason: str) -> None:
        if node not in self.unfit:
            self.unfit[node] = reason
            say(f"Warning: node {node[:8]} gets no more episodes: {reason}")

    def usable(self) -> dict[str, int]:
        """The slots of each node. There is at least one."""
        if nodes := {node: slots for node, slots in _cluster.capacities().items() if node not in self.unfit}:
            return nodes
        reasons = list(self.unfit.values())
        raise EvalError(f"no node can run episodes: {reasons[-1]}" if reasons else _cluster.NO_NODES)

    def original(self, name: str) -> _images.Original:
        """Settled once, so that all nodes use the same files."""
        if name not in self._originals:
            self._originals[name] = _images.on_this_machine(name, self.daemon) or _images.on_any_node(name, self.daemon)
        return self._originals[name]

    def _survey(self, method: str, **params: object) -> dict[str, Json]:
        answers = {}
        for node, answer in _cluster.wait_for(_cluster.survey(self.daemon, method, **params)).items():
            if isinstance(answer, SbxError):
                self.set_aside(node, str(answer))
            elif node not in self.unfit:
                answers[node] = answer
        self.usable()
        return answers

    def _check_profile(self, name: str) -> None:
        for node, answer in self._survey("policy_list").items():
            if name not in [profile["name"] for profile in answer["profiles"] if profile["permitted"]]:
                self.set_aside(node, f"its daemon has no profile {name!r} for Ray's user")
        self.usable()
        if len(set(map(digest, self._survey("policy_show", profile=name).values()))) > 1:
            say(f"Warning: the profile {name!r} differs between nodes, so episodes will not all have the same rules.")

    def check(self, arms: list[Arm]) -> None:
        """Finds now what would otherwise fail only after some episodes have been paid for."""
        problems = [each for arm in arms if arm.way != PLAIN or arm.job.tests for each in arm.task.problems]
        if path := file_with_key(self.settings):
            for problem in problems:
                check_outside_input(problem, path, "the settings file, with its key")
        self.connect()
        nodes = self._survey("info")
        for name in {problem.values.get("profile") or self.settings["profile"] for problem in problems}:
            self._check_profile(name)
        for problem in problems:
            try:
                self.original(problem.values.get("image") or self.settings["image"])
            except NotFound as error:
                if "image" in problem.values:
                    raise problem.row.error(str(error)) from None
                raise EvalError(f"--image: {error}") from None
        usable = self.usable()
        say(f"Ray: {sum(usable.values())} slots on {len(usable)} of {len(nodes | self.unfit)} nodes")

    def run_tests(self, job: runner.Job, folder: Path, episodes: Iterator[Json]) -> None:
        """As runner.run_tests(), for tests that are run later than their episodes: each on its snapshot's node."""
        untested: list[Json] = [
            {name: each.get(name) for name in ("id", "stop_reason", "answer", "snapshot")}
            for each in episodes
            if each["stop_reason"] != "error"
            if "exit_code" not in hidden_tests.verdict(runner.episode_folder(folder, each["id"]), job.tests[each["id"]])
        ]
        if not untested:
            return
        self.connect()
        self._survey("info")
        nodes = self.usable()
        holders = _cluster.wait_for(_cluster.holders(self.daemon, "snapshot_list", "snapshot"))
        groups: dict[str, list[Json]] = {}
        for episode in untested:
            able = [node for node in holders.get(episode["snapshot"], []) if node in nodes] or list(nodes)
            groups.setdefault(able[0], []).append(episode)
        for node, group in groups.items():
            slots = min(job.workers, len(group), nodes[node], runner.MOST_TESTS_AT_ONCE)
            with Link(self.daemon, slots, node) as link:
                _cluster.wait_for(link.placed())
                tests = {each["id"]: dict(job.tests[each["id"]]) for each in group}
                for test in (tests[each["id"]] for each in group if not each["snapshot"]):
                    test["image"] = _images.deliver(self.original(test["image"]), link)
                there = dataclasses.replace(job, workers=slots, socket=link.path, tests=tests)
                runner.run_tests(there, folder, iter(group))
