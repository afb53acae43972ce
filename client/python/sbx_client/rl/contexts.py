"""Reads contexts, questions and answers in the shapes that data sets give them, and cuts contexts into sections."""

import contextlib
import json
import re
import string
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..scoring import is_choice

NAMES = {
    "context": ("context", "contexts", "documents", "document", "passage", "passages", "article", "story", "text"),
    "question": ("question", "query"),
    "answer": ("answer", "answers", "ground_truth"),
    "choices": ("choices", "options"),
}
MAX_DOCUMENTS = 1000

_HEADING = re.compile(r"^(?=#{1,6} +\S|={2,6}[^=\n]+={2,6} *$|(?:Chapter|CHAPTER|Section) [\dIVXLC]+\b.{0,80}$)", re.M)
_NEW_DOCUMENT = re.compile(r"^(?:(?=Title: )|(?:Document|Passage) \[?\d+\]?:\s*)", re.MULTILINE)


class BadRow(ValueError):
    pass


@dataclass(frozen=True)
class Document:
    title: str
    text: str


@dataclass(frozen=True)
class Question:
    text: str
    answers: list[str]  # any one is right; with choices, the texts of all the right ones
    choices: list[str]
    source_id: str | None


def normal(text: str) -> str:
    """The words alone, so that case, spacing and punctuation make no two texts differ."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())) or text.strip()


def _text(value: object, what: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, str | int | float) or value != value:
        raise BadRow(f"{what} must be text")
    text = re.sub(r"\r\n?", "\n", str(value)).strip()
    if re.search("[\0\ud800-\udfff]", text):
        raise BadRow(f"{what} holds a NUL or half a surrogate pair")
    return text


def _decoded(value: Any) -> Any:
    """A table's cell holds a list or an object as JSON."""
    if isinstance(value, str) and re.match(r'\s*(\[\s*["\[{]|\{\s*")', value):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _document(item: Any, title: object = "") -> Document:
    if isinstance(item, Mapping):
        title = item.get("title") or ""
        item = next((item[key] for key in ("text", "paragraph_text", "content", "sentences") if key in item), None)
    elif isinstance(item, list) and len(item) == 2 and isinstance(item[1], list):
        title, item = item
    sentences = item if isinstance(item, list) else [item]
    return Document(_text(title, "a title"), " ".join(_text(each, "a document") for each in sentences).strip())


def _documents(context: Any, title: object) -> list[Document]:
    if isinstance(context, Mapping) and isinstance(context.get("title"), list):
        texts = context.get("sentences") or context.get("text")
        if not isinstance(texts, list) or len(texts) != len(context["title"]):
            raise BadRow("the context needs one text for each title")
        found = [_document(text, name) for name, text in zip(context["title"], texts, strict=True)]
    elif isinstance(context, Mapping) and "text" not in context:
        found = [_document(text, name) for name, text in context.items()]
    elif isinstance(context, list):
        found = [_document(item) for item in context]
    elif isinstance(context, str) and len(_NEW_DOCUMENT.findall(context)) > 1:
        found = [_document(text) for text in _NEW_DOCUMENT.split(context)]
    else:
        found = [_document(context or "", title or "")]
    found = [document for document in found if document.text]
    if not found:
        raise BadRow("the context is empty")
    if len(found) > MAX_DOCUMENTS:
        raise BadRow(f"the context has more than {MAX_DOCUMENTS:,} documents")
    return found


