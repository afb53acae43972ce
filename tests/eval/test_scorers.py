"""Our scorers beside those of the installed llm-in-sandbox, on generated answers whose right score is known.

Each form of answer says what we must give, and, if theirs may differ on it, why. docs/eval-tasks.md has the counts.
"""

import importlib
import random
import threading
from collections import Counter

import pytest

from sbx_client import scoring

pytestmark = pytest.mark.timeout(900)

WORD = "takes a word or a stray letter for a choice"
FIRST = "takes the first answer, though it was withdrawn"
HEDGE = "accepts a hedge"
COMMAS = "splits letters at commas only"
ANAGRAM = "takes an anagram for the word"
SCRIPT = "drops letters outside ASCII"
LABEL = "keeps a label or a full stop as part of the answer"

# The form, our score, and why theirs may differ. {r} is right and {w} is wrong.
LETTER_FORMS = [
    ("{r}", 1, None),
    ("{w}", 0, None),
    ("({r})", 1, None),
    ("Answer: {r}", 1, None),
    ("The answer is {w}.", 0, None),
    ('{{"answer": "{r}"}}', 1, None),
    ("Not {w}. So \\boxed{{{r}}}", 1, None),
    ("", 0, None),
    ("\\boxed{{\\text{{{r}}}}}", 1, WORD),
    ("**Answer:** {r}, a weak acid", 1, WORD),
    ("{r}. It is a weak acid", 1, WORD),
    ("It must be a weak acid", 0, WORD),
    ("The answer is a weak acid", 0, WORD),
    ("I do not know", 0, WORD),
    ("Answer: {w}\nNo, that is wrong.\nAnswer: {r}", 1, FIRST),
    ("Answer: {r}\nNo, that is wrong.\nAnswer: {w}", 0, FIRST),
    ("The answer is {r} or {w}", 0, HEDGE),
]
SET_FORMS = [
    ("{r},{s}", 1, None),
    ("{s}, {r}", 1, None),
    ("{r}", 2 / 3, None),
    ("{r}, {w}", 1 / 2, None),
    ("{w}", 0, None),
    ("{r} and {s}", 1, COMMAS),
    ("Answer: {r}, {s}.", 1, COMMAS),
]
MATH_FORMS = [
    ("{r}", 1, None),
    ("{w}", 0, None),
    ("\\boxed{{{r}}}", 1, None),
    ("\\boxed{{{w}}} or rather \\boxed{{{r}}}", 1, None),
    ("\\boxed{{{r}}} or rather \\boxed{{{w}}}", 0, None),
    ("\\boxed{{\\frac{{{twice}}}{{2}}}}", 1, None),
    ("\\boxed{{{r}.0}}", 1, None),
    ("\\boxed{{x = {r}}}", 1, None),
    ("\\boxed{{{r}, {w}}}", 0, None),
    ("", 0, None),
    ("{r}.", 1, LABEL),
    ("We tried {w} first.\nAnswer: {r}", 1, LABEL),
]
TEXT_FORMS = [
    ("{r} {s}", "{r} {s}", 1, None),
    ("{r}", "{r} {s}", 2 / 3, None),
    ("The {r} of {s}.", "{r} {s}", 2 / 3, None),
    ("{r}s", "{r}", 1, None),
    ("{w}", "{r} {s}", 0, None),
    ("Answer: {r}", "{r}", 1, LABEL),
    ("{backwards}", "{r}", 0, ANAGRAM),
    ("Αθήνα {r}", "Σπάρτη {r}", 1 / 2, SCRIPT),
]
WORDS = ["harbour", "garden", "market", "window", "valley", "candle", "forest", "ladder"]
DRAWS = 10


def theirs(task):
    return importlib.import_module(f"llm_in_sandbox.benchmark.{task}.reward").compute_score


def letter_cases(draw):
    for number in range(DRAWS):
        right = "ABCDEFGHIJ"[number]
        wrong = draw.choice([letter for letter in "ABCDEFGHIJ" if letter != right])
        for form, score, reason in LETTER_FORMS:
            answer = form.format(r=right, w=wrong)
            yield answer, score, reason, scoring.letter_match(answer, right), theirs("biomed")(answer, right)


def math_cases(draw):
    for _ in range(DRAWS):
        right, wrong = draw.sample(range(100), 2)
        for form, score, reason in MATH_FORMS:
            answer = form.format(r=right, w=wrong, twice=2 * right)
            yield answer, score, reason, scoring.math_match(answer, str(right)), theirs("math")(answer, str(right))


def by_cascades(answer, truth, qa_type):
    their_score = theirs("instruct_pretrain")(answer, truth, domain="instruct_pretrain", qa_type=qa_type)
    return scoring.cascade(answer, truth, qa_type), their_score


def set_cases(draw):
    for _ in range(DRAWS):
        r, s, w = draw.sample("ABCDE", 3)
        for form, score, reason in SET_FORMS:
            answer = form.format(r=r, s=s, w=w)
            yield answer, score, reason, *by_cascades(answer, f"{r}, {s}", "multiple choice")


def text_cases(draw):
    for _ in range(DRAWS):
        r, s, w = draw.sample(WORDS, 3)
        for form, truth, score, reason in TEXT_FORMS:
            answer = form.format(r=r, s=s, w=w, backwards=r[::-1])
            yield answer, score, reason, *by_cascades(answer, truth.format(r=r, s=s), "free-form")


@pytest.mark.parametrize(
    ("cases", "differences"),
    [
        (letter_cases, {WORD: 21, FIRST: 20, HEDGE: 10}),
        (math_cases, {LABEL: 10}),
        (set_cases, {COMMAS: 20}),
        (text_cases, {LABEL: 10, ANAGRAM: 7, SCRIPT: 10}),
    ],
)
def test_ours_are_right_and_every_difference_has_its_reason(cases, differences):
    found = list(cases(random.Random(0)))
    assert [(answer, ours) for answer, right, _, ours, _ in found if ours != pytest.approx(right)] == []
    differing = [(answer, reason) for answer, _, reason, ours, other in found if ours != pytest.approx(other)]
    assert [answer for answer, reason in differing if not reason] == []
    assert Counter(reason for _, reason in differing) == differences


def test_an_answer_that_exhausts_the_checker_is_wrong_in_any_thread_and_the_next_is_checked():
    scores = []
    thread = threading.Thread(target=lambda: scores.extend(scoring.math_match(x, "3") for x in ["9^{9^{9^9}}", "6/2"]))
    thread.start()
    thread.join()
    assert scores == [0, 1]
