"""sbx-agent run --inside, and collect."""

import base64
import contextlib
import json
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support import Sandbox, wait_until
from support.agent import Run, png, run_arguments
from support.model_server import KEY, SUBMIT, Anthropic, DatedAzure, NeverStreams, Reply, answer, bash, editor

pytest_plugins = ["support.agent_fixtures", "support.small_disk"]


@pytest.fixture
def run(sbx_agent, scratch):
    return lambda server, *flags, **options: Run(sbx_agent(*offline(server, *flags), **options), scratch / "output")


def offline(server, *flags):
    return run_arguments(server, "--profile", "offline", *flags)


@pytest.fixture
def collect(sbx_agent, scratch):
    def collect_run(*flags, **options):
        return Run(sbx_agent("collect", max(scratch.glob("output/*")), *flags, **options), scratch / "output")

    return collect_run


def gate():
    """An event, and a script's item that waits for it."""
    opened = threading.Event()
    return opened, lambda reply: lambda _: opened.wait(60) and reply


def with_gateway(server, scratch, **more):
    (scratch / "key").write_text(KEY)
    gateway = {"url": server.url, "header": "Authorization", "prefix": "Bearer ", "secret_file": str(scratch / "key")}
    return {"users": ["*"], "network": {"gateways": {"model": gateway | {"variable": "MODEL_URL"} | more}}}


def without_ids(request):
    return [(message["role"], message["content"]) for message in request.messages]


def test_the_model_sees_inside_exactly_what_it_sees_outside(run, model, client, scratch):
    (scratch / "in").mkdir()
    (scratch / "in/plot.png").write_bytes(png())
    script = [
        bash("cd input; X=42; echo é; echo oops >&2; false", text="Looking.", reasoning="Hm."),
        Reply([("execute_bash", {"cmd": "pwd; echo $X; sleep 9", "timeout": "0.2"}), ("nonesuch", {})]),
        Reply([("bash", '{"command": "cut'), ("bash", "[1]"), ("bash", {"command": ["a"]}), ("bash", {"shell": "x"})]),
        editor("view", "/etc/passwd", view_range="[1, 2]"),
        editor("view", "/etc/passwd", view_range=[1, [2]]),
        editor("view", "input/plot.png"),
        bash("seq 20000"),
        bash("true", prompt_tokens=17000),
        bash("ls /tmp/observations; env | sort"),
        answer("42"),
    ]
    flags = ["--input_dir", "in", "--max_token_limit", 20000, "--price_output", 2.5]
    flags += ["--extra_body", '{"stream": false}', "--save_litellm_response"]
    servers = model(*script), model(*script)
    outside, inside = run(servers[0], *flags), run(servers[1], *flags, "--inside")

    assert (inside.code, inside.answer) == (0, "42"), inside
    assert [step["observation"] for step in inside.steps] == [step["observation"] for step in outside.steps]
    assert without_ids(servers[1].requests[-1]) == without_ids(servers[0].requests[-1])
    assert servers[1].requests[0].body == servers[0].requests[0].body
    assert any("moved_to" in step["metadata"] for step in inside.steps)
    for ours, theirs in zip(inside.steps, outside.steps, strict=True):
        assert (ours["action"], ours["metadata"].keys()) == (theirs["action"], theirs["metadata"].keys())
    for key in outside.metadata.keys() - {"model_time", "tool_time"}:
        assert inside.metadata[key] == outside.metadata[key]
    names = [sorted(path.name for path in done.folder.rglob("*")) for done in (inside, outside)]
    assert names[0] == names[1]
    assert base64.b64encode(png()).decode() in (inside.folder / "report.html").read_text()
    assert all(shown in inside.stdout for shown in ("System prompt", "Looking.", "oops", "Submitted after 10 steps"))
    assert client.call("list")["sandboxes"] == []


@pytest.mark.parametrize("kind", [Anthropic, DatedAzure])
def test_each_providers_header_and_path_pass_the_gateway(run, model, kind):
    done = run(model(answer("yes"), kind=kind), "--inside", env={"AZURE_API_VERSION": "2024-06-01"})
    assert (done.code, done.answer) == (0, "yes"), done


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(number, 16) for number in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start < 2**26:
                with contextlib.suppress(OSError):
                    memory.seek(start)
                    yield memory.read(end - start)


