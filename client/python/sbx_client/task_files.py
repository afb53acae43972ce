"""Reads rows from JSON, JSON Lines and CSV, as editors and spreadsheets save them, one row at a time.

for row in read_rows("tasks.csv", columns=["question", "answer"]):
    if not row.values.get("question"):
        raise row.error("the row has no question")
"""

import codecs
import csv
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

MAX_ROW_CHARACTERS = 1 << 28
MAX_LINES_ABOVE_HEADER = 20
_CHUNK = 1 << 16
_DELIMITERS = ",;\t|"
_WRAPPERS = ("data", "rows", "tasks", "problems", "examples")


class TaskFileError(ValueError):
    """Its text names the file, and the line if there is one."""


@dataclass(frozen=True)
class Row:
    values: dict[str, Any]
    source: str
    line: int
    delimiter: str | None = None  # of a table

    def error(self, message: str) -> TaskFileError:
        return TaskFileError(f"{self.source}:{self.line}: {message}")


def column_name(title: str) -> str:
    """ "Problem Statement " is problem_statement."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", title).strip().lower())


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4)
        if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")):
            raise TaskFileError(f"{path}: this is a workbook or another packed file; save it as CSV or JSON Lines")
        if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if b"\0" in start[:2]:
            return "utf-16-le" if start[0] else "utf-16-be"
        file.seek(0)
        first_bad, any_good = 0, False
        for number, line in enumerate(file, 1):
            try:
                any_good |= not line.decode().isascii()
            except UnicodeDecodeError:
                first_bad = first_bad or number
    if first_bad and any_good:
        raise TaskFileError(f"{path}:{first_bad}: this line is not UTF-8, though others are; save the file as UTF-8")
    return "cp1252" if first_bad else "utf-8-sig"


def open_text(path: str | os.PathLike[str]) -> TextIO:
    """UTF-8 with or without a BOM, UTF-16, or else Windows-1252. Every line ending becomes a line feed."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise TaskFileError(f"{path}: this is no regular file")
        return open(path, encoding=_encoding(Path(path)))
    except OSError as error:
        raise TaskFileError(f"{path}: {error.strerror}") from error


def read_rows(path: str | os.PathLike[str], columns: Collection[str] = ()) -> Iterator[Row]:
    """The file's rows, whatever its name ends in.

    JSON is objects one after another, an array of them, or an object with such an array as its "data". `columns` are
    names that the caller knows, in the form of column_name(). A table's header is the first line with the most of
    them, and they are recognised in any case and spacing. Cells stay text, and an empty cell is left out.
    """
    with open_text(path) as file:
        try:
            start = file.read(_CHUNK).lstrip()
            file.seek(0)
            named_json = Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson")
            if named_json or re.match(r"\{|\[\s*[{\]]", start):
                rows = _JsonReader(file, str(path), columns).rows()
            else:
                rows = _table_rows(file, str(path), columns)
            yield from rows
        except UnicodeError as error:
            raise TaskFileError(f"{path}: its encoding is unknown or broken; save it as UTF-8") from error


def _known_name(title: str, columns: Collection[str]) -> str:
    return name if (name := column_name(title)) in columns else title


def _unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the member {next(name for name in members if names.count(name) > 1)!r} is given twice")
    return members


