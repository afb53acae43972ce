"""sbx-rl export: successful episodes as conversations for fine-tuning."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._connection import Json
from ..evaluation.storage import write_lines
from ..task_files import read_rows
from .errors import RlError
from .output import file_for
from .run_folder import RunFolder

_FIELDS = {
    "id": str | int,
    "mode": str,
    "stop_reason": str,
    "reward": int | float | None,
    "turns": int,
    "messages": list,
}


def read_episodes(source: Path) -> Iterator[Json]:
    """Of a run's folder, or of one file."""
    paths = RunFolder(source).episode_files() if source.is_dir() else [source]
    if not paths:
        raise RlError(f"{source} holds no episodes")
    for path in paths:
        for row in read_rows(path):
            for key, kind in _FIELDS.items():
                if not isinstance(row.values.get(key, ...), kind):
                    raise row.error(f"this is no episode of sbx-rl: its {key} is missing or wrong")
            yield row.values


def conversation(record: Json) -> Json:
    """It ends with the model's last reply."""
    messages = list(record["messages"])
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    return {"messages": messages} | ({"tools": record["tools"]} if record.get("tools") else {})


def export(sources: Sequence[Path], out: Path, min_reward: float, per_task: int | None) -> int:
    """Returns how many were written. Equal conversations are written once."""
    seen: set[bytes] = set()
    written: Counter[str] = Counter()
    if any(out.resolve() == source.resolve() for source in sources):
        raise RlError(f"{out} is one of the sources")

    def chosen() -> Iterator[Json]:
        for record in (record for source in sources for record in read_episodes(source)):
            good = record["stop_reason"] == "submitted" and record["reward"] is not None
            if not good or record["reward"] < min_reward or written[record["id"]] == per_task:
                continue
            row = conversation(record)
            if (digest := hashlib.sha256(json.dumps(row).encode()).digest()) not in seen:
                seen.add(digest)
                written[record["id"]] += 1
                yield row
        if not seen:
            raise RlError(f"no episode was submitted with a reward of {min_reward:g} or more; nothing was written")

    write_lines(file_for(out), chosen())
    return len(seen)