def test_a_detached_loop_is_in_the_sandbox_and_the_key_is_not(run, collect, model, client, daemon):
    opened, held = gate()
    server = model(bash("ps -eo args", text=f"An echo of {KEY}."), held(answer("done")), kind=NeverStreams)
    started = run(server, "--inside", "--detach", "--query", f"Never say {KEY}")
    assert (started.code, started.metadata["stop_reason"]) == (0, "running"), started
    assert f"sbx-agent collect output/{started.folder.name}" in started.stdout
    wait_until(lambda: len(server.requests) == 2)
    assert "sbx-agent inside-start" in server.requests[1].last

    box = Sandbox(client, started.metadata["sandbox"])
    assert KEY not in json.dumps(client.call("audit", sandbox=box.id)) + daemon.log()
    assert box.run(f"grep -rlF {KEY} /var/lib/sbx-agent /testbed /tmp /etc /dev/shm; true") == ""
    first = str(box.call("inspect")["first_host_id"])
    pids = subprocess.run(["pgrep", "-u", first, "loader"], capture_output=True, text=True).stdout.split()
    memory = b"".join(block for pid in pids for block in memory_of(pid))
    assert b"An echo of ****" in memory
    assert KEY.encode() not in memory

    opened.set()
    for _ in range(2):
        done = collect()
        assert (done.code, done.answer, len(done.steps)) == (0, "done", 3), done
        assert (done.folder / "files/answer.txt").read_text() == "done"
        assert client.call("list")["sandboxes"] == []
    assert "collected already" in done.stdout


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_outlives_the_daemon(sbx_agent, model, start_daemon, scratch, stop):
    daemon = start_daemon()
    opened, held = gate()
    server = model(bash("echo 1 >count; sleep 600"), held(bash("cp count output/answer.txt")), SUBMIT)
    process = sbx_agent.start(*offline(server, "--inside"), daemon=daemon)
    wait_until(lambda: server.requests)
    [listed] = daemon.connect().call("list")["sandboxes"]
    wait_until(lambda: "count" in str(daemon.connect().call("list_folder", sandbox=listed["name"], path="/testbed")))
    for during in "a command", "a request":
        daemon.stop(stop)
        daemon.start()
        wait_until(lambda: len(server.requests) >= 2, during)
    opened.set()

    done = Run(subprocess.CompletedProcess([], process.wait(), *process.communicate()), scratch / "output")
    assert (done.code, done.answer) == (0, "1"), done
    assert "may have run in part" in done.steps[0]["observation"]


def test_the_gateway_caps_the_requests_of_the_loop_and_of_the_model(run, model):
    spend = "exec 3<>/dev/tcp/127.0.0.1/3128; printf 'GET /gateway/sbx-agent HTTP/1.0\\r\\n\\r\\n' >&3; head -1 <&3"
    server = model(bash(f"echo 7 >output/answer.txt; {spend}"), bash("true"))
    done = run(server, "--inside", "--max_requests", 3)
    assert (done.code, done.metadata["stop_reason"], done.answer) == (3, "request_limit", "7"), done
    assert len(server.requests) == 2


def test_a_member_is_told_what_the_operator_must_grant(run, sbx_agent, model, start_daemon, scratch):
    server = model(answer("ok"))
    profiles = {
        "own": {"users": ["*"], "network": {"gateway_hosts": [f"127.0.0.1:{server.server_port}"]}},
        "shared": with_gateway(server, scratch, max_requests=5),
    }
    daemon = start_daemon(profiles=profiles)
    options = {"daemon": daemon, "user": daemon.member(4321)}
    done = run(server, "--inside", "--profile", "offline", **options)
    assert (done.code, done.folder) == (1, None)
    assert f"add \"127.0.0.1:{server.server_port}\" to network.gateway_hosts of profile 'offline'" in done.stderr
    assert run(server, "--inside", "--profile", "own", **options).answer == "ok"

    keyless = ["run", "--inside", "--query", "Go.", "--image", "minimal", "--llm_name", "gpt-5", "--profile"]
    assert "give --api_key" in sbx_agent(*keyless, "offline", **options).stderr
    assert "no gateway 'other'" in sbx_agent(*keyless, "shared", "--gateway", "other", **options).stderr
    done = Run(sbx_agent(*keyless, "shared", **options), scratch / "output")
    assert (done.code, done.answer) == (0, "ok"), done
    assert "the profile's gateway, for at most 5 requests" in done.stdout


