# mypy: disable-error-code="import-not-found", allow-subclassing-any
"""TRL's GRPO trainer, with episodes in sandboxes as its completions.

They come through `rollout_func`. TRL's `environment_factory` would describe the tools in its own words, and end an
episode at the first reply without a call, so a model would be trained on other observations than sbx-agent shows it.
"""

import functools
import os
from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from .._connection import Json
from . import models
from .advantages import leave_one_out, merge_equal
from .config import Config
from .curves import summarise
from .errors import RlError
from .rollout import Episode, Sampler, Stage
from .run_folder import RunFolder
from .sampler import LocalSampler
from .tasks import Task
from .transcript import Sample

BROKEN_BATCHES = 3  # in a row, before training stops

RECIPE = {
    "learning_rate": 1e-6,
    "lr_scheduler_type": "constant",
    "scale_rewards": "none",
    "epsilon": 0.2,
    "epsilon_high": 0.28,
    "beta": 0.0,
    "loss_type": "dapo",
    "temperature": 1.0,
    "disable_dropout": True,
    "per_device_train_batch_size": 1,
    "max_steps": 150,
    "save_steps": 10,
    "save_total_limit": 2,
    "logging_steps": 1,
    "report_to": "none",
    "disable_tqdm": True,
    "dataloader_pin_memory": False,
}
_DECIDED_ELSEWHERE = {
    "output_dir": "--out",
    "seed": "seed",
    "num_generations": "rollouts",
    "gradient_accumulation_steps": "prompts",
    "generation_batch_size": "prompts",
    "steps_per_generation": "prompts",
    "max_completion_length": "environment.max_tokens_per_call",
}
_VLLM_ONLY = {"top_p", "top_k", "min_p", "repetition_penalty", "generation_kwargs"}


def grpo_settings(config: Config, run: RunFolder) -> Any:
    for key in config.trainer.keys() & _DECIDED_ELSEWHERE:
        raise RlError(f"trainer.{key} follows from {_DECIDED_ELSEWHERE[key]}; set that instead")
    values: Json = RECIPE | config.trainer
    values.pop("model_init_kwargs", None)
    if values["scale_rewards"] != "none":
        raise RlError("trainer.scale_rewards cannot be set: the advantage is leave-one-out, without scaling")
    if not values.get("use_vllm") and (unused := values.keys() & _VLLM_ONLY):
        raise RlError(f"trainer.{min(unused)} needs trainer.use_vllm; without it only the temperature shapes sampling")
    processes = int(os.environ.get("WORLD_SIZE", 1))
    # Each process calls vLLM as often as its own episodes have turns, so none may wait there for another.
    shared = values.get("vllm_mode") == "server" or values.get("vllm_tensor_parallel_size", 1) > 1
    if processes > 1 and values.get("use_vllm") and shared:
        raise RlError("with several processes, each needs a vLLM of its own: vllm_mode colocate, on one GPU")
    episodes, rest = divmod(config.prompts * config.rollouts, processes * values["per_device_train_batch_size"])
    if rest or config.prompts % processes:
        raise RlError("prompts must be a multiple of the processes, and a process's episodes of its batch size")
    values |= {
        "output_dir": str(run.path),
        "seed": config.seed,
        "num_generations": config.rollouts,
        "gradient_accumulation_steps": episodes,
        "max_completion_length": config.reply_tokens,
    }
    return models.settings_of(GRPOConfig, values, "trainer")


def vllm_sampler(generation: Any, contexts: Sequence[Sequence[int]], budgets: Sequence[int]) -> list[Sample]:
    _, replies, logprobs, *_ = generation.generate(prompts=list(map(list, contexts)), images=None, num_generations=1)
    return [
        Sample(list(tokens[:budget]), [each[0] for each in chances[:budget]])
        for tokens, chances, budget in zip(replies, logprobs, budgets, strict=True)
    ]


def outcome(episode_reward: list[float | None], **_: object) -> list[float | None]:
    return episode_reward


