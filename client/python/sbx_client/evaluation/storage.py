"""The files of a run. Each is replaced whole or appended to, so that a kill at any moment loses no finished work."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

Json = dict[str, Any]


class EvalError(Exception):
    """Something that the user must put right. Its text says what."""


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]


def file_name(text: str) -> str:
    """Percent-encoded, as sbx-agent batch names a task's folder."""
    return re.sub(r"^[.-]|[^A-Za-z0-9_.-]", lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    draft = path.with_name(f".{path.name}.new")
    try:
        with draft.open("w", encoding="utf-8", errors="replace") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Json:
    """Empty if there is no such file."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise EvalError(f"{path} is damaged: {error}") from None
    if not isinstance(value, dict):
        raise EvalError(f"{path} is damaged: it holds no JSON object")
    return value


def write_lines(path: Path, values: Iterable[Json]) -> None:
    with replacing(path) as file:
        file.writelines(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def read_lines(path: Path) -> Iterator[Json]:
    """Nothing if there is no such file. A last line that was cut short is passed over."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                value = json.loads(line)
            except ValueError as error:
                if line.endswith(b"\n") and line.strip():
                    raise EvalError(f"{path}:{number} is damaged ({error}); remove the line") from None
            else:
                yield value


def drop_lines(path: Path, unwanted: Callable[[Json], bool]) -> int:
    count = sum(map(unwanted, read_lines(path)))
    if count:
        write_lines(path, (line for line in read_lines(path) if not unwanted(line)))
    return count


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EvalError(f"another sbx-eval is working in {folder}") from None
        yield
    finally:
        os.close(fd)
