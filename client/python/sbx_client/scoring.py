"""Scores from 0 to 1 for an answer, shared by evaluation and training.

A score is always a verdict on the answer. When there can be none, because a checker is missing or broken or the right
answer makes no sense, these functions raise ScoringError. All may be called from any thread.
"""

import functools
import importlib
import re
import unicodedata
from types import ModuleType
from typing import Any

from ._math_checker import MathChecker

INSTALL_HINT = "install it with: pip install 'sbx-client[eval]'"


class ScoringError(Exception):
    """No verdict could be reached. Count it apart: it is not a zero."""


class MissingChecker(ScoringError):
    """What this kind of answer is checked with is not installed, or was not named."""


def require(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingChecker(f"{package} is needed ({error}); {INSTALL_HINT}") from error


def last_boxed(text: str) -> str | None:
    """What the last whole \\boxed{} holds."""
    spans = []
    open_braces: list[re.Match[str]] = []
    for token in re.finditer(r"\\(?:boxed|fbox)\s*\{|\\[\\{}]|[{}]", text):
        if token[0] == "}" and open_braces:
            start = open_braces.pop()
            if start[0] != "{":
                spans.append((start.end(), token.start()))
        elif token[0] not in ("}", "\\\\", "\\{", "\\}"):
            open_braces.append(token)
    return text[slice(*max(spans))].strip() if spans else None


def final_answer(text: str) -> str:
    """The last box, else what follows the last "Answer:", else the whole text."""
    boxed = last_boxed(text)
    if boxed is not None:
        return boxed
    labelled: list[str] = re.findall(r"(?im)^[ \t*#]*(?:final )?answer[ *]*:[ \t*]*(\S.*)$", text)
    return (labelled[-1] if labelled else text).strip()


_DECORATION = re.compile(
    r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it))\b|\\[()\[\], ]|[*`${}\"“”]|(?<!\w)['_]{1,3}|['_]{1,3}(?!\w)"
)
_LETTER = r"[(\[]?[A-Za-z](?![\w'’+-]|\.\w)[)\]]?"
_LETTERS = re.compile(rf"{_LETTER}(?:(?: ?[,;/&] ?(?:and |or )?| and | or | (?=[(\[]?[A-Z]\b)){_LETTER}){{0,25}}")
_ANNOUNCEMENT = re.compile(
    r"(?i)(?:\b(?:answers?|(?:correct|best|right|final) (?:choices?|options?)|choices?(?= is| are))"
    r" ?(?:(?:is|are|(?:would|must|should) be)\b ?:?|[:=])"
    r"|<answer>|答案[是为]?:?|\bI(?: would|'d|'ll)? (?:choose|pick|select))"
    r"\s{0,8}(?:(?:options?|choices?) )?"
)
_VERDICT = re.compile(r"\b([A-Z])\)? is (?:the )?(?:correct|right|best)\b")
_LABEL = re.compile(
    r"(?m)^(?:[Oo]ption |[Cc]hoice )?\(?([A-Z])(?:[.):,]| -)(?: |$)(?!coli|aureus|difficile|pylori|elegans)"
)
_CONNECTIVE = re.compile(r" (?:because|since|as|is|was|which|due|but|given|with|for|based|and)\b")


def _leading_letters(text: str) -> frozenset[str]:
    """The choices that a text starts with. "a", "A" and "I" are words when a phrase goes on from them."""
    found = _LETTERS.match(text)
    if not found:
        return frozenset()
    letters = re.findall(r"\b[A-Za-z]\b", found[0])
    rest = text[found.end() : found.end() + 20]
    if found[0][-1].isalpha() and re.match(r" \w", rest):
        last = letters[-1]
        if last.islower() or (last in "AI" and not _CONNECTIVE.match(rest)):
            letters.pop()
    return frozenset(letter.upper() for letter in letters)


def _only_letters(text: str) -> frozenset[str]:
    text = text.strip().rstrip(".")
    if re.fullmatch("[A-Z]{2,}", text) and list(text) == sorted(set(text)):
        return frozenset(text)
    text = re.sub(r"(?i)^(?:option|choice)s? |^\[(?=.{2,}\]$)", "", text)
    return _leading_letters(text) if _LETTERS.fullmatch(text) else frozenset()


def _plain(text: str) -> str:
    return re.sub(r"[^\S\n]+", " ", _DECORATION.sub("", unicodedata.normalize("NFKC", text))).strip()


def chosen_letters(text: str) -> frozenset[str]:
    """The choices that an answer commits to, in capitals. A letter that merely occurs in it is no choice."""
    boxed = last_boxed(text)
    if boxed is not None and (letters := _only_letters(_plain(boxed)) or _leading_letters(_plain(boxed))):
        return letters
    text = _plain(text)
    lines = text.splitlines() or [""]
    if letters := _only_letters(" ".join(lines)) or _only_letters(lines[-1]):
        return letters
    for announcement in reversed(list(_ANNOUNCEMENT.finditer(text))):
        rest = text[announcement.end() : announcement.end() + 200]
        if letters := _only_letters(rest.partition("\n")[0]) or _leading_letters(rest):
            return letters
    if letters := frozenset(_VERDICT.findall(text)) or _only_letters(lines[0]):
        return letters
    labels = frozenset(_LABEL.findall(text))
    return labels if len(labels) == 1 else frozenset()


def right_letters(truth: str) -> frozenset[str]:
    letters = _only_letters(_plain(truth))
    if not letters:
        raise ScoringError(f"the right answer {truth[:80]!r} is no choice letter, such as B or A,C")
    return letters


def letter_match(answer: str, truth: str) -> float:
    """1 for choosing just what is right. Hedging between two letters is wrong."""
    return float(chosen_letters(answer) == right_letters(truth))


def set_f1(answer: str, truth: str) -> float:
    """For questions with several right letters."""
    chosen, right = chosen_letters(answer), right_letters(truth)
    return 2 * len(chosen & right) / (len(chosen) + len(right))


def exact_match(answer: str, truth: str) -> float:
    """Ignores case, spacing, quotes, emphasis and a final full stop."""

    def normal(text: str) -> str:
        return " ".join(_plain(text).casefold().split()).rstrip(".") or text.strip()

    return float(normal(truth) in (normal(answer), normal(final_answer(answer))))


_math_checker = MathChecker()


def math_match(answer: str, truth: str) -> float:
    """Whether math-verify finds the final answer equal to the right one. One that exhausts the checker is wrong."""
    if not truth.strip():
        raise ScoringError("the right answer is empty")
    # As mathematics, a word is a product of its letters, and so equals its anagrams.
    if re.fullmatch(r"[A-Za-z]{4,}", truth.strip()):
        return exact_match(answer, truth)
    try:
        return float(_math_checker.equal(final_answer(answer).removesuffix("."), final_answer(truth)))
    except ImportError as error:
        raise MissingChecker(f"math-verify is needed ({error}); {INSTALL_HINT}") from error
    except OSError as error:
        raise ScoringError(f"math-verify failed: {error}") from error


class _AnyScript:
    """rouge-score's own tokens for ASCII. It drops every other letter, so that equal Greek texts would score 0."""

    def __init__(self) -> None:
        self.ascii = require("rouge_score.tokenizers", "rouge-score").DefaultTokenizer(use_stemmer=True)

    def tokenize(self, text: str) -> list[str]:
        unspaced = "\u3040-\u30ff\u3400-\u9fff"
        words = re.findall(rf"[{unspaced}]|[^\W_{unspaced}]+", unicodedata.normalize("NFKC", text).lower())
        return [token for word in words for token in (self.ascii.tokenize(word) if word.isascii() else [word])]


@functools.cache
def _rouge() -> Any:
    return require("rouge_score.rouge_scorer", "rouge-score").RougeScorer(["rougeL"], tokenizer=_AnyScript())


def rouge_l(answer: str, truth: str) -> float:
    """The F measure of the longest common subsequence of stemmed words."""
    return float(_rouge().score(truth, answer)["rougeL"].fmeasure)


def is_choice(truth: str, qa_type: str | None) -> bool:
    """By the row's type, or without one, by whether the right answer looks like "B" or "A, C"."""
    if qa_type:
        return "multiple choice" in re.sub("[_-]", " ", qa_type.lower())
    return bool(re.fullmatch(r"[A-J](?:, ?[A-J])*", truth.strip()))


def cascade(answer: str | None, truth: str, qa_type: str | None = None, *, capped: bool = False) -> float:
    """The reward of LLM-in-Sandbox-RL. `capped` says that the episode reached its step or token cap."""
    if capped or not answer or not answer.strip():
        return 0.0
    if is_choice(truth, qa_type):
        return set_f1(answer, truth) if len(right_letters(truth)) > 1 else letter_match(answer, truth)
    if re.search(r"[\d\\=+^]", truth) and math_match(answer, truth):
        return 1.0
    return rouge_l(final_answer(answer), truth)


def check_cascade() -> None:
    """Raises now what cascade() might raise later for want of a package."""
    math_match("1", "1")
    _rouge()