def _answers(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        value = value.get("text", value.get("value", value))
    items = value if isinstance(value, list) else [value]
    texts = [_text(item.get("text") if isinstance(item, Mapping) else item, "the answer") for item in items]
    return list(dict.fromkeys(filter(None, texts)))


def _right_choices(answer: Any, choices: list[str]) -> list[str]:
    """An answer names choices by their text, their letters, or as a JSON number by their position from 0."""
    if type(answer) is int and str(answer) not in choices:
        if not 0 <= answer < len(choices):
            raise BadRow(f"the answer {answer} is no position of a choice, counted from 0")
        return [choices[answer]]
    if type(answer) is int and choices[answer : answer + 1] not in ([], [str(answer)]):
        raise BadRow(f"the answer {answer} is both a choice and the position of another; give its letter")
    letters = dict(zip(string.ascii_uppercase, choices, strict=False))
    right = []
    for text in _answers(answer):
        named = re.split(r"\s*[,;]\s*|\s+", text.upper())
        if text in choices and text not in letters:
            right.append(text)
        elif all(letter in letters for letter in named):
            right += [letters[letter] for letter in named]
        else:
            raise BadRow(f"the answer {text[:80]!r} is neither one of the choices nor the letter of one")
    return right


def _choices(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        value = value["text"] if "text" in value else [value[key] for key in sorted(value)]
    if not isinstance(value, list) or not 2 <= len(value) <= len(string.ascii_uppercase):
        raise BadRow("the choices must be a list of 2 to 26 texts")
    choices = [_text(choice, "a choice") for choice in value]
    labels = [re.match(rf"\(?{string.ascii_uppercase[n]}[.):] +", choice) for n, choice in enumerate(choices)]
    if all(labels):
        choices = [choice[label.end() :] for choice, label in zip(choices, labels, strict=True) if label]
    if len(set(choices)) < len(choices):
        raise BadRow("two of the choices are the same")
    return choices


class Shape:
    """`columns` names the column of each role in NAMES, where it is not one of the usual."""

    def __init__(self, columns: Mapping[str, str | None]) -> None:
        self._names = {role: (name,) if (name := columns.get(role)) else usual for role, usual in NAMES.items()}
        self.columns = [name for names in self._names.values() for name in names] + ["id", "title", "paragraphs"]

    def read(self, row: Mapping[str, Any]) -> Iterator[tuple[list[Document], Question]]:
        """A row is one question, or one of SQuAD's articles."""
        if "paragraphs" not in row or self._get(row, "question") is not None:
            yield self._context(row, row.get("title")), self._question(row)
            return
        for paragraph in _objects(row["paragraphs"], "paragraphs"):
            documents = self._context(paragraph, row.get("title"))
            for each in _objects(paragraph.get("qas"), "qas"):
                yield documents, self._question(each)

    def _get(self, row: Mapping[str, Any], role: str) -> Any:
        return next((row[name] for name in self._names[role] if row.get(name) is not None), None)

    def _require(self, row: Mapping[str, Any], role: str) -> Any:
        value = self._get(row, role)
        if value is None or (isinstance(value, str) and not value.strip()):
            raise BadRow(f"the row has no {self._names[role][0]}; if its column has another name, give --{role}-column")
        return _decoded(value)

    def _context(self, row: Mapping[str, Any], title: object) -> list[Document]:
        context = self._require(row, "context") if "paragraphs" not in row else row["paragraphs"]
        return _documents(context, title)

    def _question(self, row: Mapping[str, Any]) -> Question:
        text = _text(self._require(row, "question"), "the question")
        answer = [] if row.get("is_impossible") is True else self._require(row, "answer")
        choices = _choices(_decoded(given)) if (given := self._get(row, "choices")) else []
        answers = _right_choices(answer, choices) if choices else _answers(answer)
        return Question(text, answers, choices, None if row.get("id") is None else _text(row["id"], "the id"))


def _objects(value: object, what: str) -> list[Mapping[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, Mapping) for item in value):
        raise BadRow(f"{what} must be a list of objects")
    return value


def has_written_choices(question: Question) -> bool:
    """Whether the choices are in the question's own text, and the answer is their letters."""
    letter = question.answers[0][0]
    return is_choice(question.answers[0], None) and bool(re.search(rf"(?:^|[\s(]){letter}[.):]", question.text))


def _packed(text: str, size: int) -> Iterator[str]:
    """Pieces of at most `size`, cut at the last paragraph, line, sentence or word that fits."""
    start = 0
    while len(text) - start > size:
        cuts = (text.rfind(mark, start + size // 4, start + size) for mark in ("\n\n", "\n", ". ", " "))
        end = next((cut + 1 for cut in cuts if cut >= 0), start + size)
        yield text[start:end]
        start = end
    yield text[start:]


def sections(document: Document, size: int) -> list[str]:
    """A long document is cut at its headings, and a section that is still too long between paragraphs."""
    parts = [document.text]
    if len(document.text) > size:
        parts, heading = [], ""
        for part in _HEADING.split(document.text):
            if "\n" in part.strip() or len(part) > 200:
                parts.append(heading + part)
                heading = ""
            else:
                heading += part  # it has no text of its own
        parts.append(heading)
    pieces = [piece.strip() for part in parts for piece in _packed(part, size) if piece.strip()]
    return [f"{document.title}\n\n{piece}\n" if document.title else f"{piece}\n" for piece in pieces]