class _JsonReader:
    """Holds one row's text at a time, and knows its line."""

    _decoder = json.JSONDecoder(object_pairs_hook=_unique_members)
    _space = re.compile(r"\s*")
    _scalar = r'(?:"[^"\\]*"|[\w.+-]+)'
    _wrapper = re.compile(rf'\{{\s*(?:"[^"\\]*"\s*:\s*{_scalar}\s*,\s*)*"(?:{"|".join(_WRAPPERS)})"\s*:\s*(?=\[\s*\{{)')

    def __init__(self, file: TextIO, source: str, columns: Collection[str]) -> None:
        self.file, self.source, self.columns = file, source, columns
        self.text, self.at, self.line = file.read(_CHUNK), 0, 1

    def fail(self, message: str, lines_on: int = 0) -> TaskFileError:
        return TaskFileError(f"{self.source}:{self.line + lines_on}: {message}")

    def read_more(self) -> bool:
        held = len(self.text) - self.at
        if held > MAX_ROW_CHARACTERS:
            raise self.fail(f"the row is longer than {MAX_ROW_CHARACTERS:,} characters")
        more = self.file.read(max(_CHUNK, held))
        self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def advance(self, end: int) -> None:
        self.line += self.text.count("\n", self.at, end)
        self.at = end

    def peek(self) -> str:
        while True:
            space = self._space.match(self.text, self.at)
            self.advance(space.end() if space else self.at)
            if self.at < len(self.text) or not self.read_more():
                return self.text[self.at : self.at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self.at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text cannot mend a fault that has a line ending after it.
                lines_on = self.text.count("\n", self.at, error.pos)
                hint = (
                    "; retype curly quotes as plain ones" if self.text[error.pos : error.pos + 1] in ("“", "”") else ""
                )
                if self.text.find("\n", error.pos) >= 0 or not self.read_more():
                    where = f", on line {self.line + lines_on}" if lines_on else ""
                    raise self.fail(
                        f"the row is not valid JSON: {error.msg.removesuffix(' at')}{where}{hint}"
                    ) from None
            except (ValueError, RecursionError) as error:
                raise self.fail(str(error)) from None
            else:
                self.advance(end)
                return value

    def row(self) -> Row:
        if self.peek() != "{":
            raise self.fail("expected a row, as a JSON object" if self.peek() else "the file ends too early")
        line = self.line
        pairs = [(_known_name(name, self.columns), value) for name, value in self.value().items()]
        try:
            return Row(_unique_members(pairs), self.source, line)
        except ValueError as error:
            raise self.fail(str(error), line - self.line) from None

    def array(self) -> Iterator[Row]:
        while not self.take("]"):
            yield self.row()
            self.take(",")

    def rows(self) -> Iterator[Row]:
        self.peek()
        wrapper = self._wrapper.match(self.text, self.at)
        if wrapper and not any(f'"{name}"' in wrapper[0] for name in {*self.columns} - {*_WRAPPERS, "title", "id"}):
            self.advance(wrapper.end() + 1)
            yield from self.array()
            while self.take(","):
                self.value()
                self.take(":")
                self.value()
            if not self.take("}"):
                raise self.fail("expected the } that ends the file")
        while self.peek():
            if self.take("["):
                yield from self.array()
            else:
                yield self.row()
                self.take(",")


def _find_header(lines: list[str], source: str, columns: Collection[str]) -> tuple[int, str]:
    """Its index and its delimiter."""

    def merit(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, delimiter = candidate
        cells = [column_name(cell) for cell in next(csv.reader([lines[index]], delimiter=delimiter), [])]
        known, filled = len({*cells} & {*columns}), sum(map(bool, cells))
        return known if columns else min(filled, 2), -index, filled

    best = max(itertools.product(range(len(lines)), _DELIMITERS), key=merit)
    if not merit(best)[0]:
        names = f", such as {', '.join(list(columns)[:3])}" if columns else ""
        raise TaskFileError(f"{source}:1: found no header that names the columns{names}")
    return best


def _table_rows(file: TextIO, source: str, columns: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    top = list(itertools.islice(file, MAX_LINES_ABOVE_HEADER + 1))
    if not "".join(top).strip():
        return
    skipped, delimiter = _find_header(top, source, columns)
    reader = csv.reader(itertools.chain(top[skipped:], file), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        header = [_known_name(title.strip(), columns) for title in next(reader)]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise TaskFileError(f"{source}:{line}: two columns are named {twice[0]!r}")
        line = skipped + reader.line_num + 1
        for cells in reader:
            filled = [
                (name, cell.strip())
                for name, cell in itertools.zip_longest(header, cells, fillvalue="")
                if cell.strip()
            ]
            row = Row({name: cell for name, cell in filled if name}, source, line, delimiter)
            if any(map(str.strip, cells[max(i for i, name in enumerate(header) if name) + 1 :])):
                raise row.error(
                    f"the row has more cells than the header; put quotes around text that holds {delimiter!r}"
                )
            if row.values and not all(column_name(cell) == column_name(name) for name, cell in filled):
                yield row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise TaskFileError(f"{source}:{line}: the row's quotes do not pair up ({error})") from None
