"""Runs: their files, their faults, and going on after one."""

import json
import signal
import threading

import pytest

from support import wait_until
from support.evaluation import answering, in_sandbox, number_in
from support.model_server import KEY, SUBMIT, LlamaCpp, Raw, Reply, answer, bash

pytest_plugins = ["support.agent_fixtures"]

RIGHT = answering(lambda request: str(number_in(request) ** 2))
SANDBOX, PLAIN = "run/squares_LLMinSandbox", "run/squares_vanillaLLM"


def test_it_takes_the_flags_and_writes_the_files_of_llm_in_sandbox(sbx_eval, model, scratch):
    server = model(RIGHT)
    flags = ["--mode", "llm-in-sandbox", "--docker_image", "minimal", "--start-id", 1, "--end_id=3", "--max_steps", 5]
    flags += ["--extra_body", "{'stream': True}", "--save_litellm_response", "True", "--output_dir", "out"]
    sbx_eval.write("llm-in-sandbox.yaml", f"llm_name: gpt-5\nllm_base_url: {server.url}\napi_key: {KEY}\n")
    sbx_eval("run", "--task", sbx_eval.squares(5), *flags, env={"LLM_NUM_WORKERS": "2"})

    (folder,) = scratch.glob("out/????????_??????_squares_gpt-5_LLMinSandbox")
    results = sbx_eval.json(folder / "results.json")
    assert [results[name] for name in ("task", "total", "mean_score", "num_errors")] == ["squares", 2, 1, 0]
    assert (results["config"]["mode"], results["config"]["num_workers"]) == ("llm-in-sandbox", 2)
    entry = sbx_eval.json(folder / "trajectory.json")["2"]
    assert (entry["reward"], entry["agent_answer"], entry["ground_truth"]) == (1, "4", "4")
    assert entry["trajectory"][-1]["action"]["function"] == "submit"
    assert "Score: 1.0000" in (folder / "logs/1.txt").read_text()
    assert (folder / "episodes/1/request_001.json").exists()


def test_an_outage_is_no_zero_and_only_its_episodes_are_done_again(sbx_eval, model):
    down = {1, 2}
    server = model(
        lambda request: Raw(500, "down") if in_sandbox(request) and number_in(request) in down else RIGHT(request)
    )
    report = sbx_eval.run(server, sbx_eval.squares(5), status=1)
    task = report["tasks"]["squares"]
    assert (task["arms"]["sandbox"]["score"], task["arms"]["sandbox"]["unscored"]) == (1, {"error": 2})
    assert (task["lift"]["questions"], task["lift"]["difference"]) == (3, 0)
    assert "2 of 5 unscored, infrastructure error" in sbx_eval.last.stdout
    assert sbx_eval.json(f"{SANDBOX}/results.json")["num_errors"] == 2

    down.clear()
    server.requests.clear()
    sbx_eval("run", "--resume", "run", "--api_key", KEY)
    assert sorted(map(number_in, server.requests)) == [1, 2]
    assert sbx_eval.json("run/report.json")["complete"]


