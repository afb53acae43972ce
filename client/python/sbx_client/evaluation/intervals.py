"""Paired bootstrap intervals. The unit is the question: its repeats are averaged first, and drawn together."""

import random
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .storage import Json

CONFIDENCE = 0.95
RESAMPLES = 10_000
MOST_DRAWS = 5_000_000  # a larger task gets fewer resamples, down to a tenth


def by_question(records: Iterable[Json], measure: str = "score") -> dict[str, float]:
    """The mean over each question's scored episodes."""
    found = defaultdict(list)
    for record in records:
        if record["score"] is not None:
            found[record["question"]].append(record.get(measure, 0))
    return {question: statistics.fmean(values) for question, values in found.items()}


def interval(strata: Sequence[Sequence[float]]) -> list[float] | None:
    """For the mean of the strata's means, each resampled on its own. One value says nothing about spread."""
    if min(map(len, strata)) < 2:
        return None
    draw = random.Random(0).choices
    strata = [sorted(values) for values in strata]
    count = max(RESAMPLES // 10, min(RESAMPLES, MOST_DRAWS // sum(map(len, strata))))
    if all(values[0] == values[-1] for values in strata):
        count = 1
    means = sorted(
        statistics.fmean([sum(draw(values, k=len(values))) / len(values) for values in strata]) for _ in range(count)
    )
    tail = int(count * (1 - CONFIDENCE) / 2)
    return [round(means[tail], 12), round(means[-1 - tail], 12)]


def paired(pairs: Sequence[tuple[dict[str, float], dict[str, float]]]) -> Json | None:
    """From `before` to `after`, on the questions that both have. Each of several tasks weighs the same."""
    strata = [[(before[key], after[key]) for key in before if key in after] for before, after in pairs]
    if not strata or not all(strata):
        return None
    differences = [[after - before for before, after in values] for values in strata]
    return {
        "questions": sum(map(len, strata)),
        "before": statistics.fmean(statistics.fmean(before for before, _ in values) for values in strata),
        "after": statistics.fmean(statistics.fmean(after for _, after in values) for values in strata),
        "difference": round(statistics.fmean(map(statistics.fmean, differences)), 12),
        "interval": interval(differences),
        "better": sum(each > 0 for values in differences for each in values),
        "worse": sum(each < 0 for values in differences for each in values),
    }


def unseen_share(count: int) -> float:
    """The largest share of questions that could behave otherwise, though none of `count` did."""
    return float(1 - (1 - CONFIDENCE) ** (1 / count))
