"""The bundled suite. Problem N of a seed is the same whatever the count, on any machine."""

import random
from collections.abc import Callable, Iterator

from ..scorers import Scorer, whole_number_match
from ..storage import Json
from . import computation, documents, formatting

Generator = Callable[[int, int], Iterator[Json]]


def _seeded(task: str, make: Callable[[random.Random, int], Json]) -> Generator:
    def generate(seed: int, count: int) -> Iterator[Json]:
        for number in range(count):
            yield {"id": f"{task}-{number}", "domain": task} | make(random.Random(f"{task} {seed} {number}"), number)

    return generate


_NUMBER = Scorer(lambda attempt: whole_number_match(attempt.answer, attempt.problem.truth))
_RULES = Scorer(lambda attempt: formatting.follows(attempt.answer, attempt.problem.truth), plain_hint="")

SUITE: dict[str, tuple[Generator, Scorer]] = {
    "computation": (_seeded("computation", computation.make), _NUMBER),
    "documents": (_seeded("documents", documents.make), _NUMBER),
    "formatting": (_seeded("formatting", formatting.make), _RULES),
}
