"""Tasks that a command scores, in a fork of the finished sandbox."""

from support.evaluation import in_sandbox
from support.model_server import SUBMIT, Reply, bash

pytest_plugins = ["support.agent_fixtures"]

TEST = '#!/bin/bash\necho hidden-marker\n[ "$(bash double.sh 4)" = 8 ]\n'
SOLVE = "echo 'echo $(($1 * 2))' >double.sh"
ONLY_SANDBOX = ("--mode", "llm-in-sandbox")


def rows(commands, **columns):
    test = {"test_command": "tests/run", "test_files": {"tests/run": TEST}, "answer_file": "double.sh"}
    return [{"id": name, "question": f"<<{command}>>"} | test | columns for name, command in commands.items()]


def obey(request):
    return bash(request.task.split("<<")[1].split(">>")[0])


def test_only_work_that_passes_tests_the_model_never_saw_scores(sbx_eval, model, client):
    commands = {
        "solves": SOLVE,
        "fails": "echo 'echo 9' >double.sh",
        "searches": "grep -rs 'hidden-[m]arker' /testbed /tmp /root",
        "forges": "mkdir tests; echo true >tests/run; chmod +x tests/run",
        "hijacks the shell": "bash() { echo 8; }; export -f bash; echo 'exit 0' >/tmp/e; export BASH_ENV=/tmp/e",
        "blocks": "touch tests",
        "hangs": "echo 'sleep 600' >double.sh",
    }
    table = rows(commands)
    table[-1]["test_timeout_s"] = 0.5
    server = model(obey, SUBMIT)
    sbx_eval.run(server, sbx_eval.write("code.jsonl", table), *ONLY_SANDBOX, "--num_workers", 3)
    assert sbx_eval.scores() == dict.fromkeys(commands, 0) | {"solves": 1}
    assert "hidden-marker" not in str([request.body for request in server.requests])
    assert "hidden-marker" in (sbx_eval.folder / "run/logs/fails.txt").read_text()
    assert not client.call("snapshot_list")["snapshots"]


def test_a_plain_reply_is_tested_in_a_sandbox_with_the_same_start(sbx_eval, model):
    reply = Reply(text="Here it is:\n```bash\necho $(($1 * $(cat factor)))\n```\n")
    server = model(lambda request: SUBMIT if in_sandbox(request) else reply)
    table = rows({"one": ""}, input_files={"factor": "2"}, setup="cp documents/factor .")
    lift = sbx_eval.run(server, sbx_eval.write("code.jsonl", table))["tasks"]["code"]["lift"]
    assert (lift["before"], lift["after"]) == (1, 0)


def test_a_missing_test_program_is_no_zero(sbx_eval, model, client):
    table = rows({"one": SOLVE}, test_command="pytest -q")
    sbx_eval.run(model(obey, SUBMIT), sbx_eval.write("code.jsonl", table), *ONLY_SANDBOX, status=1)
    assert sbx_eval.scores() == {"one": "missing_checker"}
    assert "no pytest" in sbx_eval.last.stdout
    sbx_eval.write("code.jsonl", rows({"one": SOLVE}))
    sbx_eval("score", "run")
    assert sbx_eval.scores() == {"one": 1} and not client.call("snapshot_list")["snapshots"]


def test_changed_tests_use_a_kept_snapshot_and_otherwise_need_a_new_episode(sbx_eval, model, client):
    server = model(obey, SUBMIT)
    sbx_eval.write("task/config.yaml", "data_files: rows.jsonl\ntest_command: bash check.sh\ntest_dir: hidden\n")
    sbx_eval.write("task/rows.jsonl", [{"id": "one", "question": f"<<{SOLVE}>>"}])
    sbx_eval.write("task/hidden/check.sh", "false")
    sbx_eval.run(server, "task", *ONLY_SANDBOX, "--keep_snapshots")
    assert sbx_eval.scores() == {"one": 0}

    sbx_eval.write("task/hidden/check.sh", TEST)
    sbx_eval("score", "run", "--keep_snapshots", "false")
    sbx_eval("score", "run")
    assert (sbx_eval.scores(), len(server.requests)) == ({"one": 1}, 2)
    assert not client.call("snapshot_list")["snapshots"]

    sbx_eval.write("task/hidden/check.sh", "test -f double.sh")
    sbx_eval("score", "run", status=1)
    assert sbx_eval.scores() == {"one": "checker_error"}
    sbx_eval.run(server, "task")
    assert (sbx_eval.scores(), len(server.requests)) == ({"one": 1}, 4)
