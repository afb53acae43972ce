"""The report's tables, as cells of text for the terminal and the page alike."""

from dataclasses import dataclass

from ..capabilities import KINDS
from .arms import PLAIN
from .storage import Json
from .summary import WAYS
from .text import printable, table

NOTHING = "-"


@dataclass
class Table:
    title: str
    rows: list[list[str]]  # the first is the header
    labels: int = 1


def shown(value: float | None, form: str) -> str:
    return NOTHING if value is None else format(value, form)


def points(value: float | None, sign: str = "") -> str:
    return shown(value if value is None else 100 * value + 0.0, f"{sign}.1f")


def span(interval: list[float] | None) -> str:
    return f"{points(interval[0], '+')} to {points(interval[1], '+')}" if interval else NOTHING


def contrast_cells(contrast: Json) -> list[str]:
    scores = [points(contrast["before"]), points(contrast["after"]), points(contrast["difference"], "+")]
    return [str(contrast["questions"]), *scores, span(contrast["interval"])]


def _token_cell(contrast: Json) -> str:
    return f"{contrast['token_ratio']:.2f}x" if contrast.get("token_ratio") else NOTHING


def lone_scores(task: Json) -> tuple[float | None, float | None]:
    """Plain and in the sandbox, for a task with no question scored in both."""
    others = [arm["score"] for way, arm in task["arms"].items() if way != PLAIN]
    return task["arms"].get(PLAIN, {}).get("score"), others[0] if others else None


def _lifts(report: Json) -> Table:
    rows = [["Task", "Pairs", "Plain", "Sandbox", "Lift", "95% interval", "Tokens", "Unscored"]]
    for name, task in report["tasks"].items():
        unscored = str(sum(sum(arm["unscored"].values()) for arm in task["arms"].values()))
        if task["lift"]:
            rows.append([name, *contrast_cells(task["lift"]), _token_cell(task["lift"]), unscored])
        else:
            rows.append([name, "0", *map(points, lone_scores(task)), NOTHING, NOTHING, NOTHING, unscored])
    if overall := report["overall"]:
        rows.append([f"Mean of {len(overall['tasks'])} tasks", *contrast_cells(overall), "", ""])
    return Table("Scores, out of 100", rows)


def _placement(report: Json) -> Table:
    rows = [["Task", "Pairs", "In prompt", "In files", "Gain", "95% interval", "Tokens"]]
    for name, task in report["tasks"].items():
        if contrast := task["files_over_prompt"]:
            rows.append([name, *contrast_cells(contrast), _token_cell(contrast)])
    return Table("Documents in files against documents in the prompt, both with a sandbox", rows)


def _arms(report: Json) -> list[tuple[str, str, Json]]:
    return [(name, WAYS[way], arm) for name, task in report["tasks"].items() for way, arm in task["arms"].items()]


def _effort(report: Json) -> Table:
    rows = [["Task", "Mode", "Scored", "Turns", "Tokens", "Billed", "Env. tokens", "Env. time", "Queries/min", "Cost"]]
    for name, way, arm in _arms(report):
        amounts = [shown(arm["turns"], ".1f"), shown(arm["tokens"], ",.0f"), shown(arm["billed_tokens"], ",.0f")]
        shares = [shown(arm.get(f"environment_{what}_share"), ".1%") for what in ("token", "time")]
        rates = [shown(arm["queries_per_minute"], ",.1f"), shown(arm["cost"], ",.4f")]
        rows.append([name, way, f"{arm['scored']}/{arm['episodes']}", *amounts, *shares, *rates])
    priced = any(arm["cost"] is not None for _, _, arm in _arms(report))
    return Table("Effort, for a mean episode", rows if priced else [row[:-1] for row in rows], labels=2)


def _behaviour(report: Json) -> Table:
    rows = [
        ["Task", "Mode", "External", "Files", "Computation", "Wandering", "Out of budget", "Tool errors", "Refusals"]
    ]
    for name, way, arm in _arms(report):
        if "capability_use" in arm:
            shares = [*(arm["capability_use"][kind] for kind in KINDS), arm["wandering"], arm["out_of_budget"]]
            faults = [f"{arm['tool_errors']}/{arm['tool_calls']}", str(arm["refusals"])]
            rows.append([name, way, *(shown(share, ".0%") for share in shares), *faults])
    return Table("Use of the sandbox", rows, labels=2)


def tables(report: Json) -> dict[str, Table]:
    made = {"lifts": _lifts, "placement": _placement, "effort": _effort, "behaviour": _behaviour}
    return {name: each for name, make in made.items() if len((each := make(report)).rows) > 1}


def conditions(report: Json) -> list[str]:
    return [
        f"Image {each['image']} ({each['image_digest']}), profile {each['profile']}" for each in report["sandboxes"]
    ]


def for_terminal(heading: list[str], parts: list[Table], notes: list[str]) -> str:
    def lines(texts: list[str]) -> str:
        return "\n".join(printable(text).replace("\n", "\\n") for text in texts)

    blocks = [lines(heading), *(f"{each.title}\n{table(each.rows, each.labels)}" for each in parts), lines(notes)]
    return "\n\n".join(filter(None, blocks))
