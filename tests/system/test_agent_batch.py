"""sbx-agent batch: many episodes, each with one result whatever happens."""

import json
import re
import signal
import threading

import pytest

from support import wait_until
from support.model_server import SUBMIT, Raw, Reply, answer, bash

pytest_plugins = ["support.agent_fixtures"]


def number_in(request):
    return int(re.search(r"number (\d+)", request.task)[1])


def square(request):
    return bash(f"echo $(({number_in(request)} ** 2)) >/testbed/answer.txt")


class Batch:
    def __init__(self, runner, folder):
        self.runner = runner
        self.tasks, self.out = folder / "tasks.jsonl", folder / "out.jsonl"

    def write(self, *rows):
        self.tasks.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def write_numbers(self, count):
        self.write(*({"id": number, "problem_statement": f"Square the number {number}."} for number in range(count)))

    def arguments(self, server, *flags):
        return ["batch", "--tasks", self.tasks, "--out", self.out, "--image", "minimal", *server.flags, *flags]

    def __call__(self, server, *flags, **options):
        return self.runner(*self.arguments(server, *flags), **options)

    def results(self):
        lines = [json.loads(line) for line in self.out.read_text().splitlines()]
        assert len({line["id"] for line in lines}) == len(lines)
        return {line["id"]: line for line in lines}

    def answers(self):
        return {key: line["answer"] for key, line in self.results().items()}


@pytest.fixture
def batch(sbx_agent, scratch):
    return Batch(sbx_agent, scratch)


def test_hundreds_of_episodes_run_at_once(batch, model):
    everyone = threading.Barrier(200, timeout=100)
    server = model(lambda request: everyone.wait() >= 0 and square(request), SUBMIT)
    batch.write_numbers(200)
    result = batch(server, "--num_workers", 200, check=True)
    assert batch.answers() == {number: str(number**2) for number in range(200)}
    assert "[200/200" in result.stdout


def test_a_row_brings_its_files_folder_and_set_up(batch, model, scratch, sbx_agent):
    (scratch / "data").mkdir()
    (scratch / "data/a.txt").write_text("from a folder")
    files = {"deep/a.txt": "from the row", "absent": None}
    batch.write(
        {"id": "files", "problem_statement": "p", "input_files": files, "ground_truth": "never shown"},
        {"id": "../text", "problem_statement": "p", "input_files": json.dumps(files), "setup": "export X=' too'"},
        {"id": "folder", "problem_statement": "p", "input_dir": "data", "profile": "offline", "input_files": ""},
    )
    server = model(bash('echo "$(cat documents/deep/* input/*)$X" 2>/dev/null >output/answer.txt'), SUBMIT)
    batch(server, "--output_dir", scratch / "runs", cwd="/", check=True)

    assert batch.answers() == {"files": "from the row", "../text": "from the row too", "folder": "from a folder"}
    assert "never shown" not in json.dumps([request.body for request in server.requests])
    assert {path.name for path in (scratch / "runs").iterdir()} == {"files", "%2E.%2Ftext", "folder"}
    assert "from the row too" in sbx_agent("replay", batch.results()["../text"]["folder"], check=True).stdout


def test_plain_mode_shows_the_documents_and_offers_no_tools(batch, model, scratch):
    batch.write({"id": "a", "problem_statement": "Which?", "input_files": {"notes.txt": "This one."}})
    server = model(Reply(text="That one."))
    batch(server, "--mode", "llm", "--socket", scratch / "none.sock", check=True)
    assert batch.results()["a"].items() >= {"answer": "That one.", "stop_reason": "submitted"}.items()
    assert "tools" not in server.requests[0].body
    assert re.search(r"notes.txt.*This one.*Which\?$", server.requests[0].task, re.DOTALL)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_batch_resumes_with_none_lost_or_doubled(batch, model, sbx_agent, signal_number):
    release = threading.Event()
    server = model(square, lambda request: (number_in(request) < 6 or release.wait(60)) and SUBMIT)
    batch.write_numbers(12)
    process = sbx_agent.start(*batch.arguments(server, "--num_workers", 3))
    wait_until(lambda: batch.out.exists() and batch.out.read_text().count("\n") == 6)
    assert "another batch is writing" in batch(server).stderr
    process.send_signal(signal_number)
    process.wait()
    release.set()
    with batch.out.open("a") as out:
        out.write('{"id":7,"answer":"4')

    again = model(square, SUBMIT)
    batch(again, "--num_workers", 3, check=True)
    assert batch.answers() == {number: str(number**2) for number in range(12)}
    assert {number_in(request) for request in again.requests} == set(range(6, 12))
    assert "0 of 12 tasks to do" in batch(again, check=True).stdout


