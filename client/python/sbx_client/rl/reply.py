"""A model's reply and the calls in it, read as client/agent/openai.c and text_calls.c read them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .._connection import Json

CALLS_PER_REPLY = 128

_MARKERS = ("<tool_call>", "[TOOL_CALLS]", "<|python_tag|>", "```json", "```tool_call")
_FUNCTION = re.compile(r"<function=(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>]*)>(.*?)</parameter>", re.DOTALL)
_SPACE = re.compile(r"[\x00-\x20]*")


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_lenient = json.JSONDecoder(strict=False, parse_constant=_no_constant)


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_no_constant)
    except (ValueError, RecursionError):
        return None


def _sendable(text: str) -> str:
    """The protocol refuses NUL and half a surrogate pair, both of which a sampled reply can spell."""
    return text.partition("\0")[0].encode(errors="replace").decode()


@dataclass(frozen=True)
class Call:
    """One that was only written in the reply's text has no id, and is answered in a user message."""

    name: str
    arguments: str
    id: str | None = None

    @classmethod
    def of(cls, name: str, arguments: object, id: str | None = None) -> Self:
        text = arguments if isinstance(arguments, str) else "" if arguments is None else compact(arguments)
        return cls(_sendable(name), _sendable(text) if text.strip() else "{}", id)

    @property
    def parameters(self) -> Json | None:
        parsed = _parse(self.arguments)
        return parsed if isinstance(parsed, dict) else None


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = field(default_factory=tuple)
    cut: bool = False  # at its length limit
    prompt_tokens: int = 0  # if known, they sharpen the estimate of the conversation's size

    @classmethod
    def of(cls, action: "Reply | str | Mapping[str, Any]") -> "Reply":
        """From the model's text, or an assistant message in OpenAI's shape."""
        if isinstance(action, Reply):
            return action
        if isinstance(action, str):
            return cls(action)
        calls = []
        for index, call in enumerate(action.get("tool_calls") or []):
            function = call.get("function") or {}
            name = function.get("name") or "unnamed"
            calls.append(Call.of(name, function.get("arguments"), call.get("id") or f"call_{index}"))
        return cls(action.get("content") or "", calls)

    def with_written_calls(self, tools: Sequence[Json]) -> Self:
        return self if self.calls else replace(self, calls=written_calls(self.text, tools))

    def as_served(self, tools: Sequence[Json], prefix: str) -> Self:
        """As from a server that has a parser for its model: the calls leave the text, and get ids."""
        calls = written_calls(self.text, tools)
        if not calls:
            return self
        before, end, rest = self.text.rpartition("</think>")
        starts = [rest.find(marker) for marker in (*_MARKERS, "<function=") if marker in rest]
        text = (before + end + rest[: min(starts, default=0)]).rstrip()
        return replace(self, text=text, calls=[replace(call, id=f"{prefix}_{n}") for n, call in enumerate(calls)])

    def message(self) -> Json:
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": "{}" if call.parameters is None else call.arguments},
            }
            for call in self.calls
            if call.id
        ]
        return {"role": "assistant", "content": self.text} | ({"tool_calls": calls} if calls else {})


def _json_calls(text: str, start: int, tagged: bool) -> tuple[list[Call], int]:
    """The calls in the JSON at `start`, and where it ends."""
    space = _SPACE.match(text, start)
    try:
        value, end = _lenient.raw_decode(text, space.end() if space else start)
    except json.JSONDecodeError as error:
        return [], error.pos
    except (ValueError, RecursionError):
        return [], start
    calls = []
    for item in value if isinstance(value, list) else [value]:
        call = (item.get("function") or item) if isinstance(item, dict) else None
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            continue
        arguments = call.get("arguments") if call.get("arguments") is not None else call.get("parameters")
        if arguments is not None or tagged:
            calls.append(Call.of(call["name"], arguments))
    return calls, end


def _marked_calls(text: str, marker: str) -> Iterator[Call]:
    at = 0
    for _ in range(CALLS_PER_REPLY + 1):
        if (at := text.find(marker, at)) < 0:
            return
        calls, at = _json_calls(text, at + len(marker), tagged=not marker.startswith("```"))
        yield from calls


def _takes_text(tools: Sequence[Json], key: str) -> bool:
    for tool in tools:
        if shape := tool["function"]["parameters"]["properties"].get(key):
            return bool(shape.get("type", "string") == "string")
    return True


def _function_calls(text: str, tools: Sequence[Json]) -> Iterator[Call]:
    for body in _FUNCTION.findall(text):
        if "<parameter=" in _PARAMETER.sub("", body):
            continue
        arguments = {}
        for key, value in _PARAMETER.findall(body):
            value = value.removeprefix("\n").removesuffix("\n")
            parsed = None if _takes_text(tools, key) else _parse(value)
            arguments[key] = value if parsed is None else parsed
        yield Call.of(body.partition(">")[0], arguments)


def written_calls(text: str, tools: Sequence[Json]) -> list[Call]:
    """The calls that a reply spells out in its text."""
    if "</think>" in text:
        text = text.partition("</think>")[2]
    elif text.lstrip().startswith("<think>"):
        return []
    calls = _json_calls(text, 0, tagged=False)[0]
    for marker in _MARKERS:
        calls = calls or list(_marked_calls(text, marker))
    return calls or list(_function_calls(text, tools))
