"""sbx-rl's agent loop and advantage, as verl loads and calls them."""

import contextlib
import os
from pathlib import Path

import pytest

os.environ["VERL_USE_EXTERNAL_MODULES"] = "sbx_client.rl.verl"

import tiny  # noqa: E402
from verl.trainer.ppo.ray_trainer import compute_advantage  # noqa: E402
from worker import ROLLOUTS, roll_out  # noqa: E402

from sbx_client.rl.cli import main  # noqa: E402
from support.ray_cluster import Cluster  # noqa: E402

pytestmark = pytest.mark.timeout(900)


def prepare(folder, *flags):
    tiny.make_model(folder / "model")
    flags += ("--config", "cpu", "--set", "environment.image=minimal", "--set", "environment.max_tokens_per_call=2")
    assert main(["verl-data", str(tiny.make_task(folder)), "--out", str(folder / "data"), *flags]) == 0


def test_a_batch_has_masks_and_rewards_and_a_broken_episode_is_in_no_baseline(daemon, client, tmp_path):
    def break_one():
        sandboxes = client.call("list")["sandboxes"]
        assert (len(sandboxes), len(client.call("snapshot_list")["snapshots"])) == (2 * ROLLOUTS, 2)
        client.call("destroy", sandbox=sandboxes[0]["sandbox"])

    prepare(tmp_path, "--socket", str(daemon.socket))
    output, tokenizer = roll_out(tmp_path, break_one)
    assert not client.call("list")["sandboxes"] and not client.call("snapshot_list")["snapshots"]

    masked, batch = output.non_tensor_batch["masked"], output.batch
    rewards = batch["rm_scores"].sum(dim=-1).tolist()
    assert masked.sum() == 1
    for row, broken in enumerate(masked):
        own = batch["response_mask"][row].bool()
        said = tokenizer.convert_ids_to_tokens(batch["responses"][row][own])
        assert said == ([] if broken else [tiny.LOOK, tiny.END, tiny.RIGHT if rewards[row] else tiny.WRONG, tiny.END])
        assert batch["rollout_log_probs"][row][own].tolist() == [-1, -2] * (len(said) // 2)
        assert broken or f"<tool>{tiny.SECRET}" in tokenizer.decode(batch["responses"][row])

    batch["token_level_rewards"] = batch["rm_scores"]
    advantages = compute_advantage(output, "sbx_leave_one_out").batch["advantages"][:, 0].tolist()
    for row, broken in enumerate(masked):
        others = [
            rewards[n] for n in range(len(masked)) if n // ROLLOUTS == row // ROLLOUTS and n != row and not masked[n]
        ]
        assert advantages[row] == pytest.approx(0 if broken else rewards[row] - sum(others) / len(others))
    assert any(advantages)


def test_verls_response_length_is_a_token_cap(daemon, tmp_path):
    prepare(tmp_path, "--socket", str(daemon.socket))
    output, _ = roll_out(tmp_path, lambda: None, response_length=16)
    assert output.batch["response_mask"].sum(dim=-1).tolist() == [2] * 2 * ROLLOUTS
    assert not output.batch["rm_scores"].any() and not output.non_tensor_batch["masked"].any()


def test_groups_spread_over_ray_nodes(prefix, daemon, start_daemon, scratch):
    daemons = [daemon, start_daemon()]
    prepare(scratch, "--ray")
    here = Path(__file__).parent
    with contextlib.closing(Cluster(prefix)) as cluster:
        for number, each in enumerate(daemons):
            cluster.add(f"node{number}", each, ROLLOUTS)
        cluster.python(
            f"""
            sys.path += [{str(here)!r}, {str(here.with_name("rl"))!r}]
            from worker import ROLLOUTS, roll_out

            def each_node_has_a_group():
                for socket in {[str(each.socket) for each in daemons]}:
                    with sbx_client.Client(socket) as node:
                        assert (len(node.sandboxes()), len(node.snapshots())) == (ROLLOUTS, 1)

            output, _ = roll_out(pathlib.Path.cwd(), each_node_has_a_group)
            assert output.batch["rm_scores"].sum() == 6 and not output.non_tensor_batch["masked"].any()
            free_slots(2 * ROLLOUTS)
            """,
            scratch,
        )
