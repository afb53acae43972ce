"""sbx-rl evaluate: a model's episodes on held-out tasks, with a sandbox and without."""

import itertools
from collections.abc import Iterator

from .._connection import Json
from . import models
from .config import Config
from .rollout import Stage
from .sampler import LocalSampler
from .tasks import Task


def evaluate(config: Config, task: Task, limit: int | None, repeats: int, socket: str | None) -> Iterator[Json]:
    """Samples as training does, and as many episodes at once."""
    model, chat = models.load_for_sampling(config.model, config.trainer)
    stage = Stage(config.settings(task.prompts, socket), task.score, chat, config.reply_tokens)
    numbers = (number for number in range(len(task.rows))[:limit] for _ in range(repeats))
    for seed in itertools.count(config.seed << 32):
        batch = list(itertools.islice(numbers, config.prompts * config.rollouts))
        if not batch:
            return
        sampler = LocalSampler(model, chat.stop_tokens, config.trainer.get("temperature", 1.0), seed)
        yield from (episode.record for episode in stage.play([task.rows[number] for number in batch], sampler))
        yield from stage.play_plain([task.plain_rows[number] for number in batch], sampler)