def test_rules_approvals_and_the_audit_log_apply_inside(run, collect, model, start_daemon):
    rules = [{"command": "git push", "action": "deny", "reason": "not from here"}, {"tool": "submit", "action": "ask"}]
    daemon = start_daemon(profiles={"ruled": {"rules": rules, "approvals": {"requester": True}}})
    client = daemon.connect()
    run(model(bash("git push"), answer("ok")), "--inside", "--detach", "--profile", "ruled", daemon=daemon)
    [asked] = wait_until(lambda: client.call("approval_list")["approvals"])
    assert asked["answer"] == "ok"
    client.call("approval_decide", approval=asked["approval"], allow=True)

    done = collect(daemon=daemon)
    assert (done.code, done.answer) == (0, "ok"), done
    assert "not from here" in done.steps[0]["observation"]
    records = [record for record in client.call("audit", event="call")["records"] if record.get("inside")]
    assert [record["params"]["name"] for record in records] == ["bash", "editor", "submit"]


@pytest.mark.parametrize("how", ["ctrl-c", "collect --stop"])
def test_a_stopped_run_leaves_everything(sbx_agent, collect, model, client, scratch, how):
    server = model(bash("echo kept >output/answer.txt; echo so far; touch started; sleep 600"))
    process = sbx_agent.start(*offline(server, "--inside", "--save_litellm_response", "--detach", how != "ctrl-c"))
    wait_until(lambda: server.requests)
    [listed] = client.call("list")["sandboxes"]
    wait_until(lambda: "started" in str(client.call("list_folder", sandbox=listed["name"], path="/testbed")))
    if how == "ctrl-c":
        process.send_signal(signal.SIGINT)
    done = Run(subprocess.CompletedProcess([], process.wait(), *process.communicate()), scratch / "output")
    done = done if how == "ctrl-c" else collect("--stop")
    assert (done.code, done.metadata["stop_reason"], done.answer) == (130, "interrupted", "kept"), done
    assert "so far" in done.steps[0]["observation"]
    assert (done.folder / "request_001.json").exists()
    assert client.call("list")["sandboxes"] == []


def test_a_run_that_cannot_be_followed_goes_on(run, collect, model, client):
    opened, held = gate()
    started = run(model(held(answer("done"))), "--inside", "--detach")
    box = Sandbox(client, started.metadata["sandbox"])
    box.run("chmod -x /var/lib/sbx-agent/program/loader")
    done = collect()
    assert done.code == 1, done
    assert "the sandbox stays" in done.stderr

    box.run("chmod +x /var/lib/sbx-agent/program/loader")
    opened.set()
    done = collect()
    assert (done.code, done.answer) == (0, "done"), done


def test_collecting_again_keeps_the_result_once_a_kept_sandbox_has_ended(run, collect, model, client):
    started = run(model(answer("42")), "--inside", "--keep")
    cgroup = Path(client.call("inspect", sandbox=started.metadata["sandbox"])["cgroup"])
    (cgroup / "cgroup.kill").write_text("1")
    wait_until(lambda: not client.call("list")["sandboxes"])
    done = collect()
    assert (done.code, done.trajectory) == (0, started.trajectory), done


def finished_inside(run, server, daemon, *flags):
    """The sandbox of a detached run whose loop has ended."""
    started = run(server, "--inside", "--detach", *flags, daemon=daemon)
    box = Sandbox(daemon.connect(), started.metadata["sandbox"])
    box.run("flock /var/lib/sbx-agent/loop.pid true")
    return box


def assert_put_off(done, cause):
    assert (done.code, done.metadata["stop_reason"]) == (1, "running"), done
    assert cause in done.stderr
    assert "waiting for the daemon" not in done.stderr


def test_collect_leaves_the_files_of_a_sandbox_that_could_not_be_revived(run, collect, model, start_daemon):
    daemon = start_daemon("--pool", "0")
    inspected = finished_inside(run, model(answer("42")), daemon).call("inspect")
    cgroup, disk = Path(inspected["cgroup"]), daemon.state / "sandboxes" / inspected["sandbox"] / "disk"
    daemon.stop()
    (cgroup / "cgroup.kill").write_text("1")
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    aside = disk.rename(daemon.state / "aside")
    disk.touch()
    daemon.start()
    for flags in [], ["--stop"]:
        assert_put_off(collect(*flags, daemon=daemon), "its files are kept")

    daemon.stop()
    aside.rename(disk)
    daemon.start()
    done = collect(daemon=daemon)
    assert (done.code, done.answer) == (0, "42"), done


