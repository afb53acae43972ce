"""The Runner for a cluster.

Ray is asked for stations that hold --num_workers slots in all, and places them where there is room. Each slot then
takes the next row until none is left. A row is in the queue, in one slot, or in the results, and only this process
writes those. So whichever node is lost, and whenever, the row ends with exactly one line.
"""

import collections
import contextlib
import json
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path

from ...errors import SbxError
from ...ray import _cluster
from ...ray._link import Link
from ..runner import FOLDERS, RESULTS, Job, episode_folder
from ..storage import EvalError, Json, read_lines, write_lines
from ..text import say
from .nodes import Cluster
from .outpost import Outpost, UnreadableInput, host_folders
from .station import MOST_SLOTS, Restarted, Station, remove_folders

MOST_LOSSES = 3  # of one row, and of one station's replacements in a row
WATCH_SECONDS = 2
PATIENT_SECONDS = 60
INCOMING = ".incoming"
_KEY_ADVICE = "--api_key"  # ends each of sbx-agent's complaints about a key


def station_sizes(workers: int, capacities: Collection[int]) -> list[int]:
    """A size that divides every node's slots leaves none of them unusable."""
    common, fair = math.gcd(*capacities), math.ceil(workers / len(capacities))
    size = max(count for count in range(1, min(MOST_SLOTS, fair) + 1) if common % count == 0)
    return [min(size, workers - start) for start in range(0, workers, size)]


def _unfinished(job: Job, folder: Path) -> list[Json]:
    """Leaves the results as batch would before it began: without these rows' errors, or a line that was cut short."""
    ids, path = {row["id"] for row in job.rows}, folder / RESULTS
    write_lines(path, (line for line in read_lines(path) if line["stop_reason"] != "error" or line["id"] not in ids))
    done = {line["id"] for line in read_lines(path)}
    return [row for row in job.rows if row["id"] not in done]


