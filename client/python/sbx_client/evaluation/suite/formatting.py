"""Texts to write under strict rules, all or nothing. The rules are read off an example, so they can always be met."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from ..storage import Json

TOPICS = ("a harbour", "the first snow", "an old bridge", "a night train", "a garden", "a market", "the desert")
WORDS = """amber autumn birds bright calm cold dark dawn early echo fields frost gold grey hills hollow ice island
lamps light mist morning narrow night old open pale path quiet rain river salt stone tall tide under valley warm wind
young across below drifts falls glows hums lingers moves rests sings turns waits slowly softly""".split()  # noqa: SIM905


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+(?:['’-][^\W_]+)*", text.lower())


@dataclass(frozen=True)
class Rule:
    """A text follows it if it measures the same as the example did."""

    wording: str
    measure: Callable[[list[str]], Any]


RULES = {
    "lines": Rule(
        "It has exactly {} lines, none of them empty.", lambda lines: len(lines) if all(map(_words, lines)) else 0
    ),
    "lower_case": Rule("It has no capital letter.", lambda lines: all(line == line.lower() for line in lines)),
    "last_word": Rule('Its last word is "{}".', lambda lines: "".join(_words(lines[-1])[-1:])),
    "initials": Rule(
        "The lines start with these letters, in order: {}.", lambda lines: ", ".join(line[:1].lower() for line in lines)
    ),
    "words": Rule(
        "The lines have these numbers of words, in order: {}.",
        lambda lines: ", ".join(str(len(_words(line))) for line in lines),
    ),
    "no_repeats": Rule(
        "No word is used twice.", lambda lines: len(words := _words(" ".join(lines))) == len(set(words))
    ),
    "letter_e": Rule('The letter "e" occurs exactly {} times.', lambda lines: "".join(lines).lower().count("e")),
    "lengths": Rule(
        "The lines have these numbers of characters, spaces included, in order: {}.",
        lambda lines: ", ".join(str(len(line)) for line in lines),
    ),
}
MOST_FURTHER_RULES = 5


def make(random: Random, number: int) -> Json:
    words = iter(random.sample(WORDS, len(WORDS)))
    example = [" ".join(next(words) for _ in range(random.randint(3, 7))) for _ in range(random.randint(2, 6))]
    names = ["lines", *random.sample(list(RULES)[1:], 1 + number % MOST_FURTHER_RULES)]
    wanted = {name: RULES[name].measure(example) for name in names}
    rules = "".join(f"\n- {RULES[name].wording.format(value)}" for name, value in wanted.items())
    return {
        "problem_statement": f"Write a poem about {random.choice(TOPICS)}. The answer is the poem alone, with no title "
        f"or remark, and must keep all of these rules:{rules}",
        "ground_truth": json.dumps(wanted),
        "example": "\n".join(example),
    }


def follows(answer: str, truth: str) -> float:
    # Spaces at the end of a line are how Markdown breaks it, and cannot be seen.
    lines = [line.rstrip() for line in answer.strip().splitlines()] or [""]
    return float(all(RULES[name].measure(lines) == value for name, value in json.loads(truth).items()))
