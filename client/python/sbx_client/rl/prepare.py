"""sbx-rl prepare: context, question and answer rows become a task folder whose contexts are files."""

import contextlib
import itertools
import json
import random
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .._connection import Json
from ..evaluation.storage import write_json, write_lines
from ..task_files import Row
from .contexts import BadRow, Question, Shape, has_written_choices, normal
from .corpus import Corpus, Files
from .errors import RlError
from .output import new_folder

BAD_ROWS_NAMED = 20
CANDIDATES_PER_PICK = 4

INSTRUCTION = "Answer from the documents, in as few words as will do."
CHOICE_INSTRUCTION = "Answer from the documents, with the letter of each right choice and nothing else."

CONFIG = """\
dataset: json
split: test
data_files:
  train: train.jsonl
  test: test.jsonl
"""
REWARD = "from sbx_client.rl import compute_score  # noqa: F401\n"

_CLOSED_ANSWERS = {"yes", "no", "true", "false"}
_ABOUT_OTHER_CHOICES = re.compile(r"(?i:\b(?:above|below|both|neither|all of|none of)\b)|\b[A-Z] (?:and|or) [A-Z]\b")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True)
class Recipe:
    seed: int = 0
    test_fraction: float = 0.1
    distractors: int = 4
    examples: int = 2
    section_size: int = 4000
    instruction: str | None = None
    skip_bad_rows: bool = False


def _is_closed(question: Question) -> bool:
    """Its answer is a letter, or yes or no: one that a text holds by chance, and that its absence would betray."""
    return not question.choices and (has_written_choices(question) or normal(question.answers[0]) in _CLOSED_ANSWERS)


def _gives_away(text: str, question: Question) -> bool:
    words = f" {normal(text)} "
    answers = map(normal, question.answers)
    return any((answer if _UNSPACED.search(answer) else f" {answer} ") in words for answer in answers)


def _examples(corpus: Corpus, context: int, number: int, question: Question, count: int) -> list[str]:
    if _is_closed(question):
        return []
    # With choices, leaving out only what names the right one would tell which that is.
    secret = Question("", question.choices or question.answers, [], None)
    earlier = corpus.earlier(context, number, count * CANDIDATES_PER_PICK)
    texts = (
        f"Question: {each.text}\nAnswer: {'; '.join(each.answers) if each.choices else each.answers[0]}"
        for each in earlier
        if not has_written_choices(each)
    )
    return list(itertools.islice((text for text in texts if not _gives_away(text, secret)), count))[::-1]


def _named(files: Files, chance: random.Random) -> dict[str, str]:
    """A name is only a document's place after shuffling, and a section's place in its document."""
    chance.shuffle(files)
    width, part_width = len(str(len(files))), len(str(max(map(len, files))))
    return {
        f"{number:0{width}}-{part:0{part_width}}.txt" if len(parts) > 1 else f"{number:0{width}}.txt": text
        for number, parts in enumerate(files, 1)
        for part, text in enumerate(parts, 1)
    }


def _asked(question: Question, chance: random.Random) -> tuple[str, list[str]]:
    """The question with its choices, and the right answers."""
    if not question.choices:
        return question.text, question.answers
    choices = list(question.choices)
    if not any(map(_ABOUT_OTHER_CHOICES.search, choices)):
        chance.shuffle(choices)
    lettered = list(zip(string.ascii_uppercase, choices, strict=False))
    right = ",".join(letter for letter, choice in lettered if choice in question.answers)
    return "\n".join([question.text, *(f"{letter}. {choice}" for letter, choice in lettered)]), [right]


def _tasks(corpus: Corpus, split: str, recipe: Recipe, counts: Counter[str]) -> Iterator[Json]:
    for number, context, question in corpus.questions(split):
        chance = random.Random(f"{recipe.seed} {number}")
        files = corpus.files(context)
        if sum(map(len, files)) == 1 and recipe.distractors:
            others = corpus.others(split, context, recipe.distractors * CANDIDATES_PER_PICK + 1, chance)
            fit = (text for text in others if _is_closed(question) or not _gives_away(text, question))
            files += [[text] for text in itertools.islice(fit, recipe.distractors)]
            counts["short_of_distractors"] += len(files) <= recipe.distractors

        choice = bool(question.choices) or has_written_choices(question)
        text, answers = _asked(question, chance)
        if examples := _examples(corpus, context, number, question, recipe.examples):
            text = "\n\n".join(["Earlier questions about these documents:", *examples, f"Your question: {text}"])
        usual = CHOICE_INSTRUCTION if choice else INSTRUCTION
        instruction = usual if recipe.instruction is None else recipe.instruction
        counts[split] += 1
        yield {
            "id": f"{split}-{number}",
            "problem_statement": f"{text}\n\n{instruction}".strip(),
            "ground_truth": answers[0],
            "other_answers": answers[1:],
            "qa_type": "multiple_choice" if choice else "free_form",
            "source_id": question.source_id,
            "input_files": json.dumps(_named(files, chance), ensure_ascii=False),
        }


def _fill(corpus: Corpus, rows: Iterable[Row], shape: Shape, counts: Counter[str]) -> list[str]:
    """Returns what is wrong with the first few bad rows."""
    faults: list[str] = []
    for row in rows:
        try:
            questions = list(shape.read(row.values))
        except BadRow as error:
            counts["bad_rows"] += 1
            faults += [str(row.error(str(error)))][: BAD_ROWS_NAMED - len(faults)]
            continue
        for documents, question in questions:
            if not question.answers:
                counts["unanswerable"] += 1
            elif not question.choices and not _is_closed(question) and _gives_away(question.text, question):
                counts["answer_in_question"] += 1
            elif not corpus.add(documents, question):
                counts["repeated"] += 1
    if counts["bad_rows"] > len(faults):
        faults.append(f"and {counts['bad_rows'] - len(faults):,} more bad rows")
    return faults


def prepare(rows: Iterable[Row], out: Path, shape: Shape, recipe: Recipe, warn: Callable[[str], None]) -> Json:
    """Returns how many questions went into each set, and how many were left out for each reason."""
    counts: Counter[str] = Counter()
    with new_folder(out) as folder, contextlib.closing(Corpus(recipe.seed, recipe.section_size)) as corpus:
        faults = _fill(corpus, rows, shape, counts)
        if faults and not recipe.skip_bad_rows:
            raise RlError("\n".join([*faults, "nothing was written; mend these rows, or give --skip-bad-rows"]))
        for fault in faults:
            warn(fault)
        if not corpus.count():
            raise RlError(f"the source has no usable question{f' ({dict(+counts)})' if +counts else ''}")

        corpus.divide(recipe.test_fraction)
        for split in ("train", "test"):
            write_lines(folder / f"{split}.jsonl", _tasks(corpus, split, recipe, counts))
        counts["shares_a_test_passage"] = corpus.count() - counts["train"] - counts["test"]
        summary = {"train": counts["train"], "test": counts["test"], **+counts}
        (folder / "config.yaml").write_text(CONFIG)
        (folder / "reward.py").write_text(REWARD)
        write_json(folder / "prepared.json", {"recipe": vars(recipe), "questions": summary})
    return summary
