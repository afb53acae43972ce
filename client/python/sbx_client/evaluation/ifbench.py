"""IFBench's own checker, from a checkout or a package that the user names."""

import contextlib
import functools
import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from ..scoring import MissingChecker, ScoringError


def instructions(truth: str) -> tuple[list[str], list[dict[str, Any]]]:
    """A data set's table gives every instruction all the arguments, with null for those that it does not take."""
    try:
        rules = json.loads(truth)
        names = list(rules["instruction_id_list"])
        arguments = [{key: value for key, value in each.items() if value is not None} for each in rules["kwargs"]]
        if names and len(names) == len(arguments):
            return names, arguments
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise ScoringError("ground_truth must be JSON with instruction_id_list, and as many kwargs")


@functools.cache
def _load(place: str) -> ModuleType | MissingChecker:
    folder = Path(place).expanduser()
    if folder.is_dir():
        sys.path.insert(0, str(folder.resolve()))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return importlib.import_module(
                "evaluation_lib" if folder.is_dir() or "/" in place else f"{place}.evaluation_lib"
            )
    except Exception as error:
        return MissingChecker(
            f"IFBench's checker cannot be loaded from {place} ({error}); "
            "install its requirements, and name its checkout or package with --ifbench or IFBENCH_PATH"
        )


def follows(place: str | None, prompt: str, answer: str, truth: str) -> float:
    """1 if the answer follows every instruction by the loose rules."""
    library = _load(place or os.environ.get("IFBENCH_PATH") or "~/IFBench")
    if isinstance(library, MissingChecker):
        raise MissingChecker(str(library))
    names, arguments = instructions(truth)
    if unknown := [name for name in names if name not in library.instructions_registry.INSTRUCTION_DICT]:
        raise MissingChecker(f"this IFBench has no checker for {unknown[0]}")
    example = library.InputExample(key=0, instruction_id_list=names, prompt=prompt, kwargs=arguments)
    return float(library.test_instruction_following_loose(example, {prompt: answer}).follow_all_instructions)
