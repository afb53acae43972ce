"""Draws docs/performance.svg: tools/bench --all | python3 tools/benchmark/chart.py > docs/performance.svg"""

import math
import re
import sys

ROW = re.compile(r"create to first echo, (.+?) +ms +([\d.]+) +([\d.]+) +(\S+) +([\d.]+) +([\d.]+) ")
WIDTH, LEFT, TOP, STEP, DECADE = 720, 150, 44, 28, 165
SHORTEST_MS = 0.3


def read_starts(report: str) -> dict[str, tuple[float, float]]:
    """Each way to start a sandbox, with the p50 and p99 of its first row."""
    starts: dict[str, tuple[float, float]] = {}
    for ours, p50, p99, peer, peer_p50, peer_p99 in ROW.findall(report):
        starts.setdefault(f"sbx, {ours}", (float(p50), float(p99)))
        starts.setdefault(peer, (float(peer_p50), float(peer_p99)))
    return dict(sorted(starts.items(), key=lambda start: start[1]))


def place(milliseconds: float) -> int:
    return LEFT + round(DECADE * math.log10(milliseconds / SHORTEST_MS))


def draw(starts: dict[str, tuple[float, float]]) -> str:
    bottom = TOP + STEP * len(starts)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 24}" font-family="sans-serif" '
        'font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">From nothing to a command\'s result: p50, with a line to p99</text>',
    ]
    for tick in (1, 10, 100):
        parts.append(f'<path d="M{place(tick)} {TOP - 8}V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{place(tick)}" y="{bottom + 16}" text-anchor="middle" fill="#666">{tick} ms</text>')
    for row, (name, (p50, p99)) in enumerate(starts.items()):
        y, colour = TOP + STEP * row + 10, "#1565c0" if name.startswith("sbx") else "#777"
        parts.append(f'<text x="{LEFT - 10}" y="{y + 4}" text-anchor="end">{name}</text>')
        parts.append(f'<path d="M{place(p50)} {y}H{place(p99)}" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<circle cx="{place(p50)}" cy="{y}" r="5" fill="{colour}"/>')
        parts.append(f'<text x="{place(p50) - 10}" y="{y + 4}" text-anchor="end" fill="{colour}">{p50:.1f}</text>')
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(draw(read_starts(sys.stdin.read()) or sys.exit("chart.py: the input has no rows of 'create to first echo'")))
