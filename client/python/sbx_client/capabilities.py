"""What a model uses its sandbox for, told by patterns in its actions. They are a guide, and never part of a score."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

KINDS = ("external", "files", "computation")

_COMMAND = r"(?:^|[;&|(`]|\b(?:sudo|xargs|then|do|time|timeout \d+) )[ \t]{0,40}"
PATTERNS = {
    "external": re.compile(
        r"\b(?:pip3?|apt|apt-get|conda|mamba|micromamba|npm|gem|cargo|apk|uv)"
        r"(?: -\S{1,40}){0,8} (?:install|add|download)\b"
        rf"|{_COMMAND}(?:curl|wget|git clone)\b"
        r"|\b(?:requests|httpx)\.(?:get|post|Session|Client)\(|\burllib\.request\b|\burlopen\(|\bload_dataset\(",
        re.MULTILINE,
    ),
    "files": re.compile(
        rf"{_COMMAND}(?:cat(?! *(?:>|<<))|grep|egrep|rg|sed|awk|head|tail|less|more|find|ls|tree|wc|sort|uniq"
        r"|cut|diff|jq|unzip|tar|pdftotext)(?= |$)(?! *=)"
        r"|\bopen\((?![^)\n]{0,200}answer\.txt)|\.read_(?:text|bytes|csv|json|excel|parquet)\(|\bjson\.load\("
        r"|\bos\.(?:listdir|walk|scandir)\(|\br?glob\(",
        re.MULTILINE,
    ),
    "computation": re.compile(
        r"\b(?:import|from) (?:numpy|scipy|sympy|mpmath|math|cmath|fractions|decimal|itertools|statistics|networkx)\b"
        r"|\bfor \w+ in range\(|\b(?:sum|pow|divmod)\(|\bprint\([^'\"\n]{0,200}[\w)] ?(?:\*\*|//|[-+*/%]) ?[\w(]|\$\(\("
        rf"|{_COMMAND}(?:bc|dc|expr|factor|gcc|g\+\+|octave|Rscript|gp)(?= |$)(?! *=)",
        re.MULTILINE,
    ),
}
_CODE_PARAMETERS = ("command", "code", "file_text", "new_str")
_EDITORS = ("editor", "str_replace_editor", "file_editor")


def used(function: str, parameters: Mapping[str, Any]) -> set[str]:
    """The KINDS that one tool call shows. Writing the answer down is none of them."""
    if function in _EDITORS and parameters.get("command") == "view":
        return {"files"}
    if function in _EDITORS and str(parameters.get("path")).endswith("answer.txt"):
        return set()
    code = "\n".join(text for key in _CODE_PARAMETERS if isinstance(text := parameters.get(key), str))
    return {kind for kind, pattern in PATTERNS.items() if pattern.search(code)}


def count_turns(steps: Iterable[Mapping[str, Any]]) -> Counter[str]:
    """Of a trajectory's steps: "turns", the turns that show each of KINDS, and the "wandering" ones.

    A turn wanders if it calls no tool, or only repeats earlier calls and sees what they saw.
    """
    turns: dict[int, set[str]] = {}
    seen = set()
    for position, step in enumerate(steps):
        function, parameters = step["action"]["function"], step["action"]["parameters"]
        marks = turns.setdefault(step.get("metadata", {}).get("step", position), {"turns", "wandering"})
        marks |= used(function, parameters)
        event = json.dumps([function, parameters, step.get("observation")], sort_keys=True)
        if function and event not in seen:
            marks.discard("wandering")
        seen.add(event)
    return Counter(mark for marks in turns.values() for mark in marks)