def test_a_fault_is_an_error_and_is_tried_again(batch, model):
    batch.write_numbers(3)
    failing = model(square, lambda request: [SUBMIT, Raw(503), bash("true")][number_in(request)])
    assert batch(failing, "--max_retries", 0, "--max_steps", 2).returncode == 1
    assert [line["stop_reason"] for line in batch.results().values()] == ["submitted", "error", "step_limit"]
    assert batch.answers() == {0: "0", 1: None, 2: "4"}

    again = model(square, SUBMIT)
    batch(again, check=True)
    assert batch.answers() == {0: "0", 1: "1", 2: "4"}
    assert {number_in(request) for request in again.requests} == {1}


def test_a_daemon_that_dies_costs_only_errors(batch, model, start_daemon):
    daemon = start_daemon()
    batch.write_numbers(3)
    dying = model(square, lambda request: (number_in(request) == 0 or daemon.stop(signal.SIGKILL)) and SUBMIT)
    assert batch(dying, daemon=daemon).returncode == 1
    assert batch.answers() == {0: "0", 1: None, 2: None}

    daemon.start()
    batch(model(square, SUBMIT), daemon=daemon, check=True)
    assert batch.answers() == {0: "0", 1: "1", 2: "4"}


def test_only_sandboxes_with_a_result_are_kept(batch, model, sbx_agent, client):
    server = model(lambda request: bash("sleep 600") if number_in(request) else SUBMIT)
    batch.write_numbers(2)
    process = sbx_agent.start(*batch.arguments(server, "--keep"))
    wait_until(lambda: len(server.requests) == 2)
    process.terminate()
    assert process.wait() == 130
    assert [sandbox["name"] for sandbox in client.call("list")["sandboxes"]] == [batch.results()[0]["sandbox"]]


def test_a_sandbox_that_cannot_be_prepared_fails_its_own_row(batch, model):
    rows = {"image": {"image": "absent"}, "setup": {"setup": "echo oops; exit 3"}, "fine": {}}
    batch.write(*({"id": key, "problem_statement": "p"} | row for key, row in rows.items()))
    assert batch(model(answer("yes"))).returncode == 1
    assert batch.answers() == {"image": None, "setup": None, "fine": "yes"}
    assert "image 'absent'" in batch.results()["image"]["error"]
    assert "exit code 3: oops" in batch.results()["setup"]["error"]


def test_a_refused_key_stops_the_whole_batch(batch, model):
    batch.write_numbers(50)
    server = model(SUBMIT)
    result = batch(server, "--api_key", "sk-wrong-0123456789", "--num_workers", 2)
    assert (result.returncode, len(server.refusals) <= 2) == (1, True)
    assert "refused the key" in result.stderr
    assert set(batch.answers().values()) == {None}


def test_a_range_selects_rows(batch, model):
    batch.write_numbers(5)
    batch(model(Reply(text="x")), "--mode", "llm", "--start_id", 1, "--end_id", 3, check=True)
    assert set(batch.results()) == {1, 2}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "b", "problem_statement": ', "invalid JSON"),
        ("[", "expected JSON Lines"),
        ('{"problem_statement": "p"}', "the row needs an id"),
        ('{"id": "b"}', "the row has no problem_statement"),
        ('{"id": "a", "problem_statement": "p"}', "line 1 has the id 'a' too"),
        ('{"id": "b", "problem_statement": "p", "input_files": {"../x": ""}}', "input_files: '../x' names no file"),
        ('{"id": "b", "problem_statement": "p", "input_dir": "absent"}', "cannot read the input folder"),
    ],
)
def test_a_bad_row_is_named_before_any_model_is_asked(batch, model, line, message):
    batch.tasks.write_text('{"id": "a", "problem_statement": "p"}\n\n' + line)
    server = model(SUBMIT)
    result = batch(server)
    assert (result.returncode, server.requests) == (1, [])
    assert f"tasks.jsonl:3: {message}" in result.stderr


def test_a_file_of_something_else_is_never_changed(batch, model):
    batch.write_numbers(2)
    tasks = batch.tasks.read_text()
    server = model(Reply(text="x"))
    assert "no result of a batch" in batch(server, "--out", batch.tasks).stderr
    assert batch.tasks.read_text() == tasks

    batch(server, "--mode", "llm", check=True)
    assert "give another --out" in batch(server).stderr
    assert batch.answers() == {0: "x", 1: "x"}


def test_a_row_may_keep_a_snapshot_of_its_finished_sandbox(batch, model, client):
    batch.write({"id": 1, "problem_statement": "Square the number 3.", "snapshot_s": 600})
    batch(model(square, SUBMIT), check=True)
    snapshot = json.loads(batch.out.read_text())["snapshot"]
    assert client.create(snapshot=snapshot, image=None).run("cat answer.txt") == "9\n"
    client.call("snapshot_remove", snapshot=snapshot)

    batch.write({"id": 2, "problem_statement": "?", "snapshot_s": "long"})
    assert "tasks.jsonl:1: snapshot_s must be a number" in batch(model(SUBMIT)).stderr
