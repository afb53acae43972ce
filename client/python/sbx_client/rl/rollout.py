"""Plays many episodes side by side: all the replies of a turn are sampled together, then run together."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .._connection import Json
from ..capabilities import count_turns
from ..scoring import MissingChecker, ScoringError
from .environment import Environment, Observation, Scorer
from .group import Group, Row, Settings
from .reply import Reply
from .transcript import Chat, Sample, Transcript

THREADS = 64

Sampler = Callable[[Sequence[Sequence[int]], Sequence[int]], list[Sample]]
"""Gives a reply for each context, of at most its budget of tokens."""


@dataclass(frozen=True)
class Episode:
    transcript: Transcript
    record: Json  # a line of a run's episodes

    @property
    def reward(self) -> float | None:
        reward: float | None = self.record["reward"]
        return reward


def _verdict(scorer: Callable[[], float | None]) -> Json:
    try:
        return {"reward": scorer()}
    except MissingChecker:
        raise
    except ScoringError as error:
        return {"reward": None, "error": f"the answer could not be scored: {error}"}


def record_of(environment: Environment) -> Json:
    """Of an episode that has ended."""
    return {
        "id": environment.group.row.get("id"),
        "mode": "sandbox",
        "stop_reason": environment.stop_reason,
        "error": environment.error,
        **_verdict(environment.compute_final_reward),
        "answer": environment.answer,
        "turns": environment.turns,
        "use": count_turns(environment.steps),
        "messages": environment.messages,
        "tools": environment.tools,
    }


class Player:
    """An environment, and its episode as tokens."""

    def __init__(self, environment: Environment, chat: Chat, reply_tokens: int) -> None:
        self.environment = environment
        self.transcript = Transcript(chat, [])
        self._limit = environment.group.settings.max_token_limit
        self._reply_tokens = reply_tokens

    @property
    def budget(self) -> int:
        return min(self._reply_tokens, self._limit - len(self.transcript))

    def begin(self, observation: Observation, prompt_room: int = sys.maxsize, room: int = sys.maxsize) -> None:
        """A trainer may have only so much room for the prompt, and for all that follows it."""
        if not observation.done:
            self.transcript.prompt = self.transcript.chat.opening(observation.messages, self.environment.tools)
        self._limit = min(self._limit, len(self.transcript) + room)
        if self.budget <= 0 or len(self.transcript) > prompt_room:
            self.transcript.prompt = []
            self.environment.truncate()

    def read(self, sample: Sample) -> Reply:
        return self.transcript.add_sample(sample, self.environment.tools)

    def follow(self, observation: Observation) -> None:
        if not observation.done and not self.transcript.add_observation(observation.messages, self._limit):
            self.environment.truncate()

    def finish(self) -> Episode:
        """A trainer wants tokens even of an episode that had none. A masked one has none to learn from."""
        episode = Episode(self.transcript, record_of(self.environment))
        self.environment.close()
        transcript, filler = self.transcript, self.transcript.chat.tokenizer.eos_token_id
        episode.record["generated_tokens"] = sum(transcript.mask)
        transcript.prompt = transcript.prompt or [filler]
        if episode.reward is None or not transcript.completion:
            transcript.completion, transcript.mask, transcript.logprobs = [filler], [0], [0.0]
        return episode


@dataclass(frozen=True)
class Stage:
    """All that episodes need but their tasks and the model's weights."""

    settings: Settings
    scorer: Scorer
    chat: Chat
    reply_tokens: int

    def play(self, rows: Sequence[Row], sampler: Sampler) -> list[Episode]:
        """One episode for each row. Equal rows next to each other are a group."""
        with ThreadPoolExecutor(THREADS) as threads, contextlib.ExitStack() as stack:
            players = []
            for row, repeats in itertools.groupby(rows):
                group = stack.enter_context(Group(row, self.settings))
                environments = [stack.enter_context(Environment(group, self.scorer)) for _ in repeats]
                players += [Player(each, self.chat, self.reply_tokens) for each in environments]

            for player, opening in zip(players, threads.map(lambda p: p.environment.reset(), players), strict=True):
                player.begin(opening)
            while playing := [player for player in players if not player.environment.done]:
                samples = sampler([p.transcript.tokens for p in playing], [p.budget for p in playing])
                replies = [player.read(sample) for player, sample in zip(playing, samples, strict=True)]
                observations = threads.map(Environment.step, [p.environment for p in playing], replies)
                for player, observation in zip(playing, observations, strict=True):
                    player.follow(observation)
            return [player.finish() for player in players]

    def play_plain(self, rows: Sequence[Row], sampler: Sampler) -> list[Json]:
        """Without a sandbox: the rows have their documents in the problem, and the one reply is the answer."""
        limit = self.settings.max_token_limit
        prompts = [[{"role": "user", "content": row["problem_statement"]}] for row in rows]
        transcripts = [Transcript(self.chat, self.chat.opening(prompt)) for prompt in prompts]
        fit = [transcript for transcript in transcripts if len(transcript) < limit]
        budgets = [min(self.reply_tokens, limit - len(transcript)) for transcript in fit]
        samples = iter(sampler([transcript.tokens for transcript in fit], budgets) if fit else ())
        return [
            self._plain_record(row, prompt, each.add_sample(next(samples)) if len(each) < limit else Reply(cut=True))
            for row, prompt, each in zip(rows, prompts, transcripts, strict=True)
        ]

    def _plain_record(self, row: Row, prompt: list[Json], reply: Reply) -> Json:
        return {
            "id": row.get("id"),
            "mode": "plain",
            "stop_reason": "token_limit" if reply.cut else "submitted",
            "error": None,
            **_verdict(lambda: 0.0 if reply.cut or not reply.text.strip() else self.scorer(reply.text, row)),
            "answer": reply.text,
            "turns": 1,
            "messages": [*prompt, reply.message()],
        }
