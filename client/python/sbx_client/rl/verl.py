# mypy: disable-error-code="import-not-found", allow-subclassing-any
"""For verl: an agent loop whose episodes run in sandboxes, and an advantage that leaves masked episodes out.

It is a loop and not a tool, because verl makes and releases a tool around every call, and a sandbox must last an
episode. verl makes a loop for each rollout, so what rollouts share is kept in this module.
"""

import asyncio
import contextlib
import functools
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from .._adapters import needs_extra
from .._connection import Json
from ..capabilities import KINDS
from ..ray import RemoteSandbox
from .advantages import leave_one_out
from .config import REPLY_TOKENS, training_settings
from .environment import Environment
from .errors import RlError
from .group import Group, Row, Settings
from .rollout import Player
from .tasks import Task
from .transcript import Chat, Sample

with needs_extra("verl"):
    from omegaconf import OmegaConf
    from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
    from verl.trainer.ppo.core_algos import register_adv_est

T = TypeVar("T")

# One for each rollout of a worker, so that those that wait for room never hold up those that would make it.
THREADS = 16384

_threads = ThreadPoolExecutor(THREADS)
_task = functools.cache(Task)
_groups: dict[object, Group] = {}
_members: Counter[object] = Counter()


async def _in_thread(function: Callable[..., T], *arguments: object) -> T:
    """A cancel waits for the call, or a sandbox that it is making would be left open."""
    call = asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        await asyncio.wait([call])
        raise


@contextlib.asynccontextmanager
async def _shared_group(key: object, row: Row, settings: Settings) -> AsyncIterator[Group]:
    """One for all of this worker's rollouts of a row that overlap."""
    if not _members[key]:
        _groups[key] = Group(row, settings)
    _members[key] += 1
    try:
        yield _groups[key]
    finally:
        _members[key] -= 1
        if not _members[key]:
            del _members[key]
            await _in_thread(_groups.pop(key).close)


class SandboxAgentLoop(AgentLoopBase):
    """Its own arguments come from agent.yaml, which `sbx-rl verl-data` writes."""

    def __init__(
        self,
        *args: Any,
        task: str,
        environment: Any = None,
        socket: str | None = None,
        ray: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self._folder = Path(task)
        self._environment: Json = OmegaConf.to_container(OmegaConf.create(environment or {}))
        self._socket = socket
        self._on_ray = ray

    async def run(self, sampling_params: dict[str, Any], **fields: Any) -> Any:
        wanted = fields["extra_info"]
        task = _task(self._folder, wanted["split"])
        row = task.rows[wanted["index"]] if wanted["index"] < len(task.rows) else {}
        if row.get("id") != wanted["id"]:
            raise RlError(f"{self._folder} has changed; run `sbx-rl verl-data` again")
        settings = training_settings(self._environment, task.prompts, self._socket)
        if self._on_ray:
            settings = replace(settings, sandboxes=functools.partial(RemoteSandbox, slots=self.rollout_config.n))
        chat = Chat(self.tokenizer, options=self.apply_chat_template_kwargs)

        async with _shared_group((self._folder, wanted["split"], wanted["id"]), row, settings) as group:
            environment = Environment(group, task.score)
            try:
                player = Player(environment, chat, self._environment.get("max_tokens_per_call", REPLY_TOKENS))
                return await self._play(player, sampling_params)
            finally:
                await _in_thread(environment.close)

    async def _play(self, player: Player, sampling_params: Mapping[str, Any]) -> Any:
        environment, request = player.environment, uuid.uuid4().hex
        started, generating = time.perf_counter(), 0.0
        extra: Json = {}
        opening = await _in_thread(environment.reset)
        player.begin(opening, self.rollout_config.prompt_length, self.rollout_config.response_length)
        while not environment.done:
            asked = time.perf_counter()
            output = await self.server_manager.generate(
                request_id=request,
                prompt_ids=player.transcript.tokens,
                sampling_params={**sampling_params, "max_tokens": player.budget},
            )
            generating += time.perf_counter() - asked
            # The versions of the weights that wrote the first reply and the last.
            extra |= {key: value for key, value in output.extra_fields.items() if key != "min_global_steps"}
            extra.setdefault("min_global_steps", output.extra_fields.get("min_global_steps"))
            reply = player.read(Sample(output.token_ids, output.log_probs))
            player.follow(await _in_thread(environment.step, reply))

        episode = await _in_thread(player.finish)
        counts = {key: episode.record["use"][key] for key in (*KINDS, "wandering")}
        shown = {"masked": int(episode.reward is None), "turns": environment.turns, **counts}
        return AgentLoopOutput(
            prompt_ids=episode.transcript.prompt,
            response_ids=episode.transcript.completion,
            response_mask=episode.transcript.mask,
            response_logprobs=episode.transcript.logprobs if sampling_params.get("logprobs") else None,
            reward_score=episode.reward or 0.0,
            num_turns=2 * environment.turns,
            metrics={"generate_sequences": generating, "tool_calls": time.perf_counter() - started - generating},
            extra_fields=extra | {"reward_extra_info": shown, "sandbox_error": episode.record["error"]},
        )


def advantage(token_level_rewards: Any, response_mask: Any, index: Sequence[object], **_: object) -> tuple[Any, Any]:
    """verl's rloo, but that an episode with no token of the model's is in no baseline."""
    scores, counted = token_level_rewards.sum(dim=-1).tolist(), response_mask.any(dim=-1).tolist()
    groups = defaultdict(list)
    for position, prompt in enumerate(index):
        groups[prompt].append(position)
    advantages = token_level_rewards.new_zeros(len(scores))
    for positions in groups.values():
        rewards = [scores[each] if counted[each] else None for each in positions]
        advantages[positions] = advantages.new_tensor(leave_one_out(rewards, len(rewards)))
    advantages = advantages.unsqueeze(-1) * response_mask
    return advantages, advantages


register_adv_est("sbx_leave_one_out")(advantage)