def test_collect_says_that_a_sandbox_is_paused(run, collect, model, daemon):
    box = finished_inside(run, model(answer("42")), daemon)
    box.call("pause")
    for flags in [], ["--stop"]:
        assert_put_off(collect(*flags, timeout=10), "is paused")
    box.call("resume")
    assert collect().answer == "42"


def test_collect_says_that_a_sandbox_is_stalled(run, collect, model, start_small_daemon, small_disk):
    daemon = start_small_daemon(32 << 20)
    box = finished_inside(run, model(answer("42")), daemon)
    filler = small_disk / "filler"
    subprocess.run(["fallocate", "-l", str(shutil.disk_usage(small_disk).free - (16 << 20)), filler], check=True)
    wait_until(lambda: box.call("inspect")["state"] == "stalled")
    assert_put_off(collect(daemon=daemon, timeout=10), "is stalled")
    filler.unlink()
    wait_until(lambda: box.call("inspect")["state"] == "running")
    assert collect(daemon=daemon).answer == "42"


def test_the_sandbox_stays_while_its_files_cannot_be_written_here(run, collect, model, daemon, scratch):
    finished_inside(run, model(answer("42")), daemon)
    files = max(scratch.glob("output/*")) / "files"
    files.mkdir()
    subprocess.run(["chattr", "+i", files], check=True)
    try:
        assert "the sandbox stays" in collect().stderr
    finally:
        subprocess.run(["chattr", "-i", files], check=True)
    assert (collect().code, (files / "answer.txt").exists()) == (0, True)


def test_the_sandbox_stays_until_its_saved_requests_are_fetched(run, collect, model, daemon, client, scratch):
    finished_inside(run, model(answer("42")), daemon, "--save_litellm_response")
    obstacle = max(scratch.glob("output/*")) / "response_001.json"
    (obstacle / "in the way").mkdir(parents=True)
    done = collect()
    assert (done.code, done.answer) == (1, "42"), done
    assert "response_001.json" in done.metadata["error"]
    assert "the sandbox stays" in done.stderr

    shutil.rmtree(obstacle)
    done = collect()
    assert (done.code, obstacle.is_file(), client.call("list")["sandboxes"]) == (0, True, []), done


def test_a_bad_key_stops_the_run_at_once(run, model):
    server = model(SUBMIT)
    done = run(server, "--inside", "--api_key", "sk-a-wrong-key-0123456789")
    assert (done.code, len(server.refusals)) == (1, 1), done
    assert "refused the gateway's key" in done.stderr
    assert "wrong-key" not in done.stderr


def test_a_loop_that_its_model_kills_is_an_error_with_its_files(run, model):
    done = run(model(bash("echo 1 >output/answer.txt"), bash("kill -9 -1")), "--inside")
    assert (done.code, done.answer, len(done.steps)) == (1, "1", 1), done
    assert "it was killed" in done.metadata["error"]


def test_a_forged_trajectory_says_nothing_for_the_host(run, collect, model, client):
    started = run(model(answer("true")), "--inside", "--keep")
    box = Sandbox(client, started.metadata["sandbox"])
    step = {"thought": "\x1b[2J<script>", "action": {"function": "x", "parameters": [1]}, "metadata": {"picture": 0}}
    metadata = {"stop_reason": "submitted", "answer": "forged", "image": "other", "sandbox": "other", "turns": "x"}
    forged = {"steps": [step, 7], "metadata": metadata | {"setup": "x"}, "pictures": [{"data": '"><script>'}]}
    box.write("/var/lib/sbx-agent/trajectory.json", json.dumps(forged | {"problem_statement": "other"}))
    box.write("/var/lib/sbx-agent/request_001.json", "{}")
    done = collect()
    assert not (done.folder / "request_001.json").exists()
    assert (done.metadata, done.trajectory["problem_statement"]) == (started.metadata, "Do the task."), done
    assert "\x1b" not in done.stdout
    assert "<script" not in (done.folder / "report.html").read_text()

    box.write("/var/lib/sbx-agent/trajectory.json", "[" * 1000)
    done = collect()
    assert (done.code, done.answer) == (1, "true")
    assert "has been damaged" in done.stderr


def test_flags_that_do_not_go_together_are_refused(run, collect, model):
    assert "need --inside" in run(model(SUBMIT), "--detach").stderr
    assert "rules ask for approval" in run(model(SUBMIT), "--inside", "--confirm").stderr
    run(model(SUBMIT))
    assert "not the folder of a run with --inside" in collect().stderr
