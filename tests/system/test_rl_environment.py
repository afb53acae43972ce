"""The environment of sbx-rl: its forks, its rewards, and what it leaves behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sbx_client import Client, rl
from sbx_client.rl.advantages import leave_one_out, merge_equal
from sbx_client.rl.curves import summarise
from sbx_client.rl.rollout import record_of
from sbx_client.scoring import MissingChecker, ScoringError
from support import CHECKOUT, wait_until

ROW = {"id": "q", "problem_statement": "Which?", "ground_truth": "B,C", "input_files": {"1.txt": "B and C\n"}}
RESETS = int(os.environ.get("SBX_TEST_RESETS", 24))


def reply(*commands, submit=False):
    calls = [{"name": "bash", "arguments": {"command": command}} for command in commands]
    calls += [{"name": "submit", "arguments": {}}] * submit
    return {"role": "assistant", "content": None, "tool_calls": [{"function": call} for call in calls]}


def group_on(daemon, row=ROW, **settings):
    return rl.Group(row, rl.Settings("minimal", socket=str(daemon.socket), **settings))


def held(daemon):
    with Client(daemon.socket) as client:
        return len(client.sandboxes()), len(client.snapshots())


def stored(daemon):
    """The bytes and names in the daemon's state, but for its log and the few emptied folders that it keeps."""
    wait_until(lambda: daemon.info()["busy"] == 0, "sbxd to settle")
    files = [path.lstat() for path in daemon.state.rglob("*") if not {"audit.jsonl", "spares"} & {*path.parts}]
    return sum(file.st_blocks for file in files) * 512, len(files)


def test_a_groups_rollouts_are_independent_forks_of_one_snapshot(daemon):
    with group_on(daemon, ROW | {"setup": "cat /proc/sys/kernel/random/uuid >made"}) as group:
        environments = [rl.Environment(group) for _ in range(4)]
        with ThreadPoolExecutor() as threads:
            list(threads.map(rl.Environment.reset, environments))
        assert held(daemon) == (4, 1)
        seen = {
            each.step(reply("cat made documents/*; rm -r documents")).messages[0]["content"] for each in environments
        }
        assert len(seen) == 1 and "B and C" in seen.pop()

        environments[0].reset()
        assert "B and C" in environments[0].step(reply("cat documents/*")).messages[0]["content"]
        for environment in environments:
            environment.close()
    assert held(daemon) == (0, 0)


def test_the_right_answer_never_enters_the_sandbox_or_the_prompt(daemon):
    with group_on(daemon, ROW | {"ground_truth": "zq7-truth"}) as group, rl.Environment(group) as environment:
        environment.reset()
        environment.step(reply("grep -rs 'zq7-trut[h]' /testbed /tmp /root /proc/self/environ"))
        assert "zq7-truth" not in str(environment.messages)


@pytest.mark.parametrize(
    ("replies", "stop_reason", "reward"),
    [
        ([reply("echo C,B >output/answer.txt", submit=True)], "submitted", 1),
        (["Hm.", reply("echo B >answer.txt", submit=True)], "submitted", pytest.approx(2 / 3)),
        ([reply("echo A >answer.txt", submit=True)], "submitted", 0),
        ([reply(submit=True)], "submitted", 0),
        ([reply("echo B,C >answer.txt"), "Done.", "Done."], "step_limit", 0),
        ([reply("echo B,C >answer.txt"), "Done.", reply(submit=True)], "submitted", 1),
        ([reply("echo B,C >answer.txt; seq 3000"), "Done."], "token_limit", 0),
        ([reply(*["true"] * 129)], "step_limit", 0),
    ],
)
def test_the_reward_is_the_score_of_a_submitted_answer_and_zero_at_a_cap(daemon, replies, stop_reason, reward):
    group = group_on(daemon, max_steps=3, max_token_limit=2000, move_observations=False)
    with group, rl.Environment(group) as environment:
        environment.reset()
        with pytest.raises(ValueError, match="not ended"):
            environment.compute_final_reward()
        assert [environment.step(each).done for each in replies] == [False] * (len(replies) - 1) + [True]
        assert (environment.stop_reason, environment.compute_final_reward()) == (stop_reason, reward)
        with pytest.raises(ValueError, match="call reset"):
            environment.step("More.")


