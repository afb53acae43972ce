# mypy: disable-error-code="import-not-found"
"""The command line of sbx-rl. Each command imports its heavy libraries only once its arguments have been checked."""

import argparse
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..errors import SbxError
from ..evaluation.settings import number
from ..evaluation.storage import EvalError, write_lines
from ..evaluation.text import say
from ..scoring import ScoringError
from ..task_files import Row, TaskFileError, column_name, read_rows
from . import compare, verl_data
from . import config as configs
from .contexts import NAMES, Shape
from .errors import RlError, need
from .export import export
from .group import Group
from .output import check_new, file_for
from .prepare import Recipe, prepare
from .run_folder import RunFolder
from .tasks import Task

Arguments = argparse.Namespace

LEFT_OUT = {
    "bad_rows": "bad rows were skipped",
    "unanswerable": "were left out, having no answer",
    "answer_in_question": "were left out, since the question holds the answer",
    "repeated": "were left out as repeats",
    "shares_a_test_passage": "were left out, since their contexts share a passage with the test set",
    "short_of_distractors": "have fewer distractors than were asked for",
}


def _warn(message: str) -> None:
    say(f"sbx-rl: {message}")


def _hub_rows(given: Arguments) -> Iterator[Row]:
    need("rl", "datasets")
    import datasets

    try:
        rows = datasets.load_dataset(given.dataset, given.dataset_config, split=given.split, streaming=True)
        for position, values in enumerate(rows, 1):
            yield Row(values, given.dataset, position)
    except Exception as error:  # each back end of the library has its own kinds
        raise RlError(f"cannot read the data set {given.dataset}: {error}") from error


def _prepare(given: Arguments) -> None:
    if bool(given.files) == bool(given.dataset):
        raise RlError("name either files or a --dataset")
    named = {role: getattr(given, f"{role}_column") for role in NAMES}
    shape = Shape({role: column_name(name) if name and given.files else name for role, name in named.items()})
    rows = (row for path in given.files for row in read_rows(path, shape.columns)) if given.files else _hub_rows(given)
    recipe = Recipe(**{key: getattr(given, key) for key in vars(Recipe())})
    counts = prepare(rows, given.out, shape, recipe, _warn)
    print(f"{given.out}: {counts['train']:,} tasks for training and {counts['test']:,} for testing")
    for key, reason in LEFT_OUT.items():
        if key in counts:
            print(f"{counts[key]:,} {reason}")


def _config(given: Arguments) -> configs.Config:
    config = configs.load(given.config, given.set, given.model)
    need("rl", "torch", "transformers", "trl", "datasets", "peft")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    return config


def _task(given: Arguments, config: configs.Config, split: str) -> Task:
    """Fails now for what would break every episode."""
    task = Task(given.task, split)
    with Group(task.rows[0], config.settings(task.prompts, given.socket)) as group:
        group.fork().close()
    return task


def _warm_up(given: Arguments) -> None:
    config = _config(given)
    check_new(given.out)
    from .warm_up import warm_up

    warm_up(config, given.data, given.out)
    print(f"the model is in {given.out}")


def _train(given: Arguments) -> None:
    config = _config(given)
    task = _task(given, config, "train")
    if len(task.rows) < config.prompts:
        raise RlError(f"an update takes {config.prompts} prompts, and {given.task} has {len(task.rows)} for training")
    from .train import train

    train(config, task, RunFolder(given.out), given.socket)


def _evaluate(given: Arguments) -> None:
    config = _config(given)
    task = _task(given, config, "test")
    from .evaluate import evaluate

    write_lines(file_for(given.out), evaluate(config, task, given.limit, given.repeats, given.socket))
    print(compare.table(given.out))


def _compare(given: Arguments) -> None:
    print(compare.table(given.before, given.after))


def _export(given: Arguments) -> None:
    print(f"{given.out}: {export(given.sources, given.out, given.min_reward, given.per_task):,} conversations")


