"""A run: its folder, its arms, and the order of the work. run.json remembers its settings and where its arms are."""

import datetime
import itertools
import re
from pathlib import Path

from ..client import Client
from . import grading, tasks
from .arms import FOLDER_SUFFIXES, PLAIN, Arm, ways
from .problems import check_outside_input
from .runner import Runner
from .settings import to_save
from .storage import EvalError, Json, file_name, read_json, write_json
from .text import say

RUN = "run.json"


def remembered(folder: Path) -> Json:
    run = read_json(folder / RUN)
    if not {"settings", "arms"} <= set(run):
        raise EvalError(f"{folder} holds no run of sbx-eval: it has no {RUN}")
    return run


def plan(settings: Json, begun: list[Json]) -> list[Arm]:
    """Loads and checks every task. An arm that was `begun` stays. Folders are relative until place() is called."""
    earlier = [(arm["task"], arm["way"]) for arm in begun]
    loaded = [tasks.load(source, settings) for source in settings["task"]]
    names = [task.name for task in loaded]
    if twice := [name for name in names if names.count(name) > 1]:
        raise EvalError(f"two tasks are named {twice[0]!r}; rename one of them")
    return [
        Arm(task, way, Path(f"{file_name(task.name)}_{FOLDER_SUFFIXES[way]}"), settings)
        for task in loaded
        for way in FOLDER_SUFFIXES
        if way in ways(task, settings) or (task.name, way) in earlier
    ]


def check_daemon(arms: list[Arm], settings: Json) -> None:
    """Finds now what would otherwise fail only after the plain episodes have been paid for."""
    problems = [each for arm in arms if arm.way != PLAIN or arm.job.tests for each in arm.task.problems]
    if not problems:
        return
    with Client(settings.get("socket")) as client:
        known = {
            "image": [image.name for image in client.images()],
            "profile": [profile.name for profile in client.profiles() if profile.permitted],
        }
    for problem, (column, names) in itertools.product(problems, known.items()):
        if (name := problem.values.get(column, settings[column])) not in names:
            message = f"the daemon has no {column} {name!r} for you; it has {', '.join(names) or 'none'}"
            raise problem.row.error(message) if column in problem.values else EvalError(f"--{column}: {message}")


def check_output(arms: list[Arm], folder: Path) -> None:
    for arm in arms:
        for problem in arm.task.problems:
            check_outside_input(problem, folder, "the output folder, whose logs give the right answers")


def new_folder(parent: Path, arms: list[Arm], settings: Json) -> Path:
    names = list(dict.fromkeys(arm.task.name for arm in arms))
    parts = [f"{datetime.datetime.now():%Y%m%d_%H%M%S}", "+".join(names)[:80], settings["llm_name"][:80]]
    parts += [FOLDER_SUFFIXES[arms[0].way]] if len(arms) == 1 else []
    name = re.sub(r"[^A-Za-z0-9.+-]", "_", "_".join(parts))
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / (name if number == 1 else f"{name}_{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def place(arms: list[Arm], folder: Path, settings: Json) -> None:
    """A run of one arm is that arm's folder too, as llm-in-sandbox has it. An arm keeps the folder it first had."""
    places = {(each["task"], each["way"]): each["folder"] for each in read_json(folder / RUN).get("arms", [])}
    alone = len(arms) == 1 and not places
    for arm in arms:
        arm.folder = folder / places.setdefault((arm.task.name, arm.way), "." if alone else str(arm.folder))
    listed = [{"task": task, "way": way, "folder": name} for (task, way), name in places.items()]
    write_json(folder / RUN, {"settings": to_save(settings), "arms": listed})


def warn(arms: list[Arm]) -> None:
    for arm in {arm.task.name: arm for arm in arms}.values():
        if reason := grading.missing_checker(arm):
            say(f"Warning: {arm.task.name} will run, but stay unscored until 'sbx-eval score': {reason}")
    for arm in arms:
        if arm.documents_withheld():
            say(f"Warning: the create_prompt of {arm.task.name} leaves out input files, which will inflate the lift.")


def carry_out(arms: list[Arm], runner: Runner) -> None:
    """Whatever stops it, what has been done is scored."""
    pending = list(arms)
    try:
        while pending:
            say(f"\n{pending[0].task.name}, {pending[0].way}:")
            pending[0].run(runner)
            grading.grade(pending[0])
            del pending[0]
    finally:
        for arm in pending:
            grading.grade(arm, ask_others=False)
