"""Finds what --task names: one of the paper's tasks, one of the bundled suite, a task file or a task folder."""

import contextlib
import functools
import glob
import itertools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..scoring import MissingChecker, ScoringError, require
from ..task_files import Row, column_name, open_text, read_rows
from .problems import COLUMNS, SANDBOX_COLUMNS, TEST_COLUMNS, Problem, check_rows, repeated
from .scorers import SCORERS, Scorer, reward_scorer
from .storage import EvalError, Json, digest
from .suite import SUITE

PAPER_DATASET = "daixuancheng/llm-in-sandbox-bench"
PAPER = {
    "math": "math",
    "physics": "judge",
    "chem": "letter",
    "biomed": "letter",
    "long_context": "judge",
    "instruct_follow": "ifbench",
}
GROUPS = {"paper": list(PAPER), "suite": list(SUITE)}
PROMPT_KEYS = ("system_prompt", "instance_prompt", "working_dir", "input_dir", "output_dir")
LAYOUT = {"working_dir": "/testbed", "input_dir": "/testbed/documents", "output_dir": "/testbed/output"}


@dataclass
class Task:
    name: str
    problems: list[Problem]
    scorer: Scorer
    prompts: dict[str, str] = field(default_factory=dict)
    create_prompt: Callable[[Json], object] | None = None


def expand(names: str) -> list[str]:
    """Groups become their tasks, and paths absolute. A built-in name wins over a file; ./math means the file."""
    found: list[str] = []
    for name in [names] if Path(names).exists() else filter(None, map(str.strip, names.split(","))):
        if name in GROUPS or name in PAPER or name in SUITE:
            found += GROUPS.get(name, [name])
        elif Path(name).expanduser().exists():
            found.append(str(Path(name).expanduser().absolute()))
        else:
            raise EvalError(
                f"the task {name!r} is no file or folder, nor one of {', '.join([*GROUPS, *PAPER, *SUITE])}"
            )
    return list(dict.fromkeys(found))


def read_yaml(path: Path) -> Json:
    yaml = require("yaml", "PyYAML")
    try:
        with open_text(path) as file:
            config = yaml.safe_load(file) or {}
    except (yaml.YAMLError, UnicodeError) as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise EvalError(f"{path}{line}: this is not valid YAML: {getattr(error, 'problem', error)}") from None
    if not isinstance(config, dict):
        raise EvalError(f"{path}: expected lines of 'key: value'")
    return {key: value for key, value in config.items() if value is not None}


def _prompts(config: Json, path: Path) -> dict[str, str]:
    prompts = {key: config[key] for key in PROMPT_KEYS if key in config}
    for key, value in prompts.items():
        if not isinstance(value, str):
            raise EvalError(f"{path}: {key} must be text; write it as '{key}: |' and indented lines")
        if key in LAYOUT and not value.startswith("/"):
            raise EvalError(f"{path}: {key} must be an absolute path inside the sandbox, in plain quotes or none")
    return prompts