def _verl_data(given: Arguments) -> None:
    where = {"socket": given.socket, "ray": given.ray}
    verl_data.write(given.task, configs.load(given.config, given.set), given.out, where)
    print(f"{given.out} has train.jsonl, test.jsonl and agent.yaml")


def _prepare_flags(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, Recipe()
    add("files", nargs="*", metavar="FILE", help="JSON, JSON Lines or CSV")
    add("--dataset", help="a Hugging Face data set, or a folder that `datasets` can load")
    add("--dataset-config", metavar="NAME", help="its configuration")
    add("--split", default="train", help="its split (%(default)s)")
    for role in NAMES:
        add(f"--{role}-column", metavar="NAME", help=f"where it is not {', '.join(NAMES[role][:3])}")
    for name, kind, text in [
        ("seed", number(int, 0, 2**63), "of every choice that is made"),
        ("test_fraction", number(float, 0, 1), "the share of contexts to hold out"),
        ("distractors", number(int, 0, 1000), "other files, for a context of one file"),
        ("examples", number(int, 0, 100), "earlier questions on the same context, to show with their answers"),
        ("section_size", number(int, 100, 10**9), "the most characters of a context in one file"),
    ]:
        flag = "--" + name.replace("_", "-")
        add(flag, type=kind, default=getattr(usual, name), metavar="N", help=text + " (%(default)s)")
    add("--instruction", metavar="TEXT", help="follows each question, in place of ours")
    add("--skip-bad-rows", action="store_true", help="name them and go on")


def _model_flags(parser: argparse.ArgumentParser, task: bool = True, model: bool = True) -> None:
    add = parser.add_argument
    add("--config", required=True, help="cpu, paper, or a TOML file")
    if model:
        add("--model", help="a name on the hub or a folder, in place of the config's")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="one setting, such as trainer.max_steps=10")
    if task:
        add("task", type=Path, help="a folder from `prepare`")
        add("--socket", help="sbxd's (SBX_SOCKET, or /run/sbx.sock)")


def _parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="sbx-rl", description="Teach a model to explore a sandbox.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[Arguments], None], text: str, out: str = "") -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=text, description=text)
        parser.set_defaults(run=run)
        if out:
            parser.add_argument("--out", type=Path, required=True, help=out)
        return parser

    _prepare_flags(command("prepare", _prepare, "turn contexts, questions and answers into tasks", "a new folder"))

    parser = command("warm-up", _warm_up, "fine-tune on conversations", "a new folder, for the model")
    parser.add_argument("data", type=Path, help="conversations, as `export` writes them")
    _model_flags(parser, task=False)

    _model_flags(command("train", _train, "train with GRPO, or go on with a run", "the run's folder"))

    parser = command("evaluate", _evaluate, "play the held-out tasks, in the sandbox and plain", "a file of episodes")
    _model_flags(parser)
    parser.add_argument("--limit", type=number(int, 1, 10**9), metavar="N", help="only the first N tasks")
    parser.add_argument("--repeats", type=number(int, 1, 1000), default=1, metavar="N", help="episodes a task (1)")

    parser = command("compare", _compare, "show what changed between two evaluations")
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)

    parser = command("export", _export, "write successful episodes as chat-format data", "a JSON Lines file")
    parser.add_argument("sources", type=Path, nargs="+", metavar="SOURCE", help="a run's folder, or a file of episodes")
    parser.add_argument("--min-reward", type=number(float, 0, 1), default=1.0, metavar="R", help="(1)")
    parser.add_argument("--per-task", type=number(int, 1, 10**9), metavar="N", help="at most N for each task")

    parser = command("verl-data", _verl_data, "write what verl needs for a task", "a new folder")
    _model_flags(parser, model=False)
    parser.add_argument("--ray", action="store_true", help="make sandboxes on the Ray nodes that offer them")
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    try:
        given.run(given)
    except (RlError, EvalError, TaskFileError, ScoringError, SbxError, OSError, sqlite3.OperationalError) as error:
        _warn(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
