"""sbx-agent's loop turned inside out, for a trainer that owns the model: reset, step, final reward, close."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from .._connection import Json
from ..errors import Denied, InvalidParams, LimitExceeded, SbxError, TimedOut, Unsupported
from ..sandbox import Sandbox
from . import briefing
from .conversation import Conversation, Said, estimate_tokens
from .group import Group, Row
from .reply import CALLS_PER_REPLY, Call, Reply
from .reward import score

# In per cent of the token limit.
MOVE_ABOVE, MOVE_DOWN_TO, LAST_TURN_ABOVE = 80, 50, 90

SMALLEST_MOVED_TOKENS = 100
MOVED_FOLDER = "/tmp/observations"
FAILURES_BEFORE_NUDGE = 3
PICTURE_BYTES = 3_750_000
PICTURE_SIGNATURES = (b"\x89PNG\r\n", b"\xff\xd8\xff")

# These are about the call, which the model can change; it is not to blame for any other.
FOR_THE_MODEL = (Denied, InvalidParams, LimitExceeded, Unsupported, TimedOut)

Scorer = Callable[[str, Row], float]


@dataclass(frozen=True)
class Observation:
    messages: list[Json]  # all that follows the reply
    done: bool


class Environment:
    """One rollout at a time. A sandbox that breaks raises nothing: it ends the episode, whose reward is then None."""

    def __init__(self, group: Group, scorer: Scorer = score) -> None:
        self.group = group
        self.sandbox: Sandbox | None = None
        self._scorer = scorer
        self._settings = group.settings
        self._forget()

    def _forget(self) -> None:
        self.stop_reason: str | None = None  # submitted, step_limit, token_limit or error
        self.error: str | None = None
        self.answer: str | None = None
        self.turns = 0
        self.steps: list[Json] = []  # as in sbx-agent's trajectory
        self._conversation: Conversation | None = None
        self._stop_after_turn: str | None = None
        self._submitted = False
        self._submission: Json | None = None
        self._failures = 0

    @property
    def tools(self) -> list[Json]:
        return self.group.tools

    @property
    def messages(self) -> list[Json]:
        """What sbx-agent would send to the model now."""
        return self._conversation.messages() if self._conversation else []

    @property
    def done(self) -> bool:
        return self.stop_reason is not None

    def reset(self) -> Observation:
        self.close()
        self._forget()
        try:
            self.sandbox = self.group.fork()
        except SbxError as error:
            self._break(error)
            return Observation([], True)
        self._conversation = Conversation(self.group.system_prompt, self.tools, self.group.briefing.instance())
        if self._tokens_over(100) > 0:
            self.stop_reason = "token_limit"
        else:
            self._begin_turn()
        return Observation(self.messages, self.done)

    def step(self, action: Reply | str | Mapping[str, Any]) -> Observation:
        """Runs the calls of one reply: the model's text, or an assistant message in OpenAI's shape."""
        if self.done or not self.sandbox:
            raise ValueError("no episode is under way; call reset()")
        reply = Reply.of(action).with_written_calls(self.tools)
        self._talk.add_reply(reply)
        self.turns += 1
        first = len(self._talk.turns)
        if len(reply.calls) > CALLS_PER_REPLY:  # the model's own doing, so it must not be masked
            self.stop_reason = "step_limit"
            return Observation([], True)

        for index, call in enumerate(list(reply.calls) or [None]):
            if not self.done:
                self._take_step(call, "" if index else reply.text)
        if reply.cut:
            self._talk.add_note(briefing.CUT_OFF)
        if not self.done:
            self.stop_reason = "submitted" if self._submitted else self._stop_after_turn
        if not self.done:
            self._begin_turn()
        elif self.stop_reason == "submitted":
            self._fetch_answer()
        return Observation(self._talk.messages(first), self.done)

    def truncate(self) -> None:
        """Ends the episode at the token cap, for a caller that counts tokens exactly."""
        self.stop_reason = self.stop_reason or "token_limit"

    def compute_final_reward(self) -> float | None:
        """0 to 1, or None if the episode must be masked."""
        if not self.done:
            raise ValueError("the episode has not ended")
        if self.stop_reason == "error":
            return None
        return self._scorer(self.answer, self.group.row) if self.answer else 0.0

    def close(self) -> None:
        sandbox, self.sandbox = self.sandbox, None
        if sandbox:
            sandbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _talk(self) -> Conversation:
        assert self._conversation
        return self._conversation

    @property
    def _box(self) -> Sandbox:
        assert self.sandbox
        return self.sandbox

    def _break(self, error: SbxError) -> None:
        self.stop_reason, self.error = "error", str(error)

    def _tokens_over(self, percent: int) -> int:
        return self._talk.tokens() - self._settings.max_token_limit * percent // 100

    def _begin_turn(self) -> None:
        if self._settings.move_observations and self._tokens_over(MOVE_ABOVE) > 0:
            # What the model has not read yet goes only if it must.
            self._move_observations(self._talk.last_reply(), MOVE_DOWN_TO)
            self._move_observations(None, LAST_TURN_ABOVE)

        remaining = self._settings.max_steps - self.turns
        if remaining == 1:
            self._stop_after_turn = "step_limit"
        elif self.turns > 0 and self._tokens_over(LAST_TURN_ABOVE) > 0:
            self._stop_after_turn = "token_limit"
        last_turn = briefing.LAST_TURN.format(self.group.briefing.output_dir)
        self._talk.add_note(last_turn if self._stop_after_turn else briefing.STEPS_REMAINING.format(remaining))
        for turn in self._talk.turns[self._talk.last_reply() + 1 :]:
            if isinstance(turn, Said) and turn.step is not None and self.steps[turn.step]["metadata"].get("picture"):
                turn.add_note(briefing.PICTURE_REFUSED)

    def _move_observations(self, end: int | None, percent: int) -> None:
        excess = self._tokens_over(percent)
        for turn in self._talk.turns[:end]:
            if excess > 0 and isinstance(turn, Said):
                excess -= self._move_observation(turn)

    def _move_observation(self, turn: Said) -> int:
        """Returns the tokens saved. An observation that cannot be written, as on a full disk, stays."""
        tokens = estimate_tokens(turn.text)
        if turn.step is None or tokens < SMALLEST_MOVED_TOKENS:
            return 0
        path = f"{MOVED_FOLDER}/{turn.step + 1}.txt"
        try:
            self._box.upload(path, turn.text)
        except SbxError:
            return 0
        turn.text = briefing.MOVED.format(path)
        self.steps[turn.step]["metadata"]["moved_to"] = path
        return tokens - estimate_tokens(turn.text)

    def _take_step(self, call: Call | None, thought: str) -> None:
        action = {"function": call.name if call else "", "parameters": (call and call.parameters) or {}}
        metadata: Json = {"step": self.turns}
        observation = self._run(call, metadata) if call else briefing.NO_CALL
        repeated = self.steps and self.steps[-1]["action"] == action and self.steps[-1]["metadata"].get("ok") is False
        self._failures = self._failures + 1 if repeated and metadata.get("ok") is False else 1

        self._talk.turns.append(Said(observation, len(self.steps), call.id if call else None))
        self.steps.append({"thought": thought, "action": action, "observation": observation, "metadata": metadata})
        if self._failures >= FAILURES_BEFORE_NUDGE:
            self._talk.add_note(briefing.STUCK)

    def _run(self, call: Call, metadata: Json) -> str:
        try:
            result = self._box.call("tool_call", name=call.name, arguments=call.arguments)
        except SbxError as error:
            metadata |= {"ok": False, "error": error.name}
            if not isinstance(error, FOR_THE_MODEL):
                self._break(error)
            return str(error)

        ok = result.get("ok", True) and result.get("exit_code", 0) == 0
        metadata |= {"ok": ok} | {key: result[key] for key in ("tool", "exit_code") if result.get(key) is not None}
        self._submission = result if ok and result["tool"] == "submit" else None
        self._submitted |= self._submission is not None
        parameters = call.parameters or {}
        if result["tool"] == "editor" and parameters.get("command") == "view" and self._is_picture(parameters):
            metadata |= {"ok": True, "picture": True}
            return briefing.PICTURE
        return str(result["text"])

    def _is_picture(self, parameters: Json) -> bool:
        try:
            start = self._box.call("download", path=parameters.get("path"), length=len(PICTURE_SIGNATURES[0]))
        except (SbxError, ValueError):
            return False
        content = base64.b64decode(start["content_base64"])
        return start["size"] <= PICTURE_BYTES and content.startswith(PICTURE_SIGNATURES)

    def _fetch_answer(self) -> None:
        output_dir = self.group.briefing.output_dir
        try:
            if output_dir != briefing.OUTPUT_DIR:
                self.answer = self._box.submit(f"{output_dir}/answer.txt").answer
            if self.answer is None:
                self.answer = self._submission["answer"] if self._submission else self._box.submit().answer
        except SbxError as error:
            self._break(error)
