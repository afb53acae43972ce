"""A row of a task, checked. Whatever is wrong with one is found here, before any model is called."""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from ..scoring import ScoringError
from ..task_files import Row
from .spelling import with_decimal_point
from .storage import Json, digest, file_name

# The first of each is its name, and the rest are understood in its absence.
ALIASES = (
    ("problem_statement", "question", "problem", "prompt"),
    ("ground_truth", "answer", "expected"),
)
SANDBOX_COLUMNS = ("setup", "image", "profile")
TEST_COLUMNS = ("test_command", "test_files", "test_dir", "test_timeout_s", "answer_file")
COLUMNS = (
    *(name for names in ALIASES for name in names),
    *("id", "domain", "qa_type", "input_files", "input_dir", *SANDBOX_COLUMNS, *TEST_COLUMNS),
)
MAX_ID_BYTES = 200
MAX_TEST_SECONDS = 86400


@dataclass(frozen=True)
class Problem:
    """`values` is the whole row, right answer included, under the columns' own names."""

    id: str
    values: Json
    row: Row

    @property
    def statement(self) -> str:
        return str(self.values["problem_statement"])

    @property
    def truth(self) -> str:
        truth = self.values.get("ground_truth", "")
        return truth if isinstance(truth, str) else json.dumps(truth, ensure_ascii=False, default=str)

    @property
    def files(self) -> dict[str, str]:
        return dict(self.values.get("input_files", {}))

    @functools.cached_property
    def question(self) -> str:
        """Equal for the repeats of a problem, whatever their ids."""
        given = [self.values.get(name) for name in ("input_files", "setup", "image")]
        return digest(self.statement, given, folder_digest(self.values.get("input_dir")))

    def documents(self) -> dict[str, str]:
        """All the input that a prompt can hold."""
        texts = {}
        for name, path in folder_files(self.values.get("input_dir")):
            try:
                texts[name] = path.read_text(encoding="utf-8")
            except UnicodeDecodeError:
                texts[name] = "\0"
            if "\0" in texts[name]:
                texts[name] = f"(a binary file of {path.stat().st_size} bytes)"
        return texts | self.files


def folder_files(folder: str | None) -> Iterator[tuple[str, Path]]:
    """Its regular files, without those of version control."""
    for parent, folders, names in os.walk(folder) if folder else ():
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file() and not path.is_symlink():
                yield os.path.relpath(path, folder), path


@functools.cache
def folder_digest(folder: str | None) -> str:
    return digest([(name, digest(path.read_bytes().hex())) for name, path in folder_files(folder)])


def _is_empty(value: object) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _check_text(row: Row, name: str, text: object) -> None:
    if not isinstance(text, str):
        raise row.error(f"{name} must be text")
    if "\0" in text or (not text.isascii() and re.search("[\ud800-\udfff]", text)):
        raise row.error(f"{name} holds a NUL or half of a surrogate pair")


def _check_relative(row: Row, column: str, name: str) -> None:
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or name.endswith("/"):
        raise row.error(f"{column}: {name!r} names no file inside its folder")


def _files(row: Row, column: str, files: Any) -> dict[str, str]:
    if isinstance(files, str):
        try:
            files = json.loads(files)
        except ValueError as error:
            raise row.error(f"{column} is not valid JSON: {error}") from None
    if not isinstance(files, dict):
        raise row.error(f"{column} must be an object of names and texts")
    present = {name: text for name, text in files.items() if text is not None}
    for name, text in present.items():
        _check_text(row, f"{column}: the name {name!r}", name)
        _check_relative(row, column, name)
        _check_text(row, f"{column}: {name!r}", text)
    return present


def _folder(row: Row, column: str, name: str, base: Path) -> str:
    folder = (base / name).resolve()
    if not folder.is_dir():
        raise row.error(f"{column}: {folder} is no folder")
    return str(folder)


def _id(row: Row, given: object) -> str:
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    if isinstance(given, bool) or not isinstance(given, str | int):
        raise row.error("id must be text or a whole number")
    _check_text(row, "id", str(given))
    if len(file_name(str(given))) > MAX_ID_BYTES:
        raise row.error(f"id is too long to name a file: the limit is {MAX_ID_BYTES} bytes, percent-encoded")
    return str(given)


def _seconds(row: Row, given: Any) -> float:
    try:
        if 0 < float(given) <= MAX_TEST_SECONDS:
            return float(given)
    except (TypeError, ValueError):
        pass
    raise row.error(f"test_timeout_s must be a number of seconds, up to {MAX_TEST_SECONDS}")


def check_outside_input(problem: Problem, path: str | Path, what: str) -> None:
    folder = problem.values.get("input_dir")
    if folder and Path(path).resolve().is_relative_to(folder):
        raise problem.row.error(f"input_dir holds {what}, {path}, so the model would see it; move one of them")


def _problem(row: Row, position: int, defaults: Json, base: Path) -> Problem:
    values = defaults | {
        name: value for name, value in row.values.items() if name not in COLUMNS or not _is_empty(value)
    }
    for name, *others in ALIASES:
        found = [other for other in others if other in values]
        if name not in values and len(found) > 1:
            raise row.error(f"both {found[0]} and {found[1]} could be the {name}; rename the one that is")
        if name not in values and found:
            values[name] = values.pop(found[0])
    if "problem_statement" not in values:
        raise row.error("the row has no problem_statement")
    if row.delimiter in (";", "\t") and "ground_truth" in values:
        try:
            values["ground_truth"] = with_decimal_point(values["ground_truth"])
        except ScoringError as error:
            raise row.error(f"ground_truth {error}") from None
    for name in (
        "problem_statement",
        "qa_type",
        "input_dir",
        "test_command",
        "test_dir",
        "answer_file",
        *SANDBOX_COLUMNS,
    ):
        _check_text(row, name, values.get(name, ""))
    for name in {"input_files", "test_files"} & {*values}:
        values[name] = _files(row, name, values[name])
    for name in {"input_dir", "test_dir"} & {*values}:
        values[name] = _folder(row, name, values[name], base)
    if "test_timeout_s" in values:
        values["test_timeout_s"] = _seconds(row, values["test_timeout_s"])
    if "answer_file" in values:
        _check_relative(row, "answer_file", values["answer_file"])

    problem = Problem(_id(row, values.setdefault("id", position)), values, row)
    if Path(row.source).exists():
        check_outside_input(problem, row.source, "the file with the right answers")
    if "test_dir" in values:
        check_outside_input(problem, values["test_dir"], "the hidden tests")
    return problem


def check_rows(rows: Iterable[Row], defaults: Json, base: Path) -> list[Problem]:
    """`defaults` fill the columns that a row lacks, and folders are relative to `base`."""
    problems: dict[str, Problem] = {}
    for position, row in enumerate(rows):
        problem = _problem(row, position, defaults, base)
        if earlier := problems.get(problem.id):
            raise row.error(f"{earlier.row.source}:{earlier.row.line} has the id {problem.id!r} too")
        problems[problem.id] = problem
    return list(problems.values())


def repeated(problems: list[Problem], times: int) -> list[Problem]:
    """The first attempt keeps its id, so that a finished run can be given more."""
    again = [replace(each, id=f"{each.id}~{number}") for number in range(2, times + 1) for each in problems]
    taken = {problem.id for problem in again}
    for problem in problems:
        if problem.id in taken:
            raise problem.row.error(f"--repeats needs the id {problem.id!r} for a repeat of another row")
    return problems + again
