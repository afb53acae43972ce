"""What a training run keeps: its settings, episodes, curves, checkpoints and model."""

import contextlib
import fcntl
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._connection import Json
from ..evaluation.storage import write_json, write_lines
from .errors import RlError
from .output import file_for

MAY_CHANGE = {"trainer.max_steps", "trainer.save_steps", "trainer.save_total_limit"}
WHOLE = "complete"  # a checkpoint gets this file last


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model"

    @contextlib.contextmanager
    def claim(self, settings: Json) -> Iterator[None]:
        """Starts a run, or goes on with one of the same settings."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RlError(f"another trainer is using {self.path}") from None
            self._keep_settings(settings)
            self._drop_unsaved()
            yield

    def _keep_settings(self, settings: Json) -> None:
        saved = self.path / "run.json"
        if not saved.exists() and any(not path.name.startswith(".") for path in self.path.iterdir()):
            raise RlError(f"{self.path} holds something else than a run; name a new folder")
        if self.checkpoint():
            before, now = dict(_flat(json.loads(saved.read_text()))), dict(_flat(settings))
            if changed := sorted(key for key in {*before, *now} - MAY_CHANGE if before.get(key) != now.get(key)):
                raise RlError(f"{self.path} was started with another {', '.join(changed)}; name a new folder")
        write_json(saved, settings)

    def checkpoint(self) -> Path | None:
        return max((whole.parent for whole in self.path.glob(f"checkpoint-*/{WHOLE}")), key=_number, default=None)

    def saved_steps(self) -> int:
        return _number(checkpoint) if (checkpoint := self.checkpoint()) else 0

    def seal(self, step: int) -> None:
        (self.path / f"checkpoint-{step}" / WHOLE).touch()

    def save_episodes(self, step: int, process: int, records: Sequence[Json]) -> None:
        path = file_for(self.path / "episodes" / f"{process}-{step:05}.jsonl")
        write_lines(path, ({"step": step, **each} for each in records))

    def episode_files(self, step: int | None = None) -> list[Path]:
        pattern = "episodes/[0-9]*.jsonl" if step is None else f"episodes/[0-9]*-{step:05}.jsonl"
        return sorted(self.path.glob(pattern), key=lambda path: (_number(path), path))

    def _drop_unsaved(self) -> None:
        """What came after the last whole checkpoint will be done again."""
        saved = self.saved_steps()
        for path in self.path.glob("checkpoint-[0-9]*"):
            if _number(path) > saved:
                shutil.rmtree(path)
        for path in self.episode_files():
            if _number(path) > saved:
                path.unlink()


def _number(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])
