"""verl's own configuration, data set and rollout worker, around a scripted model server."""

import asyncio
from pathlib import Path
from unittest import mock

import hydra
import numpy
import verl
from tiny import END, LOOK, RIGHT, WRONG
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.llm_server import LLMServerClient
from verl.workers.rollout.replica import TokenOutput

ROLLOUTS = 4


def roll_out(folder, meanwhile, response_length=512):
    """Two prompts. Each rollout reads its files, and then all but every fourth answer rightly.

    `meanwhile` is called once, in a thread, when every rollout has its sandbox. Returns the batch and the tokenizer.
    """
    rollout = {"name": "vllm", "n": ROLLOUTS, "calculate_log_probs": True, "prompt_length": 512}
    rollout |= {"response_length": response_length, "agent.agent_loop_config_path": folder / "data/agent.yaml"}
    overrides = [f"actor_rollout_ref.rollout.{key}={value}" for key, value in rollout.items()]
    overrides += [f"actor_rollout_ref.model.path={folder}/model", f"+data.cache_dir={folder}/cache"]
    with hydra.initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        config = hydra.compose("ppo_trainer", overrides)

    async def play():
        server = mock.create_autospec(LLMServerClient, instance=True)
        worker = AgentLoopWorker(config, server)
        numbers, together = {}, asyncio.Barrier(2 * ROLLOUTS)

        async def generate(request_id, *, prompt_ids, sampling_params):
            assert sampling_params["max_tokens"] == 2
            reply = LOOK if request_id not in numbers else RIGHT if numbers[request_id] % ROLLOUTS else WRONG
            if request_id not in numbers:
                numbers[request_id] = len(numbers)
                if await together.wait() == 0:
                    await asyncio.to_thread(meanwhile)
                await together.wait()
            versions = {"min_global_steps": 3, "max_global_steps": 3}
            tokens = worker.tokenizer.convert_tokens_to_ids([reply, END])
            return TokenOutput(token_ids=tokens, log_probs=[-1, -2], extra_fields=versions)

        server.generate.side_effect = generate
        rows = RLHFDataset(str(folder / "data/train.jsonl"), worker.tokenizer, config.data)
        batch = verl.DataProto.from_single_dict(collate_fn([rows[0], rows[1]]))
        batch.non_tensor_batch["uid"] = numpy.array(["first", "second"], dtype=object)
        return await worker.generate_sequences(batch.repeat(ROLLOUTS)), worker.tokenizer

    return asyncio.run(play())
