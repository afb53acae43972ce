"""sbx-rl verl-data: the files that point verl at a task. It needs no verl itself."""

from collections.abc import Iterator
from pathlib import Path

from .._connection import Json
from ..evaluation.storage import write_json, write_lines
from .config import Config
from .output import new_folder
from .tasks import Task

AGENT = "sbx"


def _rows(folder: Path, split: str) -> Iterator[Json]:
    """The loop builds the real prompt. This one is for verl's length filter and its logs."""
    for index, row in enumerate(Task(folder, split).rows):
        yield {
            "data_source": folder.name,
            "agent_name": AGENT,
            "prompt": [{"role": "user", "content": row["problem_statement"]}],
            "extra_info": {"split": split, "index": index, "id": row["id"]},
        }


def write(task: Path, config: Config, out: Path, where: Json) -> None:
    """`where` has the loop's arguments that say where sandboxes are made."""
    task = task.resolve()
    loop = {"name": AGENT, "_target_": f"{__package__}.verl.SandboxAgentLoop", "task": str(task)}
    with new_folder(out) as folder:
        for split in ("train", "test"):
            write_lines(folder / f"{split}.jsonl", _rows(task, split))
        write_json(folder / "agent.yaml", [loop | {"environment": config.environment} | where])
