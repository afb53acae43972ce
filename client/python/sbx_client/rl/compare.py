"""Held-out reward and turns with their intervals, of one evaluation or from one to another."""

import statistics
from pathlib import Path

from .._connection import Json
from ..evaluation import intervals, text
from .errors import RlError
from .export import read_episodes

_MEASURES = [("sandbox", "reward"), ("sandbox", "turns"), ("plain", "reward")]


def _figure(mean: float, interval: list[float] | None, sign: str = "") -> str:
    bounds = f" ({interval[0]:{sign}.2f} to {interval[1]:{sign}.2f})" if interval else ""
    return f"{mean:{sign}.2f}{bounds}"


def _mean(by_task: dict[str, float]) -> str:
    values = list(by_task.values())
    return _figure(statistics.fmean(values), intervals.interval([values])) if values else "-"


def _brief(record: Json) -> Json:
    kept = {key: record[key] for key in ("mode", "reward", "turns")}
    return kept | {"question": record["id"], "score": record["reward"]}


def table(*paths: Path) -> str:
    """Two evaluations are compared on the tasks that both have scored."""
    runs = [[_brief(record) for record in read_episodes(path)] for path in paths]
    rows = [["", "Tasks", *(["Before", "After", "Change"] if paths[1:] else ["Mean"])]]
    for mode, measure in _MEASURES:
        means = [intervals.by_question((each for each in run if each["mode"] == mode), measure) for run in runs]
        shared = set(means[0]).intersection(*means)
        means = [{task: each[task] for task in shared} for each in means]
        rows.append([f"{measure.capitalize()}, {mode}", str(len(shared)), *map(_mean, means)])
        if paths[1:]:
            change = intervals.paired([(means[0], means[1])])
            rows[-1].append(_figure(change["difference"], change["interval"], "+") if change else "-")
    if paths[1:] and all(row[1] == "0" for row in rows[1:]):
        raise RlError(f"{paths[0]} and {paths[1]} have no scored task in common")
    masked = sum(record["reward"] is None for run in runs for record in run)
    return f"{text.table(rows)}\nIn brackets, 95% bootstrap intervals over tasks. {masked} episodes were masked."
