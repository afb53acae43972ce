"""An episode's turns as chat messages, and their size as client/agent/conversation.c estimates it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from .._connection import Json
from .reply import Reply, compact

TURN_TOKENS = 4


def estimate_tokens(text: str) -> int:
    """Four ASCII characters, or one other character, to a token."""
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 4 * (len(text) - plain) + 3) // 4


@dataclass
class Said:
    """A turn of ours: the task, or an observation."""

    text: str
    step: int | None = None
    call_id: str | None = None
    note: str = ""

    def add_note(self, note: str) -> None:
        self.note += "\n\n" + note


def _size(turn: Said | Reply) -> int:
    if isinstance(turn, Said):
        return TURN_TOKENS + estimate_tokens(turn.text) + estimate_tokens(turn.note)
    calls = sum(TURN_TOKENS + estimate_tokens(call.arguments) for call in turn.calls if call.id)
    return TURN_TOKENS + estimate_tokens(turn.text) + calls


def _our_messages(turns: Sequence[Said]) -> list[Json]:
    """Many chat templates refuse two user messages in a row."""
    messages = [{"role": "tool", "content": t.text + t.note, "tool_call_id": t.call_id} for t in turns if t.call_id]
    said = ""
    for turn in turns:
        if not turn.call_id:
            said += (said and "\n\n") + turn.text + turn.note
    return messages + ([{"role": "user", "content": said}] if said else [])


class Conversation:
    def __init__(self, system: str, tools: Sequence[Json], task: str) -> None:
        self.system = system
        self.turns: list[Said | Reply] = [Said(task)]
        self._fixed_tokens = estimate_tokens(system) + estimate_tokens(compact(tools))
        self._unseen_tokens = 0

    def tokens(self) -> int:
        return self._fixed_tokens + sum(map(_size, self.turns)) + self._unseen_tokens

    def add_reply(self, reply: Reply) -> None:
        self._unseen_tokens = max(reply.prompt_tokens - (self.tokens() - self._unseen_tokens), 0)
        self.turns.append(reply)

    def add_note(self, note: str) -> None:
        last = self.turns[-1]
        assert isinstance(last, Said)
        last.add_note(note)

    def last_reply(self) -> int:
        """Its index, or -1."""
        return max((index for index, turn in enumerate(self.turns) if isinstance(turn, Reply)), default=-1)

    def messages(self, start: int = 0) -> list[Json]:
        messages = [{"role": "system", "content": self.system}] if start == 0 else []
        for _, run in itertools.groupby(self.turns[start:], type):
            turns = list(run)
            messages += [turn.message() for turn in turns if isinstance(turn, Reply)]
            messages += _our_messages([turn for turn in turns if isinstance(turn, Said)])
        return messages
