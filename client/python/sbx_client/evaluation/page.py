"""The report as one HTML page, which has no script and fetches nothing."""

import os
import urllib.parse
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from ..capabilities import KINDS
from .grading import UNSCORED
from .runner import episode_folder
from .storage import Json
from .summary import WAYS, Results, Scores
from .tables import Table, conditions, lone_scores, points, span, tables
from .text import printable

STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --dim: #59636e; --line: #d5dbe1; --paper: #fff; --tint: #f5f7f9;
  --plain: #8c96a1; --sandbox: #1f6feb; --good: #1a7f37; --bad: #c9302c; --warn: #9a6700; --other: #8250df }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --dim: #9ba5b0; --line: #343b44; --paper: #0f1318;
  --tint: #181e25; --sandbox: #4493f8; --good: #3fb950; --bad: #f8685f; --warn: #d29922; --other: #ab7df8 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 68rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { font-size: 1.15rem; margin: 2.2rem 0 .5rem } a { color: var(--sandbox) }
.lead { font-size: 1.2rem; margin: .4rem 0 } .dim, figcaption { color: var(--dim); font-size: .9rem }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--line); text-align: right; vertical-align: top }
th { color: var(--dim); font-weight: 600; font-size: .85rem } th, td:not(.text) { white-space: nowrap }
.label, .text { text-align: left } .text { font-size: .85rem; min-width: 8rem }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 1rem 2rem }
figure { margin: 1rem 0 } svg { width: 100%; font-size: 13px } svg text { fill: var(--ink) }
svg .tick { fill: var(--dim) }
.key { display: inline-block; width: .7rem; height: .7rem; margin: 0 .3rem 0 .8rem }
.notes { background: var(--tint); border-left: 3px solid var(--warn); padding: .6rem 1rem .6rem 2rem }
summary { cursor: pointer; padding: .3rem 0 }
.good { color: var(--good) } .bad { color: var(--bad) } .warn { color: var(--warn) }
"""
WIDTH, LEFT, RIGHT, BAR, GAP = 520, 135, 470, 14, 14
LABEL_CHARACTERS = 18


def _text(text: object) -> str:
    return escape(printable(str(text)))


def _label(name: str, y: float) -> str:
    short = name if len(name) <= LABEL_CHARACTERS else name[: LABEL_CHARACTERS - 1] + "…"
    return f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{_text(short)}</text>'


def _figure(caption: str, shapes: list[str], height: int, ticks: Iterable[tuple[float, str]], keys: str = "") -> str:
    grid = "".join(
        f'<path d="M{x:.1f} 0V{height}" stroke="var(--{"dim" if text == "0" else "line"})"/>'
        f'<text class="tick" x="{x:.1f}" y="{height + 15}" text-anchor="middle">{text}</text>'
        for x, text in ticks
    )
    picture = (
        f'<svg viewBox="0 0 {WIDTH} {height + 20}" role="img" aria-label="{caption}">{grid}{"".join(shapes)}</svg>'
    )
    return f"<figure><figcaption>{caption}{keys}</figcaption>{picture}</figure>"


def _bars(caption: str, series: dict[str, str], rows: dict[str, Sequence[float | None]]) -> str:
    """`series` are names and colours, and each row has a share for each."""
    shapes, y = [], GAP // 2
    for name, values in rows.items():
        shapes.append(_label(name, y + BAR * len(values) / 2))
        for colour, value in zip(series.values(), values, strict=True):
            width = (RIGHT - LEFT) * (value or 0)
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="{BAR - 2}" fill="var(--{colour})"/>')
            words = "no score" if value is None else points(value)
            shapes.append(f'<text x="{LEFT + width + 5:.1f}" y="{y + 10}" font-size="11">{words}</text>')
            y += BAR
        y += GAP
    keys = "".join(
        f'<span class="key" style="background: var(--{colour})"></span>{name}' for name, colour in series.items()
    )
    return _figure(caption, shapes, y, ((LEFT + (RIGHT - LEFT) * n / 100, str(n)) for n in range(0, 101, 25)), keys)


def _lift_chart(lifts: dict[str, Json | None]) -> str:
    ends = [abs(end) for lift in lifts.values() if lift for end in lift["interval"] or [lift["difference"]]]
    if not ends:
        return ""
    reach = next(limit for limit in (0.1, 0.2, 0.5, 1) if limit >= max(ends))

    def x(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (value + reach) / (2 * reach), 1)

    shapes, step = [], 2 * BAR + GAP
    for position, (name, lift) in enumerate(lifts.items()):
        y = step * position + step // 2
        shapes.append(_label(name, y))
        if not lift:
            shapes.append(f'<text class="tick" x="{x(0) + 6}" y="{y + 4}" font-size="11">no pairs</text>')
            continue
        low, high = lift["interval"] or [lift["difference"]] * 2
        colour = "dim" if low == high or low <= 0 <= high else "good" if low > 0 else "bad"
        shapes.append(f'<path d="M{x(low)} {y}H{x(high)}" stroke="var(--{colour})" stroke-width="3"/>')
        shapes.append(f'<circle cx="{x(lift["difference"])}" cy="{y}" r="5" fill="var(--{colour})"/>')
        shapes.append(
            f'<text x="{WIDTH}" y="{y + 4}" text-anchor="end" font-size="11">{points(lift["difference"], "+")}</text>'
        )
    ticks = ((x(reach * n / 2), f"{50 * reach * n:+g}" if n else "0") for n in range(-2, 3))
    return _figure("Lift, with its 95% interval", shapes, step * len(lifts), ticks)


def _score_charts(report: Json) -> str:
    scores: dict[str, Sequence[float | None]] = {
        name: (task["lift"]["before"], task["lift"]["after"]) if task["lift"] else lone_scores(task)
        for name, task in report["tasks"].items()
    }
    lifts = {name: task["lift"] for name, task in report["tasks"].items()}
    return _bars("Score", {"plain": "plain", "sandbox": "sandbox"}, scores) + _lift_chart(lifts)


def _use_charts(report: Json) -> str:
    arms = {
        name: arm
        for name, task in report["tasks"].items()
        for arm in [each for each in task["arms"].values() if "capability_use" in each and each["turns"]][:1]
    }
    kinds = dict(zip((*KINDS, "wandering"), ("other", "sandbox", "good", "warn"), strict=True))
    use = {name: [*arm["capability_use"].values(), arm["wandering"]] for name, arm in arms.items()}
    shares = {name: [arm["environment_token_share"], arm["environment_time_share"]] for name, arm in arms.items()}
    return _bars("Per cent of turns", kinds, {**use}) + _bars(
        "The environment’s share, per cent", {"tokens": "sandbox", "time": "plain"}, {**shares}
    )


def _grid(rows: Iterable[str]) -> str:
    return '<div class="scroll"><table>' + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table></div>"


def _table(table: Table) -> str:
    def cells(tag: str, row: list[str]) -> str:
        kinds = [' class="label"'] * table.labels + [""] * (len(row) - table.labels)
        return "".join(f"<{tag}{kind}>{_text(cell)}</{tag}>" for kind, cell in zip(kinds, row, strict=True))

    return f"<h2>{table.title}</h2>" + _grid(
        [cells("th", table.rows[0]), *(cells("td", row) for row in table.rows[1:])]
    )


def _episode(scores: Scores, record: Json | None, here: Path) -> str:
    if not record:
        return "<td></td><td></td>"
    score = record["score"]
    marks = {None: ("unscored", "warn"), 0: ("wrong", "bad"), 1: ("right", "good")}
    words, kind = marks.get(score) or (f"{score:.2f}", "")
    text = f"{UNSCORED[record['status']]}: {record['reason']}" if score is None else record["answer"]
    mark = f'<span class="{kind}">{words}</span>'
    page = episode_folder(scores.folder, record["id"]) / "report.html"
    if "stop_reason" in record and page.exists():
        address = urllib.parse.quote(os.fsencode(os.path.relpath(page, here)))
        mark += f', <a href="./{address}">{record["turns"]} turn{"s" * (record["turns"] != 1)}</a>'
    return f'<td>{mark}</td><td class="text">{_text(text)}</td>'


def _episodes(name: str, ways: dict[str, Scores], here: Path) -> str:
    records = {way: {record["id"]: record for record in scores.records} for way, scores in ways.items()}
    truths = {key: record["ground_truth"] for each in records.values() for key, record in each.items()}
    header = '<th class="label">Problem</th><th class="label">Right answer</th>'
    header += "".join(f'<th>{WAYS[way].capitalize()}</th><th class="label">Its answer</th>' for way in ways)
    rows = [
        f'<td class="text">{_text(key)}</td><td class="text">{_text(truth)}</td>'
        + "".join(_episode(scores, records[way].get(key), here) for way, scores in ways.items())
        for key, truth in truths.items()
    ]
    return f"<details><summary>{_text(name)}: {len(rows)} problems</summary>{_grid([header, *rows])}</details>"


def _lead(report: Json) -> str:
    lift = report["overall"] or next((task["lift"] for task in report["tasks"].values() if task["lift"]), None)
    if not lift:
        return "No question was scored both with a sandbox and without, so there is no lift."
    doubt = f" (95% interval {span(lift['interval'])})" if lift["interval"] else ""
    return (
        f"The sandbox changes the score by <b>{points(lift['difference'], '+')}</b> points{doubt}, from "
        f"{points(lift['before'])} to {points(lift['after'])}, on the {lift['questions']} questions scored both ways."
    )


def render(report: Json, results: Results, here: Path) -> str:
    """`here` is the folder that the page will be in."""
    model = _text(report["settings"]["llm_name"])
    parts = [f'<h1>{model}</h1><p class="lead">{_lead(report)}</p>']
    parts += [f'<div class="dim">{_text(line)}</div>' for line in conditions(report)]
    charts = {"lifts": _score_charts, "behaviour": _use_charts}
    for name, table in tables(report).items():
        parts.append(_table(table))
        if name in charts:
            parts.append(f'<div class="charts">{charts[name](report)}</div>')
        if name == "lifts" and report["notes"]:
            parts.append(f'<ul class="notes">{"".join(f"<li>{_text(note)}</li>" for note in report["notes"])}</ul>')
    parts += ["<h2>Trajectories</h2>", *(_episodes(name, ways, here) for name, ways in results.tasks.items())]
    settings = _grid(
        f'<td class="label">{_text(name)}</td><td class="text">{_text(value)}</td>'
        for name, value in report["settings"].items()
    )
    parts.append(f"<h2>Settings</h2><details><summary>As recorded in run.json</summary>{settings}</details>")
    return (
        '<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8">\n'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{model}: sbx-eval</title><style>{STYLE}</style>\n" + "\n".join(parts) + "\n</html>\n"
    )
