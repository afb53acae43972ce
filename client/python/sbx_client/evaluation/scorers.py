"""The ways to score a task, by the names that `scorer` and --scorer take."""

import json
import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import scoring
from ..scoring import ScoringError
from . import ifbench
from .problems import Problem
from .spelling import dates
from .storage import Json

ANSWER_LINE = 'End your reply with a line that reads "Answer:" and then your answer alone.'
BOX = "Give the final answer as \\boxed{...}."


@dataclass(frozen=True)
class Attempt:
    """What a scorer may look at. `check` and `votes` are there if it asked for hidden tests or a judge."""

    problem: Problem
    answer: str
    settings: Json
    check: Json
    votes: list[bool] | ScoringError


def _needs_truth(problem: Problem) -> None:
    if problem.truth.strip() in ("", "[]"):
        raise ScoringError("the row has no ground_truth")


@dataclass(frozen=True)
class Scorer:
    score: Callable[[Attempt], float]
    check_row: Callable[[Problem], object] = _needs_truth
    plain_hint: str = ANSWER_LINE  # follows the problem when the reply is the answer
    sandbox_hint: str = ""
    judged: bool = False
    tested: bool = False


def _truths(problem: Problem) -> list[str]:
    """A list of right answers means any of them, unless it is the letters of one."""
    truth = problem.values.get("ground_truth")
    if not isinstance(truth, list) or not truth:
        return [problem.truth]
    texts = [str(each) for each in truth]
    return [",".join(texts)] if scoring.is_choice(",".join(texts), problem.values.get("qa_type")) else texts


def _by(compare: Callable[[str, str], float]) -> Callable[[Attempt], float]:
    return lambda attempt: max(compare(attempt.answer, truth) for truth in _truths(attempt.problem))


def _needs_letters(problem: Problem) -> None:
    _needs_truth(problem)
    for truth in _truths(problem):
        scoring.right_letters(truth)


def _needs_letters_if_choice(problem: Problem) -> None:
    _needs_truth(problem)
    if scoring.is_choice(problem.truth, problem.values.get("qa_type")):
        _needs_letters(problem)


def _needs_one_meaning(problem: Problem) -> None:
    _needs_letters_if_choice(problem)
    if len(days := dates(problem.truth)) > 1:
        raise ScoringError(
            f"ground_truth {problem.truth} could be {min(days)} or {max(days)}; write the one that it is"
        )


def _cascade(attempt: Attempt) -> float:
    qa_type = attempt.problem.values.get("qa_type")
    if not all(scoring.is_choice(truth, qa_type) for truth in _truths(attempt.problem)):
        scoring.check_cascade()
    return max(scoring.cascade(attempt.answer, truth, qa_type) for truth in _truths(attempt.problem))


def _auto(attempt: Attempt) -> float:
    def compare(answer: str, truth: str) -> float:
        if scoring.is_choice(truth, attempt.problem.values.get("qa_type")):
            return scoring.letter_match(answer, truth)
        if re.fullmatch(r"-?\d+", truth) and not re.search(r"\\(?!text)|\d ?[/^!]", scoring.final_answer(answer)):
            return whole_number_match(answer, truth)
        if day := dates(truth):
            return float(dates(scoring.final_answer(answer)) == day)
        # A telephone number would be worked out as a subtraction.
        words = re.search(r"(?<![\\A-Za-z])[A-Za-z]{3}|\d+([-/.:])\d+\1\d", truth)
        mathematical = "\\" in truth or (re.search(r"[\d^=]", truth) and not words)
        return max(scoring.exact_match(answer, truth), scoring.math_match(answer, truth) if mathematical else 0.0)

    return _by(compare)(attempt)


def whole_number_match(answer: str, truth: str) -> float:
    """The final answer must hold one number and no other, unless it says which is the answer."""
    text = re.split(r"(?i)\banswer is\b|=", scoring.final_answer(answer))[-1]
    text = re.sub(r"(?<=\d)(?:,|\{,\}|\\,|[ \u00a0\u202f])(?=\d{3}\b)", "", text.replace("\u2212", "-"))
    found = {re.sub(r"\.0+$", "", number) for number in re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?", text)}
    return float({re.sub(r"^(-?)0+\B", r"\1", number) for number in found} == {re.sub(r"^(-?)0+\B", r"\1", truth)})


def _judge(attempt: Attempt) -> float:
    if isinstance(attempt.votes, ScoringError):
        raise attempt.votes
    return sum(attempt.votes) / len(attempt.votes)


def _needs_command(problem: Problem) -> None:
    if "test_command" not in problem.values:
        raise ScoringError("the row has no test_command")


def _command(attempt: Attempt) -> float:
    if "missing" in attempt.check:
        raise scoring.MissingChecker(attempt.check["missing"])
    if "exit_code" not in attempt.check:
        raise ScoringError(attempt.check.get("error", "the hidden tests have not run"))
    return float(attempt.check["exit_code"] == 0)


def _ifbench(attempt: Attempt) -> float:
    problem = attempt.problem
    return ifbench.follows(attempt.settings.get("ifbench"), problem.statement, attempt.answer, problem.truth)


_ONE_LETTER = "The answer is the letter of one choice."
SCORERS = {
    "auto": Scorer(_auto, _needs_one_meaning),
    "exact": Scorer(_by(scoring.exact_match)),
    "letter": Scorer(_by(scoring.letter_match), _needs_letters, f"{_ONE_LETTER} {ANSWER_LINE}", _ONE_LETTER),
    "letters": Scorer(_by(scoring.set_f1), _needs_letters),
    "math": Scorer(_by(scoring.math_match), plain_hint=BOX, sandbox_hint=BOX),
    "rouge_l": Scorer(_by(lambda answer, truth: scoring.rouge_l(scoring.final_answer(answer), truth))),
    "cascade": Scorer(_cascade, _needs_letters_if_choice),
    "judge": Scorer(_judge, judged=True),
    "ifbench": Scorer(_ifbench, lambda problem: ifbench.instructions(problem.truth), plain_hint=""),
    "command": Scorer(_command, _needs_command, plain_hint="", tested=True),
}


def reward_scorer(load: Callable[[], Callable[..., Any]]) -> Scorer:
    """A task folder's own compute_score."""

    def score(attempt: Attempt) -> float:
        row = dict(attempt.problem.values)
        truth = row.pop("ground_truth", "")
        value = load()(attempt.answer, json.dumps(truth) if isinstance(truth, int | float) else truth, **row)
        value = value.item() if hasattr(value, "item") else value  # one of numpy's
        if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
            raise ScoringError(f"reward.py returned {value!r:.80}, not a number from 0 to 1")
        return float(value)

    return Scorer(score, check_row=lambda problem: None, plain_hint="")
