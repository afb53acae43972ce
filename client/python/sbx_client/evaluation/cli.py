"""The commands of sbx-eval."""

import argparse
import functools
import io
import json
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SbxError
from ..scoring import ScoringError
from ..task_files import TaskFileError
from . import compare, grading, page, runs, summary, tables, tasks
from .arms import Arm
from .runner import Runner, find_agent, run_here
from .settings import add_flags, number, resolve
from .storage import EvalError, Json, locked, replacing, write_json
from .text import say

if TYPE_CHECKING:
    from .cluster import Cluster

EXIT_INCOMPLETE = 1
EXIT_USAGE = 2
EXIT_WORSE = 3
EXIT_INTERRUPTED = 130


def _report(folders: Sequence[Path], out: Path | None, as_json: bool) -> int:
    results = summary.load(folders)
    report = summary.summarize(results)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        heading = [report["settings"]["llm_name"], *tables.conditions(report)]
        print(tables.for_terminal(heading, list(tables.tables(report).values()), report["notes"]), flush=True)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        write_json(out / "report.json", report)
        with replacing(out / "report.html") as file:
            file.write(page.render(report, results, out))
        say(f"\nThe report is {out / 'report.html'}")
    return 0 if report["complete"] else EXIT_INCOMPLETE


def _require(settings: Json, name: str, what: str) -> None:
    if not settings.get(name):
        raise EvalError(f"name {what} with --{name}")


def _cluster(arms: list[Arm], settings: Json) -> "Cluster | None":
    """With --ray, hidden tests are run where the arms' snapshots are."""
    if settings.get("ray", "off") == "off":
        return None
    try:
        from .cluster import Cluster
    except ImportError as error:
        raise EvalError(f"--ray: {error}; or give --ray off") from None
    cluster = Cluster(settings)
    for arm in arms:
        arm.tester = cluster.run_tests
    return cluster


def _choose_runner(arguments: argparse.Namespace, arms: list[Arm], settings: Json) -> Runner:
    if cluster := _cluster(arms, settings):
        from .cluster import run_on

        cluster.check(arms)
        return functools.partial(run_on, cluster)
    find_agent()
    runs.check_daemon(arms, settings)
    return run_here


def _run(arguments: argparse.Namespace) -> int:
    folder: Path | None = arguments.resume or arguments.run_dir
    begun = arguments.resume or (folder and folder.is_dir() and any(folder.iterdir()))
    run = runs.remembered(folder) if folder and begun else {"settings": {}, "arms": []}
    settings = resolve(arguments, run["settings"])
    _require(settings, "task", "a task, such as suite,")
    _require(settings, "llm_name", "a model")
    arms = runs.plan(settings, run["arms"])
    runs.check_output(arms, folder or arguments.output_dir)
    runner = _choose_runner(arguments, arms, settings)
    runs.warn(arms)

    folder = folder or runs.new_folder(arguments.output_dir, arms, settings)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        runs.place(arms, folder, settings)
        stopped = 0
        try:
            runs.carry_out(arms, runner)
        except KeyboardInterrupt:
            stopped = EXIT_INTERRUPTED
        except EvalError as error:
            say(f"sbx-eval: {error}")
            stopped = EXIT_INCOMPLETE
        say("")
        status = _report([folder], folder, arguments.json)
    if stopped or status:
        say(f"Not all is scored. To go on: sbx-eval run --resume {shlex.quote(str(folder))}")
    return stopped or status


def _score(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.run
    run = runs.remembered(folder)
    settings = resolve(arguments, run["settings"])
    arms = runs.plan(settings, run["arms"])
    if any(arm.job.tests for arm in arms):
        _cluster(arms, settings)
    with locked(folder):
        runs.place(arms, folder, settings)
        for arm in arms:
            grading.grade(arm)
        return _report([folder], folder, arguments.json)


def _show_report(arguments: argparse.Namespace) -> int:
    return _report(arguments.runs, arguments.out, arguments.json)


def _compare(arguments: argparse.Namespace) -> int:
    changes = compare.compare(summary.load([arguments.before]), summary.load([arguments.after]))
    changes["failures"] = compare.failures(changes, arguments.max_drop, arguments.significant)
    print(json.dumps(changes, indent=2) if arguments.json else compare.render(changes))
    return EXIT_WORSE if changes["failures"] else 0


def _show(arguments: argparse.Namespace) -> int:
    settings = resolve(arguments, {})
    _require(settings, "task", "a task, such as suite,")
    for source in settings["task"]:
        for problem in tasks.load(source, settings).problems:
            print(json.dumps(problem.values | {"id": problem.id}, sort_keys=True, default=str))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sbx-eval", description="Scores a model with a sandbox and without.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: object, about: str, *groups: str) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        each.set_defaults(function=function)
        if name != "show":
            each.add_argument("--json", action="store_true", help="print JSON in place of tables")
        add_flags(each, groups)
        return each

    run = command("run", _run, "run tasks, score them and report", "tasks", "episodes", "machine", "scoring")
    place = run.add_mutually_exclusive_group()
    place.add_argument(
        "--output_dir", type=Path, default=Path("output"), metavar="DIR", help="gets a new folder (output)"
    )
    place.add_argument("--run_dir", type=Path, metavar="DIR", help="the run's own folder; a run that is there goes on")
    place.add_argument("--resume", type=Path, metavar="DIR", help="go on with this run, with the flags that it had")

    score = command("score", _score, "score a run again, without running it again", "machine", "scoring")
    score.add_argument("run", type=Path)

    report = command("report", _show_report, "show the report of a run, or of several runs of one model together")
    report.add_argument("runs", type=Path, nargs="+")
    report.add_argument("--out", type=Path, metavar="DIR", help="also write report.json and report.html there")

    versus = command("compare", _compare, "show what changed between two runs")
    versus.add_argument("before", type=Path)
    versus.add_argument("after", type=Path)
    versus.add_argument("--max_drop", type=number(float, 0, 100), metavar="POINTS", help="fail if a score fell by more")
    versus.add_argument("--significant", action="store_true", help="fail only if the fall's whole interval is below 0")

    command("show", _show, "check a task, and print its problems as JSON Lines", "tasks")
    return parser


def _spelled(word: str) -> str:
    """llm-in-sandbox takes dashes for underscores."""
    name, equals, value = word.partition("=")
    if not name.startswith("--"):
        return word
    name = name[2:].replace("-", "_")
    return f"--{'image' if name == 'docker_image' else name}{equals}{value}"


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, strays = parser.parse_known_args([_spelled(word) for word in (sys.argv[1:] if argv is None else argv)])
    if strays:
        flags = [word.partition("=")[0] for word in strays if word.startswith("--")]
        # A stray word is never quoted, since it may be a key.
        parser.error(
            f"unknown flag {flags[0]}"
            if flags
            else "a word belongs to no flag; put plain quotes around a value with spaces"
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(arguments.function(arguments))
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        sys.stdout = None
        return EXIT_INCOMPLETE
    except (EvalError, TaskFileError, ScoringError, SbxError, OSError) as error:
        say(f"sbx-eval: {error}")
        return EXIT_USAGE