def _function(path: Path, name: str) -> Callable[..., Any] | None:
    """Runs the user's file. It may import those beside it."""
    module = types.ModuleType(f"task_{digest(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        with open_text(path) as file:
            exec(compile(file.read(), path, "exec", dont_inherit=True), module.__dict__)
    except ImportError as error:
        raise MissingChecker(f"{path} needs a package: {error}") from error
    except Exception as error:
        raise EvalError(f"{path} cannot be loaded: {type(error).__name__}: {error}") from error
    return getattr(module, name, None)


def _reward(path: Path) -> Scorer:
    @functools.cache
    def load() -> Callable[..., Any]:
        if function := _function(path, "compute_score"):
            return function
        raise EvalError(f"{path} must define compute_score(agent_answer, ground_truth, **row)")

    with contextlib.suppress(MissingChecker):  # each answer will be counted apart for it
        load()
    return reward_scorer(load)


def _hub_rows(dataset: str, config: str | None, split: str, data_files: object = None) -> Iterator[Row]:
    library = require("datasets", "datasets")
    try:
        rows = library.load_dataset(dataset, config, split=split, data_files=data_files)
    except Exception as error:
        raise EvalError(f"cannot load the split {split} of {dataset} ({config or 'its default'}): {error}") from error
    return (Row(dict(values), f"{dataset}[{config or split}]", number) for number, values in enumerate(rows, 1))


def _data_files(folder: Path, config: Json, split: str | None) -> list[Path]:
    names = config.get("data_files")
    if isinstance(names, dict):
        split = split or config.get("split", "test")
        if split not in names:
            raise EvalError(
                f"{folder}/config.yaml: data_files has no split {split!r}, only {', '.join(map(str, names))}"
            )
        names = names[split]
    if not names:
        raise EvalError(f"{folder}/config.yaml: name the task's rows with data_files, or a data set with dataset")
    paths = []
    for name in map(str, names if isinstance(names, list) else [names]):
        # llm-in-sandbox starts from the folder that holds all tasks, so its names begin with the task's.
        places = [(folder, name), (folder.parent, name), (folder, name.partition("/")[2])]
        found = next(filter(None, (_matches(base, pattern) for base, pattern in places)), None)
        if not found:
            raise EvalError(f"{folder}/config.yaml: data_files: there is no file {folder / name}")
        paths += found
    return paths


def _matches(base: Path, pattern: str) -> list[Path]:
    names = [pattern] if (base / pattern).is_file() else sorted(glob.glob(pattern, root_dir=base))
    return [base / name for name in names]


def _folder_rows(folder: Path, config: Json, split: str | None) -> Iterable[Row]:
    dataset = str(config.get("dataset", "json"))
    kind = column_name(dataset)
    if kind in ("json", "jsonl", "csv"):
        return itertools.chain.from_iterable(read_rows(path, COLUMNS) for path in _data_files(folder, config, split))
    if kind in ("parquet", "arrow"):
        return _hub_rows(kind, None, "train", list(map(str, _data_files(folder, config, split))))
    place = str(folder / dataset) if (folder / dataset).is_dir() else dataset
    return _hub_rows(place, config.get("config"), split or config.get("split", "test"), config.get("data_files"))


def _named_scorer(name: object, problems: list[Problem]) -> Scorer:
    name = name or ("command" if any("test_command" in problem.values for problem in problems) else "auto")
    if str(name) not in SCORERS:
        raise EvalError(f"there is no scorer {name!r}; choose from {', '.join(SCORERS)}")
    return SCORERS[str(name)]


def _load_folder(folder: Path, settings: Json) -> Task:
    path = folder / "config.yaml"
    if not path.exists():
        raise EvalError(f"{folder} is no task folder: it has no config.yaml")
    config = read_yaml(path)
    defaults = {key: config[key] for key in (*SANDBOX_COLUMNS, *TEST_COLUMNS) if key in config}
    problems = check_rows(_folder_rows(folder, config, settings.get("split")), defaults, folder)

    # Beside a judge.py, llm-in-sandbox's reward.py is a placeholder that gives every answer 0.
    name = settings.get("scorer") or config.get("scorer") or ((folder / "judge.py").exists() and "judge")
    own_reward = not name and (folder / "reward.py").exists()
    task = Task(folder.name, problems, _reward(folder / "reward.py") if own_reward else _named_scorer(name, problems))
    if "prompt_config" in config:
        other = folder / str(config["prompt_config"])
        task.prompts = _prompts(read_yaml(other), other)
    task.prompts |= _prompts(config, path)
    if (folder / "vanilla_llm_prompt.py").exists():
        task.create_prompt = _function(folder / "vanilla_llm_prompt.py", "create_prompt")
    return task


def _load(source: str, settings: Json) -> Task:
    if source in SUITE:
        generate, scorer = SUITE[source]
        values = generate(settings["seed"], settings["problems"])
        rows: Iterable[Row] = (Row(each, f"<{source}>", number) for number, each in enumerate(values, 1))
        return Task(source, check_rows(rows, {}, Path()), scorer)
    if source in PAPER:
        rows = _hub_rows(settings.get("dataset") or PAPER_DATASET, source, settings.get("split") or "test")
        return Task(source, check_rows(rows, {}, Path()), SCORERS[settings.get("scorer") or PAPER[source]])
    path = Path(source)
    if path.is_dir():
        return _load_folder(path.resolve(), settings)
    problems = check_rows(read_rows(path, COLUMNS), {}, path.parent)
    return Task(path.stem, problems, _named_scorer(settings.get("scorer"), problems))


def load(source: str, settings: Json) -> Task:
    """`source` is one of what expand() gave. Every row is checked, and then the chosen ones are kept."""
    task = _load(source, settings)
    for problem in task.problems:
        try:
            task.scorer.check_row(problem)
        except ScoringError as error:
            raise problem.row.error(str(error)) from None
    chosen = task.problems[settings.get("start_id") : settings.get("end_id")]
    if not chosen:
        among = f" from --start_id to --end_id, among its {len(task.problems)}" if task.problems else ""
        raise EvalError(f"{source} has no problems{among}")
    task.problems = repeated(chosen, settings["repeats"])
    task.prompts = LAYOUT | task.prompts
    if path := settings.get("prompt_config"):
        task.prompts |= _prompts(read_yaml(Path(path)), Path(path))
    return task
