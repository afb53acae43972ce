"""The driver's side of one Station: it sends what an episode needs, has it run, and fetches its folder."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import threading
from collections.abc import Callable, Collection
from pathlib import Path

from ...errors import InvalidParams, LimitExceeded
from ...ray import _images
from ...ray._link import Link
from ..runner import Job, episode_folder
from ..storage import Json, read_json, write_json
from . import trees
from .nodes import Cluster
from .station import Unfit, fingerprint

# As in client/agent/provider.c. A model's name without one of these prefixes is OpenAI's.
_PROVIDER_VARIABLES = {
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "hosted_vllm": ("HOSTED_VLLM_API_KEY", "OPENAI_API_KEY", "HOSTED_VLLM_API_BASE"),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    "azure": (
        *("AZURE_API_KEY", "AZURE_OPENAI_API_KEY", "OPENAI_API_KEY"),
        *("AZURE_API_BASE", "AZURE_OPENAI_ENDPOINT", "AZURE_API_VERSION"),
    ),
}


class UnreadableInput(Exception):
    """A fault of one row, on this machine."""


def host_folders(job: Job, row: Json) -> set[str]:
    test = job.tests.get(row["id"], {})
    return set(filter(None, (row.get("input_dir"), test.get("input_dir"), test.get("test_dir"))))


def _environment(job: Job, model: str) -> dict[str, str]:
    """Only this model's provider's. One that is unset here is emptied there, so a node cannot redirect the key."""
    provider, slash, _ = model.partition("/")
    names = _PROVIDER_VARIABLES[provider if slash and provider in _PROVIDER_VARIABLES else "openai"]
    return {name: os.environ.get(name, "") for name in names} | job.environment


class Outpost:
    """Threads may share it. Folders in `shared` stay on the node for later episodes."""

    def __init__(self, cluster: Cluster, link: Link, job: Job, shared: Collection[str]) -> None:
        self._cluster, self._link, self._job, self._shared = cluster, link, job, shared
        self._scratch = Path(link.ask("prepare"))
        self._numbers = itertools.count()
        self._sent: dict[tuple[str, str], str] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}

    def _once(self, kind: str, name: str, send: Callable[[], str]) -> str:
        with self._locks.setdefault((kind, name), threading.Lock()):
            if (kind, name) not in self._sent:
                self._sent[kind, name] = send()
            return self._sent[kind, name]

    def _new_path(self) -> Path:
        return self._scratch / str(next(self._numbers))

    def _compare(self, channel: int, ours: str, what: str) -> None:
        if (theirs := self._link.ask("end_transfer", channel)) != ours:
            raise Unfit(f"{what} has the digest {ours} here, but {theirs} there")

    def _upload(self, folder: str) -> str:
        there = self._new_path()
        channel = self._link.ask("begin_upload", there)
        try:
            ours = trees.write(Path(folder), lambda data: self._link.ask("send", channel, data))
        except (OSError, LimitExceeded) as error:
            with contextlib.suppress(Unfit):
                self._link.ask("end_transfer", channel)
            self._link.ask("remove", [there])
            raise UnreadableInput(f"cannot send {folder}: {error}") from None
        self._compare(channel, ours, folder)
        return str(there)

    def _download(self, there: Path, here: Path) -> None:
        channel = self._link.ask("begin_download", there)
        try:
            ours = trees.read(here, lambda: self._link.ask("receive", channel)[0])
        except (EOFError, InvalidParams):
            ours = "of a broken stream"
        self._compare(channel, ours, "an episode's folder")

    def _image(self, name: str) -> str:
        return self._once("image", name, lambda: _images.deliver(self._cluster.original(name), self._link))

    def _translated(self, values: Json, image: str | None) -> Json:
        """A row or a test, with the node's names for what it refers to."""
        values = values | ({"image": self._image(image)} if image else {})
        for name in ("input_dir", "test_dir"):
            if folder := values.get(name):
                values[name] = self._once("folder", folder, functools.partial(self._upload, folder))
        return values

    def _restore(self, metadata: Json, row: Json, image: str | None) -> None:
        """Gives a result the names that it would have had here, so that reports and replays need know no more."""
        metadata["node"] = self._link.node
        if image and "image_digest" in metadata:
            metadata |= {"image": image, "image_digest": self._cluster.original(image).digest}
        if "host_input_dir" in metadata:
            metadata["host_input_dir"] = row["input_dir"]

    def run(self, row: Json, draft: Path) -> Json:
        """Returns the row's result, and leaves its folder at `draft`."""
        job, name, there = self._job, row["id"], self._new_path()
        image = None if job.mode == "llm" else row.get("image", self._cluster.settings["image"])
        test = job.tests.get(name)
        part = dataclasses.replace(
            job,
            rows=[self._translated(row, image)],
            tests={name: self._translated(test, test["image"])} if test else {},
            flags=[flag for flag in job.flags if not flag.startswith("--settings=")],
            workers=1,
            environment={},
        )
        environment = _environment(job, self._cluster.settings["llm_name"])
        line: Json = json.loads(self._link.ask("run", part, fingerprint(part), there, environment))
        if line.get("id") != name or not isinstance(line.get("stop_reason"), str):
            raise Unfit("it gave the result of another problem")
        self._download(episode_folder(there, name), draft)
        spent = [self._sent.pop(("folder", each)) for each in host_folders(job, row) if each not in self._shared]
        self._link.ask("remove", [there, *map(Path, spent)])

        self._restore(line, row, image)
        if trajectory := read_json(draft / "trajectory.json"):
            self._restore(trajectory["metadata"], row, image)
            write_json(draft / "trajectory.json", trajectory)
        return line