class SandboxTrainer(GRPOTrainer):
    def __init__(self, config: Config, task: Task, run: RunFolder, socket: str | None = None) -> None:
        settings = grpo_settings(config, run)
        lora = models.with_lora(config.lora, "lora")
        model, chat = models.load(config.model, config.trainer)
        self.stage = Stage(config.settings(task.prompts, socket), task.score, chat, config.reply_tokens)
        self.episodes: list[Episode] = []
        self._rows = task.rows
        self._run = run
        self._broken_batches = 0
        self._own_tokens: Any = None
        os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
        super().__init__(
            model=model,
            args=settings,
            processing_class=chat.tokenizer,
            peft_config=lora,
            train_dataset=Dataset.from_dict({"prompt": [str(number) for number in range(len(task.rows))]}),
            reward_funcs=outcome,
            rollout_func=lambda numbers, _: self._play(numbers),
        )
        self.spare_logits = self.accelerator.device.type == "cpu" and not self.aux_loss_enabled

    def sampler(self) -> Sampler:
        if self.args.use_vllm:
            return functools.partial(vllm_sampler, self.vllm_generation)
        seed = hash((self.args.seed, self.state.global_step, self.accelerator.process_index))
        model = self.accelerator.unwrap_model(self.model)
        return LocalSampler(model, self.stage.chat.stop_tokens, self.args.temperature, seed)

    def _play(self, numbers: list[str]) -> Json:
        self.episodes = self.stage.play([self._rows[int(number)] for number in numbers], self.sampler())
        records = [episode.record for episode in self.episodes]
        self._run.save_episodes(self.state.global_step + 1, self.accelerator.process_index, records)
        for name, value in summarise(records).items():
            if value is not None:
                self._log_metric(f"sandbox/{name}", value)

        all_masked = all(episode.reward is None for episode in self.episodes)
        self._broken_batches = self._broken_batches + 1 if all_masked else 0
        if self._broken_batches >= BROKEN_BATCHES:
            raise RlError(f"every episode of {BROKEN_BATCHES} updates in a row was masked: {records[0]['error']}")
        transcripts = [episode.transcript for episode in self.episodes]
        return {
            "prompt_ids": [each.prompt for each in transcripts],
            "completion_ids": [each.completion for each in transcripts],
            "env_mask": [each.mask for each in transcripts],
            "logprobs": [each.logprobs for each in transcripts] if self.args.use_vllm else None,
            "episode_reward": [episode.reward for episode in self.episodes],
        }

    @property
    def _may_skip(self) -> bool:
        """Whether an episode without advantage adds nothing to the gradient, and no other process waits for it."""
        plain = not self.args.beta and not self.args.entropy_coef and not self.args.use_adaptive_entropy
        return bool(plain and not self.aux_loss_enabled and self.accelerator.num_processes == 1)

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch = super()._generate_and_score_completions(inputs)
        advantages = leave_one_out([episode.reward for episode in self.episodes], self.num_generations)
        if self._may_skip and not self.args.use_vllm:
            keys = [(tuple(each.transcript.tokens), tuple(each.transcript.mask)) for each in self.episodes]
            advantages = merge_equal(advantages, keys)
        return batch | {"advantages": batch["advantages"].new_tensor(advantages)}

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        if self._may_skip and not inputs["advantages"].any():
            return torch.zeros((), device=inputs["advantages"].device, requires_grad=True)
        self._own_tokens = inputs["completion_mask"] * inputs["tool_mask"] if self.spare_logits else None
        try:
            return super().compute_loss(model, inputs, *args, **options)
        finally:
            self._own_tokens = None

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: Any, attended: Any, *args: Any, **options: Any
    ) -> Any:
        """Without a GPU, TRL makes logits for every token, though most are masked: a third of a small model's work."""
        if self._own_tokens is None:
            return super()._get_per_token_logps_and_entropies(model, ids, attended, *args, **options)
        own = self._own_tokens.any(dim=0).nonzero()[:, 0]
        places = own + ids.size(1) - self._own_tokens.size(1)
        logits = model(input_ids=ids, attention_mask=attended, logits_to_keep=places - 1, use_cache=False).logits
        chances = (logits.float() / self.args.temperature).log_softmax(dim=-1)
        logps = chances.gather(-1, ids[:, places, None])[..., 0]
        entropies = -(chances.exp() * chances).sum(dim=-1).detach()
        nothing = logps.new_zeros(self._own_tokens.shape)
        return nothing.index_copy(1, own, logps), nothing.index_copy(1, own, entropies), None
