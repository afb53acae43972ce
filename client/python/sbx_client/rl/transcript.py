"""An episode as the tokens that the model read and wrote.

Sampled tokens are kept as they came and never encoded again, and what the environment says is appended to them. The
mask is 1 for the first kind and 0 for the second.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._connection import Json
from .errors import RlError
from .reply import Reply

_REPLY_MARK = "8f1c-the-reply-ends-here"
_PROBE_TOOL = {
    "type": "function",
    "function": {"name": "probe_8f1c", "description": "", "parameters": {"type": "object", "properties": {}}},
}


@dataclass(frozen=True)
class Sample:
    tokens: list[int]
    logprobs: list[float] | None = None


def for_templates(message: Json) -> Json:
    """Chat templates take a call's arguments as an object, where OpenAI's API has text."""
    calls = [
        call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls", [])
    ]
    return message | {"tool_calls": calls} if calls else message


class Chat:
    """A tokenizer and its chat template."""

    def __init__(self, tokenizer: Any, stop_tokens: Collection[int] = (), options: Mapping[str, Any] | None = None):
        if not tokenizer.chat_template:
            raise RlError("the model has no chat template; use its instruction-tuned form")
        self.tokenizer = tokenizer
        self.stop_tokens = {tokenizer.eos_token_id, *stop_tokens}
        self._options = options or {}
        self.knows_tools = "probe_8f1c" in self._render([{"role": "user", "content": "?"}], [_PROBE_TOOL])

    def opening(self, messages: Sequence[Json], tools: Sequence[Json] = ()) -> list[int]:
        return self.encode(self._render(messages, tools))

    def following(self, messages: Sequence[Json]) -> list[int]:
        """From the token that ends a reply to where the next reply starts."""
        before = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _REPLY_MARK}]
        _, mark, rest = self._render([*before, *messages]).rpartition(_REPLY_MARK)
        if not mark:
            raise RlError("the model's chat template leaves earlier replies out")
        return self.encode(rest)

    def written(self, message: Json) -> list[int]:
        """The tokens that a model would have sampled for this reply."""
        question = [{"role": "user", "content": "?"}]
        start, whole = self._render(question), self._render([*question, for_templates(message)], prompt=False)
        if not whole.startswith(start) or (message.get("tool_calls") and not self.knows_tools):
            raise RlError("the model's chat template cannot write this reply; spell its calls out in its text")
        tokens = self.encode(whole[len(start) :])
        ends = [index for index, token in enumerate(tokens) if token in self.stop_tokens]
        return tokens[: ends[-1] + 1] if ends else tokens

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def _render(self, messages: Sequence[Json], tools: Sequence[Json] = (), prompt: bool = True) -> str:
        options = {"tools": list(tools) or None, "add_generation_prompt": prompt, **self._options}
        return str(self.tokenizer.apply_chat_template(list(messages), tokenize=False, **options))


@dataclass
class Transcript:
    chat: Chat
    prompt: list[int]
    completion: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.prompt) + len(self.completion)

    @property
    def tokens(self) -> list[int]:
        return self.prompt + self.completion

    def add_sample(self, sample: Sample, tools: Sequence[Json] = ()) -> Reply:
        """Returns the reply as a server of this model would give it."""
        cut = not sample.tokens or sample.tokens[-1] not in self.chat.stop_tokens
        text = self.chat.tokenizer.decode(sample.tokens if cut else sample.tokens[:-1])
        reply = Reply(text, cut=cut, prompt_tokens=len(self))
        self._extend(sample.tokens, 1, sample.logprobs)
        return reply.as_served(tools, f"call_{len(self)}") if tools and self.chat.knows_tools else reply

    def add_observation(self, messages: Sequence[Json], limit: int) -> bool:
        """Adds nothing and returns False if it would leave no room for a reply."""
        tokens = self.chat.following(messages)
        if self.completion and self.completion[-1] in self.chat.stop_tokens and tokens[0] in self.chat.stop_tokens:
            tokens = tokens[1:]
        if len(self) + len(tokens) >= limit:
            return False
        self._extend(tokens, 0)
        return True

    def _extend(self, tokens: list[int], mask: int, logprobs: list[float] | None = None) -> None:
        self.completion += tokens
        self.mask += [mask] * len(tokens)
        self.logprobs += logprobs or [0.0] * len(tokens)