def _start(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class _Spread:
    def __init__(self, cluster: Cluster, job: Job, folder: Path) -> None:
        self._cluster, self._job, self._folder = cluster, job, folder
        self._queue = collections.deque(_unfinished(job, folder))
        self._wanted, self._ended = len(self._queue), 0
        uses = collections.Counter(each for row in self._queue for each in host_folders(job, row))
        self._shared = {each for each, count in uses.items() if count > 1}
        self._losses: collections.Counter[str] = collections.Counter()
        self._links: set[Link] = set()
        self._began = time.monotonic()
        self._changed = threading.Condition()  # guards all of the above, and the results
        self._over = threading.Event()
        self._fault: Exception | None = None

    def run(self) -> None:
        if not self._wanted:
            return
        sizes = station_sizes(min(self._job.workers, self._wanted), self._cluster.usable().values())
        threads: list[threading.Thread] = []
        try:
            threads.extend(_start(self._guard, self._keep_station, size) for size in sizes)
            self._watch()
        finally:
            self._stop()
            for thread in threads:
                thread.join()
        if self._fault:
            raise self._fault

    def _watch(self) -> None:
        told = False
        while not self._over.wait(WATCH_SECONDS):
            self._cluster.usable()
            with self._changed:
                placed = any(link.node for link in self._links)
            if not (placed or told) and time.monotonic() - self._began > PATIENT_SECONDS:
                say(f"Waiting for Ray to free some of the resource {_cluster.RESOURCE!r}; see 'ray status'.")
                told = True

    def _stop(self, fault: Exception | None = None) -> None:
        with self._changed:
            if not self._over.is_set():
                self._fault = fault
            self._over.set()
            while self._links:
                self._links.pop().release()
            self._changed.notify_all()

    def _guard(self, work: Callable[..., None], *arguments: object) -> None:
        """What a thread does not expect, such as a full disk here, stops the run."""
        try:
            work(*arguments)
        except Exception as error:
            self._stop(error)

    def _keep_station(self, size: int) -> None:
        """Has one station of this size at work, and asks for another when it is lost."""
        failures = 0
        while failures < MOST_LOSSES:
            with self._changed:
                if self._over.is_set():
                    return
                link = Link(self._cluster.daemon, size, avoid=list(self._cluster.unfit), kind=Station)
                self._links.add(link)
            try:
                _cluster.wait_for(link.placed())
                outpost = Outpost(self._cluster, link, self._job, self._shared)
            except SbxError as error:
                self._give_up(link, error)
                failures += link.node not in self._cluster.unfit
                reason = str(error)
                continue
            failures = 0
            for thread in [_start(self._guard, self._keep_slot, link, outpost) for _ in range(size)]:
                thread.join()
            self._drop(link)
        raise EvalError(f"Ray cannot start a process for episodes: {reason}")

    def _drop(self, link: Link) -> bool:
        """Returns whether it was still in use."""
        with self._changed:
            if in_use := link in self._links:
                self._links.remove(link)
                link.release()
            return in_use

    def _give_up(self, link: Link, error: SbxError) -> None:
        with self._changed:
            if not self._drop(link):
                return
            if not isinstance(error, _cluster.HostLost | Restarted):
                self._cluster.set_aside(link.node, str(error))
            elif link.node:
                say(f"Warning: the episodes under way on {link} will be done again: {error}")
            self._changed.notify_all()

    def _take(self, link: Link) -> Json | None:
        """An empty queue is not the end, since another slot may put its row back."""
        with self._changed:
            while link in self._links and link.node not in self._cluster.unfit:
                if self._queue:
                    return self._queue.popleft()
                self._changed.wait()
            return None

    def _keep_slot(self, link: Link, outpost: Outpost) -> None:
        while row := self._take(link):
            with tempfile.TemporaryDirectory(dir=self._folder / INCOMING) as scratch:
                draft = Path(scratch, "episode")
                try:
                    line = outpost.run(row, draft)
                except UnreadableInput as error:
                    self._record(self._error(row, str(error)))
                except SbxError as error:
                    self._give_up(link, error)
                    self._put_back(row, link, error)
                else:
                    self._record(self._install(line, draft))

    def _put_back(self, row: Json, link: Link, error: SbxError) -> None:
        with self._changed:
            if self._over.is_set():
                return
            self._losses[row["id"]] += link.node not in self._cluster.unfit
            if self._losses[row["id"]] == MOST_LOSSES:
                return self._record(self._error(row, f"it was lost {MOST_LOSSES} times, last on {link}: {error}"))
            self._queue.appendleft(row)
            self._changed.notify_all()

    def _error(self, row: Json, reason: str) -> Json:
        remove_folders([episode_folder(self._folder, row["id"])], self._folder / INCOMING)
        line = {"id": row["id"], "answer": None, "stop_reason": "error", "error": reason, "mode": self._job.mode}
        return line | {"turns": 0, "prompt_tokens": 0, "generated_tokens": 0, "environment_tokens": 0, "steps": []}

    def _install(self, line: Json, draft: Path) -> Json:
        """The folder comes before the line, so that a line always has its folder."""
        place = episode_folder(self._folder, line["id"])
        remove_folders([place], self._folder / INCOMING)
        draft.rename(place)
        return line | ({"folder": str(place)} if "folder" in line else {})

    def _record(self, line: Json) -> None:
        failure = f": {line['error']}" if line["stop_reason"] == "error" else ""
        with (self._folder / RESULTS).open("ab") as file:
            with self._changed:
                file.write(json.dumps(line, ensure_ascii=False).encode(errors="replace") + b"\n")
                file.flush()
                self._ended += 1
                rate = 60 * self._ended / (time.monotonic() - self._began)
                say(f"[{self._ended}/{self._wanted}, {rate:.0f} a minute] {line['id']}: {line['stop_reason']}{failure}")
                if _KEY_ADVICE in failure:
                    self._stop(EvalError(line["error"]))
                elif self._ended == self._wanted:
                    self._stop()
            os.fsync(file.fileno())


def run_on(cluster: Cluster, job: Job, folder: Path) -> None:
    (folder / FOLDERS).mkdir(parents=True, exist_ok=True)
    remove_folders([folder / INCOMING], folder)
    (folder / INCOMING).mkdir()
    try:
        _Spread(cluster, job, folder).run()
    finally:
        with contextlib.suppress(OSError):
            (folder / INCOMING).rmdir()