def test_a_wrong_key_stops_the_run_and_scores_nothing(sbx_eval, model):
    server = model(RIGHT)
    report = sbx_eval.run(server, sbx_eval.squares(20), "--api_key", "sk-wrong-0123456789", status=1)
    assert [arm["score"] for arm in report["tasks"]["squares"]["arms"].values()] == [None, None]
    assert "refused the key" in sbx_eval.last.stderr and len(server.refusals) == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_nothing_running_and_goes_on(sbx_eval, model, client, how):
    release = threading.Event()

    def hang_at_three(request):
        if in_sandbox(request) and number_in(request) == 3:
            release.wait()
        return RIGHT(request)

    server = model(hang_at_three)
    server.handle_error = lambda *_: None
    task = sbx_eval.squares(6)
    process = sbx_eval.start(*sbx_eval.words(server, task))
    try:
        wait_until(lambda: len(server.requests) == 10, "the fourth sandbox")
        assert "another sbx-eval" in sbx_eval(*sbx_eval.words(server, task), status=2).stderr
        process.send_signal(how)
        process.communicate()
    finally:
        release.set()
    assert process.returncode == (-how if how == signal.SIGKILL else 130)
    wait_until(lambda: not client.call("list")["sandboxes"], "the sandbox's end")
    if how != signal.SIGKILL:
        assert list(sbx_eval.scores(SANDBOX).values()) == [1] * 3 + ["not_run"] * 3

    sbx_eval.run(server, task)
    assert list(map(number_in, server.requests[10:])) == [3, 4, 5]
    assert sorted(line["id"] for line in sbx_eval.lines(f"{SANDBOX}/episodes.jsonl")) == list("012345")


def test_a_corrected_answer_is_scored_again_and_a_changed_question_is_asked_again(sbx_eval, model):
    server = model(RIGHT)
    rows = [{"id": n, "question": f"Square the number {n}.", "answer": 5} for n in (2, 3)]
    sbx_eval.run(server, sbx_eval.write("squares.jsonl", rows), "--mode", "llm")
    assert sbx_eval.scores() == {"2": 0, "3": 0}

    sbx_eval.write("squares.jsonl", [rows[0] | {"answer": 4}, {"id": 3, "question": "And the number 7?", "answer": 49}])
    sbx_eval("score", "run", status=1)
    assert (sbx_eval.scores(), len(server.requests)) == ({"2": 1, "3": "not_run"}, 2)
    sbx_eval.run(server, "squares.jsonl")
    assert (sbx_eval.scores(), len(server.requests)) == ({"2": 1, "3": 1}, 3)


def test_a_run_can_gain_a_mode_and_repeats_but_not_another_model(sbx_eval, model):
    server, task = model(RIGHT), sbx_eval.squares(3)
    sbx_eval.run(server, task, "--mode", "llm")
    report = sbx_eval.run(server, task, "--mode", "both", "--repeats", 2)
    assert (len(server.requests), report["tasks"]["squares"]["lift"]["questions"]) == (12, 3)
    refused = sbx_eval(*sbx_eval.words(server, task, "--max_steps", 7), status=2)
    assert "begun with --max_steps 100" in refused.stderr


def test_the_right_answer_reaches_neither_the_model_nor_its_sandbox(sbx_eval, model):
    secret = "plum-7f3a91"
    row = {"question": "Find it.", "ground_truth": secret, "solution": secret, "input_files": {"a/b.txt": "plum-decoy"}}
    search = "grep -rIsho 'plum-[0-9a-z]\\+' /testbed /tmp /root /etc /run /var/tmp /proc/[0-9]*/{environ,cmdline}; env"
    server = model(lambda request: bash(search) if in_sandbox(request) else Reply(text="?"), SUBMIT)
    sbx_eval.run(server, sbx_eval.write("find.jsonl", [row]))
    sent = json.dumps([request.body for request in server.requests])
    assert "plum-decoy" in server.requests[-1].messages[3]["content"] and secret not in sent


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"input_dir": "."}, "the file with the right answers"),
        ({"input_dir": "in", "test_dir": "in/tests"}, "the hidden tests"),
        ({"input_dir": "in"}, "the output folder"),
    ],
)
def test_an_input_folder_that_would_give_the_answer_away_is_refused(sbx_eval, model, row, complaint):
    server = model(RIGHT)
    sbx_eval.write("in/tests/test.sh", "true")
    task = sbx_eval.write("t.jsonl", [{"question": "?", "answer": "1"} | row])
    stderr = sbx_eval(*sbx_eval.words(server, task, name="in/run"), status=2).stderr
    assert f"t.jsonl:1: input_dir holds {complaint}" in stderr and not server.requests


