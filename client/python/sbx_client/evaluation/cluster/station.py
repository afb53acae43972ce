"""The actor that runs episodes on a node, as many at once as it holds slots.

Each episode is a batch of one row. So a slot is free as soon as its episode ends, and a result comes back whole, with
its folder and verdict, or not at all.
"""

import asyncio
import dataclasses
import json
import socket
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ...client import Client
from ...errors import SbxError
from ...ray import _sockets
from ...ray._host import Host
from .. import hidden_tests
from ..runner import RESULTS, Job, episode_folder, find_agent, run_here
from ..storage import EvalError, Json, digest, read_lines
from . import trees

T = TypeVar("T")

MOST_SLOTS = 16
# Ray ends an actor with SIGKILL, and its children too. A grandchild outlasts that, and waits for the pipe to close.
_SWEEPER = 'exec 3<&0; (read -r _ <&3; sleep 1; chmod -R u+rwX "$0"; rm -rf "$0") >/dev/null 2>&1 &'


class Unfit(SbxError):
    """A fault of the node, which its other episodes would meet too."""

    name = "unfit"


class Restarted(SbxError):
    """The node's daemon was replaced during the episode."""

    name = "restarted"


def fingerprint(job: Job) -> str:
    return digest(job.rows, job.prompts, job.tests, job.flags)


class Station(Host):
    def __init__(self, daemon: str | None) -> None:
        super().__init__(daemon)
        self._threads = ThreadPoolExecutor(2 * MOST_SLOTS)
        self._transfers: dict[int, asyncio.Future[str]] = {}

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def guarded() -> T:
            try:
                return work()
            except Restarted:
                raise
            except (EvalError, SbxError, OSError, EOFError) as error:
                raise Unfit(str(error) or "a folder was cut short on its way") from None

        return await asyncio.get_running_loop().run_in_executor(self._threads, guarded)

    def _daemon_pid(self) -> int:
        with Client(self.daemon) as client:
            return client.info().pid

    async def prepare(self) -> str:
        """Returns the folder that holds all that this station writes."""

        def work() -> str:
            find_agent()
            self._pid = self._daemon_pid()
            # Hidden tests will be in it, so it is private.
            self._scratch = Path(tempfile.mkdtemp(prefix="sbx-eval-"))
            tempfile.tempdir = str(self._scratch)
            command = ["sh", "-c", _SWEEPER, str(self._scratch)]
            self._sweeper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            self._sweeper.wait()
            (self._scratch / "settings.yaml").write_text("{}\n")
            return str(self._scratch)

        return await self._in_thread(work)

    def _transfer(self, work: Callable[[socket.socket], str]) -> int:
        ours, theirs = _sockets.pair()

        def run() -> str:
            with theirs:
                return work(theirs)

        channel = self._add(ours)
        self._transfers[channel] = asyncio.ensure_future(self._in_thread(run))
        return channel

    async def begin_upload(self, folder: Path) -> int:
        """Input keeps all its symlinks, as it would on its own machine. Only a sandbox ever follows them."""
        return self._transfer(
            lambda sock: trees.read(folder, lambda: sock.recv(_sockets.PIECE_BYTES), any_symlink=True)
        )

    async def begin_download(self, folder: Path) -> int:
        return self._transfer(lambda sock: trees.write(folder, sock.sendall))

    async def end_transfer(self, channel: int) -> str:
        """Returns the digest of what this side handled."""
        await self.close(channel)
        return await self._transfers.pop(channel)

    async def remove(self, folders: list[Path]) -> None:
        await self._in_thread(lambda: remove_folders(folders, self._scratch))

    async def run(self, job: Job, sent: str, folder: Path, environment: dict[str, str]) -> str:
        """Returns the one row's line. The key is not in the job, since Ray may write a large argument to disk."""

        def work() -> str:
            if fingerprint(job) != sent:
                raise EvalError("a problem or its prompts changed on their way")
            # Without a settings file of ours, the node's own would fill in what this run left unsaid.
            flags = [*job.flags, f"--settings={self._scratch / 'settings.yaml'}"]
            line = self._run(dataclasses.replace(job, flags=flags, socket=self.daemon, environment=environment), folder)
            place, test = episode_folder(folder, line["id"]), job.tests.get(line["id"])
            failed = line["stop_reason"] == "error" or (test and "error" in hidden_tests.verdict(place, test))
            if failed and self._daemon_pid() != self._pid:
                raise Restarted("its daemon was restarted")
            place.mkdir(parents=True, exist_ok=True)
            return json.dumps(line)  # a model can nest its arguments deeper than pickle goes

        return await self._in_thread(work)

    @staticmethod
    def _run(job: Job, folder: Path) -> Json:
        with tempfile.TemporaryFile() as messages:
            try:
                run_here(job, folder, messages.fileno())
            except KeyboardInterrupt:
                raise EvalError("sbx-agent was told to stop") from None
            except EvalError:
                messages.seek(0)
                said = messages.read().decode(errors="replace").strip().splitlines()
                raise EvalError(said[-1] if said else "sbx-agent ended without a result") from None
        return next(read_lines(folder / RESULTS))


def remove_folders(folders: list[Path], parent: Path) -> None:
    """TemporaryDirectory knows how to remove folders that are read-only."""
    with tempfile.TemporaryDirectory(dir=parent) as doomed:
        for number, folder in enumerate(folders):
            if folder.exists():
                folder.chmod(0o700)
                folder.rename(Path(doomed, str(number)))