def test_no_text_that_a_model_can_sample_masks_its_episode(daemon):
    texts = ["\0", '{"name": "bash", "arguments": {"command": "\\u0000"}}', "[" * 100_000, "1" * 5000]
    texts += ['{"name": "b\\ud800", "arguments": {"command": "\\ud800"}}', '{"name": "bash", "arguments": NaN}']
    texts += ['{"name": "editor", "arguments": {"command": "view", "path": 1e999}}', "<function=></function>"]
    with group_on(daemon, max_steps=len(texts)) as group, rl.Environment(group) as environment:
        environment.reset()
        for text in texts:
            environment.step(text)
        assert (environment.stop_reason, environment.compute_final_reward()) == ("step_limit", 0)


def test_a_broken_sandbox_masks_its_episode_and_is_counted(daemon, client):
    records = []
    with group_on(daemon) as group, rl.Environment(group) as environment:
        for broken in (False, True):
            environment.reset()
            environment.step(reply("echo B,C >answer.txt"))
            if broken:
                client.call("destroy", sandbox=environment.sandbox.id)
            assert environment.step(reply(submit=True)).done
            records.append(record_of(environment))
    assert [(each["reward"], each["stop_reason"]) for each in records] == [(1, "submitted"), (None, "error")]
    assert summarise(records).items() >= {"episodes": 2, "masked": 1, "reward": 1}.items()


@pytest.mark.parametrize(("change", "cause"), [({"image": "absent"}, "absent"), ({"setup": "exit 7"}, "exit code 7")])
def test_a_sandbox_that_cannot_be_made_masks_its_episode(daemon, change, cause):
    with group_on(daemon, ROW | change) as group, rl.Environment(group) as environment:
        assert environment.reset().done
        assert environment.compute_final_reward() is None and cause in environment.error
        assert held(daemon) == (0, 0)


def test_a_failed_scorer_masks_and_a_missing_one_stops_the_run(daemon):
    faults = [MissingChecker("install it"), ScoringError("it crashed")]

    def scorer(answer, row):
        raise faults.pop()

    with group_on(daemon) as group, rl.Environment(group, scorer) as environment:
        environment.reset()
        environment.step(reply("echo B >answer.txt", submit=True))
        record = record_of(environment)
        assert record["reward"] is None and "it crashed" in record["error"]
        with pytest.raises(MissingChecker):
            record_of(environment)


def test_a_masked_episode_is_in_no_baseline():
    assert leave_one_out([1, 0, 0, None, 1, None, None, None], 4) == [1, -0.5, -0.5, 0, 0, 0, 0, 0]
    assert leave_one_out([0.1] * 7, 7) == [0] * 7
    assert merge_equal([1, -1, 1, -2, -1], "abaab") == [2, -2, 0, -2, 0]


TRAINER = """
import sys, time
from sbx_client import rl
row = {"problem_statement": "?", "input_files": {"1.txt": "x" * 100_000}}
groups = [rl.Group(row, rl.Settings("minimal", socket=sys.argv[1])) for _ in range(2)]
environments = [rl.Environment(group) for group in groups * 3]
for environment in environments:
    environment.reset()
print(flush=True)
environment.step('{"name": "bash", "arguments": {"command": "setsid sleep 600 & sleep 600"}}')
"""


def test_a_killed_trainer_leaves_no_sandbox_or_snapshot(start_daemon):
    daemon = start_daemon("--pool", "0")
    with group_on(daemon) as group:
        group.fork().close()
    before = stored(daemon)
    command = [sys.executable, "-Bc", TRAINER, daemon.socket]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=CHECKOUT / "client/python") as trainer:
        trainer.stdout.readline()
        during = held(daemon)
        trainer.send_signal(signal.SIGKILL)
    assert during == (6, 2)
    wait_until(lambda: held(daemon) == (0, 0), "the sandboxes and snapshots to go")
    wait_until(lambda: stored(daemon)[1] <= before[1], "their files to go")


@pytest.mark.timeout(60 + RESETS)
def test_many_resets_leave_disk_use_flat(start_daemon):
    daemon = start_daemon()

    def play(groups):
        for number in range(groups):
            row = ROW | {"input_files": {"1.txt": f"{number:7}\n" * 125_000}}
            with group_on(daemon, row) as group, rl.Environment(group) as environment:
                for _ in range(8):
                    environment.reset()
                    assert not environment.step(reply("cp documents/1.txt copy")).done

    play(2)
    size, names = stored(daemon)
    descriptors = len(os.listdir("/proc/self/fd"))
    play(RESETS // 8)
    assert held(daemon) == (0, 0) and len(os.listdir("/proc/self/fd")) <= descriptors
    # One group's layer would be a million bytes.
    wait_until(lambda: (now := stored(daemon))[0] < size + 500_000 and now[1] <= names, "the disk use of the start")
    print(f"\n{RESETS} resets: from {size:,} bytes in {names} files to {stored(daemon)[0]:,}")
