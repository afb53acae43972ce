"""The same replies go to sbx-agent and to the environment of sbx-rl, and each must show the model the same things."""

import base64
import json
import random

import pytest

from sbx_client import rl
from support.agent import png
from support.agent_fixtures import model  # noqa: F401
from support.model_server import SUBMIT, LlamaCpp, Reply, answer, bash, editor

ROW = {"id": 1, "problem_statement": "Who is {first}?", "input_files": {"a.txt": "Ada\n", "deep/ü.txt": "Bö\r\n"}}


class Roomy(LlamaCpp):
    context = 1_000_000


def said(messages):
    """Without the ids of calls, which a server makes up."""
    return [
        (message["role"], message["content"] or "", [call["function"] for call in message.get("tool_calls", [])])
        for message in messages
    ]


def as_action(reply):
    texts = [(name, each if isinstance(each, str) else json.dumps(each)) for name, each in reply.calls]
    message = {"tool_calls": [{"function": {"name": name, "arguments": text}} for name, text in texts]}
    calls = rl.Reply.of(message).calls
    return rl.Reply(reply.text, calls, reply.cut, reply.prompt_tokens)


@pytest.fixture
def both(sbx_agent, daemon, model, scratch):  # noqa: F811
    def compare(*script, row=ROW, prompts=None, daemon=daemon, profile="offline", run_code=False, **limits):
        server = model(*script, kind=Roomy)
        flags = [f"--{name}={value}" for name, value in limits.items()] + ["--run_code"] * run_code
        if prompts:
            (scratch / "prompts.yaml").write_text(json.dumps(prompts))
            flags += ["--prompt_config", "prompts.yaml"]
        (scratch / "tasks.jsonl").write_text(json.dumps(row))
        files = ["--tasks", "tasks.jsonl", "--out", "out.jsonl"]
        sbx_agent("batch", *files, "--image", "minimal", "--profile", profile, *server.flags, *flags, daemon=daemon)
        theirs = json.loads((scratch / "out.jsonl").read_text())

        given = {"socket": str(daemon.socket), "prompts": prompts or {}, "run_code": run_code, **limits}
        with rl.Group(row, rl.Settings("minimal", profile, **given)) as group, rl.Environment(group) as ours:
            ours.reset()
            for turn, request in enumerate(server.requests):
                assert said(ours.messages) == said(request.messages)
                assert ours.tools == request.body["tools"]
                ours.step(as_action(script[min(turn, len(script) - 1)]))
        for part in ("action", "observation"):
            assert [step[part] for step in ours.steps] == [step[part] for step in theirs["steps"]]
        assert (ours.stop_reason, ours.turns) == (theirs["stop_reason"], theirs["turns"])
        assert ours.answer == (theirs["answer"] if ours.stop_reason == "submitted" else None)
        return ours

    return compare


def test_every_kind_of_observation_is_the_agents(both):
    ours = both(
        bash("pwd; find documents -type f | sort; cd documents; export KEPT=1", text="Let me look."),
        bash("pwd; echo $KEPT; cat deep/*; echo oops >&2; exit 3"),
        bash("seq 30000"),
        bash(r"printf 'a\0b\377 \033[31mred\033[0m 1%%\r2%%\n'"),
        bash("true"),
        Reply(text="I am thinking."),
        Reply(text="I was going to", cut=True),
        Reply([("bash", '{"command": "echo'), ("teleport", {}), ("bash", {"wrong": 1}), ("", ""), ("bash", "[]")]),
        Reply([("execute_bash", {"cmd": "echo alias"}), ("bash", {"command": "sleep 9", "timeout_s": 0.05})]),
        *[bash("cat missing")] * 4,
        editor("view", "documents"),
        editor("view", "documents/a.txt"),
        editor("str_replace", "documents/a.txt", old_str="Ada", new_str="Eve"),
        editor("str_replace", "documents/a.txt", old_str="Ada"),
        bash(f"base64 -d <<<{base64.b64encode(png()).decode()} >/testbed/plot.png"),
        editor("view", "plot.png"),
        answer("Eve"),
        max_token_limit=1_000_000,
    )
    shown = json.dumps(ours.messages)
    assert all(words in shown for words in ("keep repeating", "cut off", "called no tool", "refused the picture"))
    assert ours.answer == "Eve"


