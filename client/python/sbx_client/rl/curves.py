"""A run's reward, turns and capability use by update, as a table and as a picture."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .._connection import Json
from ..capabilities import KINDS
from ..evaluation.storage import replacing

Point = Mapping[str, float | None]

_PANELS = {"Reward": ["reward"], "Turns": ["turns"], "Share of turns": [*KINDS, "wandering"]}
_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#d55e00")
_WIDTH, _HEIGHT, _LEFT, _TOP, _PANEL = 280, 170, 50, 36, 350


def summarise(records: Sequence[Json]) -> Point:
    """Masked episodes are counted, and are in no mean."""
    scored = [record for record in records if record["reward"] is not None]
    use: Counter[str] = sum((Counter(record.get("use", {})) for record in scored), Counter())
    capped = [record["stop_reason"] != "submitted" for record in scored]
    return {
        "episodes": len(records),
        "masked": len(records) - len(scored),
        **{key: statistics.fmean(each[key] for each in scored) if scored else None for key in ("reward", "turns")},
        "capped": statistics.fmean(capped) if scored else None,
        **{kind: use[kind] / use["turns"] if use["turns"] else None for kind in (*KINDS, "wandering")},
    }


def _panel(title: str, names: Sequence[str], points: Mapping[int, Point]) -> Iterator[str]:
    last = max(points)
    top = math.ceil(max([1, *(point[name] or 0 for point in points.values() for name in names)]))
    yield f'<text y="-16" font-weight="bold">{title}</text>'
    for share in (0, 0.5, 1):
        y = _HEIGHT * (1 - share)
        yield f'<path d="M0 {y}h{_WIDTH}" stroke="#ddd"/>'
        yield f'<text x="-6" y="{y + 4}" text-anchor="end">{top * share:g}</text>'
    for x, label in ((0, 0), (_WIDTH / 2, "update"), (_WIDTH, last)):
        yield f'<text x="{x}" y="{_HEIGHT + 16}" text-anchor="middle">{label}</text>'
    for index, (name, colour) in enumerate(zip(names, _COLOURS, strict=False)):
        values = [(step, value) for step, point in points.items() if (value := point[name]) is not None]
        line = " ".join(f"{_WIDTH * step / last:.1f},{_HEIGHT * (1 - value / top):.1f}" for step, value in values)
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        if len(names) > 1:
            x, y = _WIDTH / 2 * (index % 2), _HEIGHT + 34 + 15 * (index // 2)
            yield f'<text x="{x}" y="{y}" fill="{colour}">■ {name}</text>'


def _picture(points: Mapping[int, Point]) -> Iterator[str]:
    size = f'width="{_PANEL * len(_PANELS)}" height="{_HEIGHT + 96}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    yield f'<rect {size} fill="white"/>'
    for index, (title, names) in enumerate(_PANELS.items()):
        yield f'<g transform="translate({_LEFT + _PANEL * index} {_TOP})">'
        yield from _panel(title, names, points)
        yield "</g>"
    yield "</svg>"


def write(folder: Path, points: Mapping[int, Point]) -> None:
    table = [["update", *summarise([])]]
    for step, point in points.items():
        table.append([str(step), *("" if value is None else f"{value:.4g}" for value in point.values())])
    for name, lines in (("curves.csv", map(",".join, table)), ("curves.svg", _picture(points))):
        with replacing(folder / name) as file:
            file.writelines(line + "\n" for line in lines)