@pytest.mark.parametrize("flags", [["--image", "absent"], ["--profile", "absent"], ["--socket", "absent"]])
def test_a_sandbox_that_cannot_be_made_is_found_before_any_model_is_called(sbx_eval, model, scratch, flags):
    server = model(RIGHT)
    assert "absent" in sbx_eval(*sbx_eval.words(server, sbx_eval.squares(2), *flags), status=2).stderr
    assert not server.requests and not (scratch / "run").exists()


def test_a_prompt_beyond_the_context_is_counted_apart_and_both_lifts_are_given(sbx_eval, model):
    rows = [{"id": size, "question": "?", "answer": "1", "input_files": {"d": "word " * size}} for size in (5, 6, 9000)]
    report = sbx_eval.run(model(answering(lambda request: "1"), kind=LlamaCpp), sbx_eval.write("long.jsonl", rows))
    task = report["tasks"]["long"]
    assert task["arms"]["plain"]["unscored"] == {"too_long": 1}
    assert (task["lift"]["difference"], task["lift_if_too_long_is_wrong"]["difference"]) == (0, pytest.approx(1 / 3))


def test_no_answer_is_wrong_and_one_left_at_the_step_limit_counts(sbx_eval, model):
    server = model(lambda request: bash("echo 1 >answer.txt") if number_in(request) else Reply(text="Hmm."))
    report = sbx_eval.run(server, sbx_eval.squares(2), "--mode", "llm-in-sandbox", "--max_steps", 2)
    assert sbx_eval.scores() == {"0": 0, "1": 1}
    arm = report["tasks"]["squares"]["arms"]["sandbox"]
    assert (arm["out_of_budget"], arm["wandering"]) == (1, 0.75)


def test_documents_in_files_are_compared_with_documents_in_the_prompt(sbx_eval, model):
    sbx_eval.write("in/more.txt", "from the folder")
    rows = [{"question": f"Q{n}", "answer": "7", "input_files": {"d": "seven"}, "input_dir": "in"} for n in range(2)]

    def first(request):
        if "seven" in request.task and "from the folder" in request.task:
            return (
                bash("ls documents | wc -l >answer.txt", prompt_tokens=900) if in_sandbox(request) else Reply(text="7")
            )
        return bash("grep -q seven documents/d && test -f documents/more.txt && echo 7 >answer.txt")

    report = sbx_eval.run(model(first, SUBMIT), sbx_eval.write("docs.jsonl", rows), "--documents", "both")
    contrast = report["tasks"]["docs"]["files_over_prompt"]
    assert (contrast["before"], contrast["after"]) == (0, 1) and contrast["token_ratio"] < 0.25
    assert report["tasks"]["docs"]["lift"]["before"] == 1


def test_tool_errors_and_refusals_are_told_apart(sbx_eval, start_daemon, model):
    daemon = start_daemon(profiles={"no-editor": {"tools": ["bash", "files", "submit"]}})
    server = model(bash("false"), answer("0"))
    flags = ["--profile", "no-editor", "--mode", "llm-in-sandbox", "--socket", daemon.socket]
    arm = sbx_eval.run(server, sbx_eval.squares(1), *flags)["tasks"]["squares"]["arms"]["sandbox"]
    assert (arm["tool_calls"], arm["tool_errors"], arm["refusals"]) == (3, 1, 1)


def test_an_address_with_a_password_is_not_recorded_and_must_be_given_again(sbx_eval, model, scratch):
    server = model(RIGHT)
    url = server.url.replace("//", "//me:hunter2hunter2@")
    sbx_eval.run(server, sbx_eval.squares(1), "--mode", "llm", "--llm_base_url", url)
    sbx_eval("score", "run")
    assert not [path for path in scratch.rglob("*") if path.is_file() and "hunter2" in path.read_text()]
    assert "give --llm_base_url again" in sbx_eval("run", "--resume", "run", status=2).stderr