WRITTEN = [
    '{"name": "bash", "arguments": {"command": "echo bare"}}',
    ' [{"name": "bash", "parameters": {"command": "echo 1"}}, 7, {"name": "bash", "arguments": {"command": "echo 2"}}]',
    '{"function": {"name": "bash", "arguments": "{\\"command\\": \\"echo nested é\\"}"}}',
    '<tool_call>\n{"name": "bash", "arguments": {"command": "echo raw\necho feed"}}\n</tool_call>',
    '<tool_call>{"name": "bash"}</tool_call>',
    '<tool_call>{"name": "bash", "arguments": {"command": </tool_call>',
    '[TOOL_CALLS][{"name": "editor", "arguments": {"command": "view", "path": "documents/a.txt"}}]',
    '```json\n{"name": "bash", "arguments": {"command": "echo fenced"}}\n```',
    '```json\n{"name": "Ada"}\n```',
    "```bash\necho quoted\n```",
    "<function=editor>\n<parameter=command>\nview\n</parameter><parameter=path>documents/a.txt</parameter>"
    "<parameter=view_range>[1, 1]</parameter></function>",
    "<function=bash><parameter=command>echo unfinished</function>",
    "<think>",
    "</think>",
    "Some words. ",
]


def test_calls_written_in_the_text_are_read_as_the_agent_reads_them(both):
    chance = random.Random(1)
    mixed = ["".join(chance.choices(WRITTEN, k=chance.randint(2, 4))) for _ in range(45)]
    ours = both(*(Reply(text=text) for text in WRITTEN + mixed), SUBMIT)
    assert [step["observation"].strip() for step in ours.steps[:4]] == ["bare", "1", "2", "nested é"]


def test_the_last_step_is_announced_alike(both):
    assert both(bash("echo 1 >answer.txt"), max_steps=3).stop_reason == "step_limit"


@pytest.mark.parametrize("prompt_tokens", [100, 2200])
def test_observations_move_and_tokens_run_out_alike(both, prompt_tokens):
    talk = bash("seq 300; ls /tmp/observations", text="wörd " * 150, prompt_tokens=prompt_tokens)
    ours = both(talk, max_token_limit=3500)
    assert ours.stop_reason == "token_limit"
    assert "moved to /tmp/observations/1.txt" in json.dumps(ours.messages)


def test_a_tasks_own_prompts_folders_and_setup_apply_alike(both):
    prompts = {
        "system_prompt": "{{In}} {working_dir}{demo} {unknown}",
        "instance_prompt": "{problem_statement} {input_dir} {output_dir}",
        "working_dir": "/work's",
        "input_dir": "/in",
        "output_dir": "/out",
    }
    row = ROW | {"setup": "export READY=yes; cd /in"}
    script = bash("pwd; ls; echo $READY | tee /out/answer.txt"), SUBMIT
    assert both(*script, row=row, prompts=prompts, max_steps=2, run_code=True).answer == "yes"


@pytest.mark.parametrize("hosts", [["*"], [f"host{number}.example:443" for number in range(42)]])
def test_a_profiles_network_and_refusals_are_told_alike(both, start_daemon, hosts):
    profile = {"network": {"mode": "proxy", "allow": hosts}, "tools": ["bash", "submit", "files"]}
    daemon = start_daemon("--pool", "0", profiles={"narrow": profile})
    ours = both(editor("view", "documents"), SUBMIT, daemon=daemon, profile="narrow")
    assert ours.steps[0]["metadata"]["ok"] is False
