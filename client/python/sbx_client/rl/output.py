"""Where results may go, and folders that appear whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from .errors import RlError


def file_for(path: Path) -> Path:
    """What to replace, so as to write `path`."""
    if path.exists() and not path.is_file():
        raise RlError(f"{path} is no regular file")
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    return path.resolve()


def check_new(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise RlError(f"{path} exists already; remove it, or name another folder")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which then takes that name."""
    check_new(path)
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}.new")
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
