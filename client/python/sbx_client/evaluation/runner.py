"""Runs rows in one mode and leaves result lines and folders. Whatever else can do that may stand in for run_here()."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from . import hidden_tests
from .storage import EvalError, Json, file_name, read_lines

RESULTS = "episodes.jsonl"
FOLDERS = "episodes"
POLL_SECONDS = 0.2
MOST_TESTS_AT_ONCE = 64
_PR_SET_PDEATHSIG = 1
_EXIT_USAGE = 2
_EXIT_INTERRUPTED = 130


@dataclass(frozen=True)
class Job:
    """Plain data, so that a part of it can be sent to another machine: dataclasses.replace(job, rows=...)."""

    rows: list[Json]  # of sbx-agent batch, with ids as text; they hold no right answer
    mode: str
    flags: list[str]  # of sbx-agent batch, for the model and the sandbox
    workers: int = 1
    socket: str | None = None
    prompts: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict, repr=False)  # added to batch's; holds the key
    tests: dict[str, Json] = field(default_factory=dict)  # by id, from hidden_tests.describe()
    keep_snapshots: bool = False
    keep_folders: bool = True


Runner = Callable[[Job, Path], None]
"""runner(job, folder) does the rows that have no line in folder/RESULTS, or only an error.

Each then has exactly one line there, and episode_folder(folder, id) with its trajectory and any verdict of its tests.
A row's failure is a line. Raise EvalError for what stops them all, and KeyboardInterrupt when told to stop.
"""


def episode_folder(folder: Path, episode_id: str) -> Path:
    return folder / FOLDERS / file_name(episode_id)


def find_agent() -> str:
    if path := shutil.which(os.environ.get("SBX_AGENT") or "sbx-agent"):
        return path
    raise EvalError("sbx-agent is not on the PATH; install sbx, or name the program in SBX_AGENT")


def _start(job: Job, folder: Path, tasks: Path, prompts: Path, messages: int) -> subprocess.Popen[bytes]:
    with tasks.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in job.rows)
    command = [find_agent(), "batch", "--tasks", str(tasks), "--out", str(folder / RESULTS), "--mode", job.mode]
    command += ["--num_workers", str(job.workers), *job.flags, f"--socket={job.socket or ''}"]
    if job.keep_folders:
        command += ["--output_dir", str(folder / FOLDERS)]
    if job.prompts:
        # JSON is YAML, except that YAML has no surrogate pairs.
        text = json.dumps(job.prompts, ensure_ascii=False)
        prompts.write_text("".join(f"\\u{ord(c):04x}" if "~" < c <= "\uffff" else c for c in text), encoding="utf-8")
        command += ["--prompt_config", str(prompts)]
    prctl = ctypes.CDLL(None).prctl
    # Its own group, so that Ctrl-C reaches it once, through us: a second one would make it quit without saving.
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=messages,
        stderr=messages,
        env=os.environ | job.environment,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
    )


def _follow(path: Path, batch: subprocess.Popen[bytes]) -> Iterator[Json]:
    """Each whole line as it is written. Batch may replace the file as it starts, and lines then come twice."""
    inode, offset = 0, 0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            batch.wait(POLL_SECONDS)
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if inode != (now := os.fstat(file.fileno()).st_ino):
                inode, offset = now, 0
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                offset += len(line)
                yield json.loads(line)
        if batch.returncode is not None:
            return


def run_tests(job: Job, folder: Path, episodes: Iterator[Json]) -> None:
    """Gives each of the episodes a verdict, unless it has one."""
    pool = ThreadPoolExecutor(min(job.workers, MOST_TESTS_AT_ONCE))
    begun = {}
    try:
        for episode in episodes:
            test, place = job.tests.get(episode["id"]), episode_folder(folder, episode["id"])
            if episode["stop_reason"] == "error":
                if "snapshot" in episode:
                    hidden_tests.remove_snapshot(episode["snapshot"], job.socket)
            elif test and episode["id"] not in begun and "exit_code" not in hidden_tests.verdict(place, test):
                place.mkdir(parents=True, exist_ok=True)
                begun[episode["id"]] = pool.submit(
                    hidden_tests.check, episode, test, place, job.socket, job.keep_snapshots
                )
        for future in begun.values():
            future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_here(job: Job, folder: Path, messages: int = 2) -> None:
    """The Runner for this machine. Batch writes to the descriptor `messages`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sbx-eval-") as scratch:
        batch = _start(job, folder, Path(scratch, "tasks.jsonl"), Path(scratch, "prompts.yaml"), messages)
        try:
            if job.tests:
                run_tests(job, folder, _follow(folder / RESULTS, batch))
            batch.wait()
        finally:
            batch.terminate()
            batch.wait()
    if batch.returncode == _EXIT_INTERRUPTED:
        raise KeyboardInterrupt
    if batch.returncode == 0:
        return
    done = {line["id"] for line in read_lines(folder / RESULTS)}
    if batch.returncode == _EXIT_USAGE or any(row["id"] not in done for row in job.rows):
        raise EvalError(f"sbx-agent batch stopped early with status {batch.returncode}, for the reason above")
