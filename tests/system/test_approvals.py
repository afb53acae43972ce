"""Rules, the approvals that they ask for, and secret variables."""

import hashlib
import json
import subprocess
from pathlib import Path

import pytest

from support import Sandbox, refused, wait_until
from support.host import read_if_present

ANN, BOSS, BEN = 4001, 4002, 4003

RULES = [
    {"command": "rm -rf /tmp/scratch", "action": "allow"},
    {"command": "rm -rf", "action": "deny", "reason": "nothing is removed here"},
    {"command": "deploy*production", "action": "ask", "reason": "it reaches customers"},
    {"tool": "write", "path": "/testbed/input", "action": "deny"},
    {"path": "/etc/*.key", "action": "deny"},
]
PROFILES = {
    "guarded": {"users": ["*"], "rules": RULES, "approvals": {"users": [BOSS]}},
    "reviewed": {"users": ["*"], "rules": [{"tool": "submit", "action": "ask"}], "approvals": {"users": [BOSS]}},
    "sealed": {"users": ["*"], "rules": [{"action": "deny"}]},
    "hasty": {"users": ["*"], "rules": [{"tool": "bash", "action": "ask"}], "approvals": {"timeout_s": 0.1}},
    "alone": {"users": ["*"], "rules": [{"tool": "bash", "action": "ask"}], "approvals": {"requester": True}},
}

# Every method that reaches into a sandbox, with parameters that it would accept.
REACHING = {
    "run_code": {"code": "1"},
    "bash": {"command": "true"},
    "exec": {"argv": ["true"]},
    "editor": {"command": "view", "path": "."},
    "submit": {},
    "upload": {"path": "f", "content": ""},
    "download": {"path": "f"},
    "upload_tree": {"path": "f", "stream": "json"},
    "download_tree": {"path": "f", "stream": "json"},
    "stat": {"path": "."},
    "list_folder": {"path": "."},
    "diff": {},
    "shell_list": {},
    "shell_close": {"shell": "main"},
    "job_list": {},
    "job_read": {"job": 1},
    "job_stop": {"job": 1},
    "connect": {"port": 80, "stream": "descriptors"},
}
# These take a sandbox, but neither run anything in it nor show its files.
OUTSIDE = {"destroy", "inspect", "stats", "pause", "resume"}
# These copy its files, but only to where the same rules hold, or at root's word.
COPYING = {"snapshot", "fork", "commit", "rollback"}


@pytest.fixture
def gated(start_daemon):
    return start_daemon("--pool", "0", profiles=PROFILES)


def asked(sandbox, method, **params):
    """Starts a call that must wait. Returns its id and its approval's."""
    call = sandbox.start(method, **params)
    return call, sandbox.client.notification("approval", call)["approval"]


def test_no_method_in_the_table_gets_past_the_rules(gated):
    client = gated.connect(ANN)
    sandbox = client.create(profile="sealed")

    def needs_a_sandbox(method):
        return "'sandbox' is required" in client.reply(client.start(method)).get("error", {}).get("message", "")

    assert set(filter(needs_a_sandbox, client.call("info")["methods"])) - OUTSIDE - COPYING == {*REACHING, "tool_call"}
    for method, params in REACHING.items():
        with refused("denied", "a rule of profile 'sealed'"):
            sandbox.call(method, **params)
    assert "denies this" in sandbox.call("tool_call", name="execute_bash", arguments={"command": "true"})["text"]


@pytest.mark.parametrize("guard", [{"rules": [{"tool": "read", "action": "deny"}]}, {"tools": ["bash"]}])
def test_a_snapshot_takes_no_file_out_from_under_its_profile(start_daemon, guard):
    daemon = start_daemon("--pool", "0", profiles={"strict": {"users": ["*"], **guard}})
    client = daemon.connect(ANN)
    sandbox = client.create(profile="strict")
    sandbox.run("mkdir sub; cd sub; export NAME=f; echo kept >f")
    snapshot = sandbox.call("snapshot")["snapshot"]

    daemon.stop()
    daemon.start()
    client = daemon.connect(ANN)
    with refused("denied", "taken under profile 'strict'"):
        client.call("create", snapshot=snapshot)
    again = Sandbox(client, client.call("create", snapshot=snapshot, profile="strict")["sandbox"])
    assert again.run("cat ./$NAME") == "kept\n"
    client.call("snapshot_remove", snapshot=snapshot)


def test_a_command_rule_holds_for_every_way_to_run_it(gated):
    sandbox = gated.connect(ANN).create(profile="guarded")
    for method, params in [
        ("bash", {"command": "cd / && rm -rf testbed"}),
        ("bash", {"command": "rm -rf /tmp/scratch /testbed"}),
        ("exec", {"argv": ["rm", "-rf", "/testbed"]}),
        ("exec", {"argv": ["sh"], "stdin": "rm -rf /testbed"}),
        ("exec", {"argv": ["sh"], "terminal": {"rows": 24, "columns": 80}, "stream": "json"}),
    ]:
        with refused("denied", "nothing is removed here"):
            sandbox.call(method, **params)
    assert sandbox.run("rm -rf /tmp/scratch") == ""
    assert sandbox.run("ls") == "input\noutput\n"


def test_a_path_rule_holds_for_every_spelling_and_for_trees_around_it(gated):
    sandbox = gated.connect(ANN).create(profile="guarded")
    for method, params in [
        ("editor", {"command": "create", "path": "input/a", "file_text": ""}),
        ("upload", {"path": "/tmp/../testbed/.//input/deep/a", "content": ""}),
        ("upload_tree", {"path": "/testbed", "stream": "json"}),
        ("editor", {"command": "view", "path": "../../etc/ssl/a.key"}),
        ("download_tree", {"path": "/", "stream": "json"}),
        ("download_tree", {"path": "/etc/ssl", "stream": "json"}),
        ("submit", {"answer_path": "/etc/a.key"}),
    ]:
        with refused("denied"):
            sandbox.call(method, **params)
    assert sandbox.write("input2/a", "x")["size"] == 1
    assert sandbox.editor("view", "input")["ok"]
    assert sandbox.call("download_tree", path="/testbed", stream="json")["entries"] == 5


def test_an_asked_call_waits_while_others_go_on_and_its_approval_serves_once(gated):
    sandbox, boss = gated.connect(ANN).create(profile="guarded"), gated.connect(BOSS)
    command = "echo deploy to production | tee -a log"
    call, approval = asked(sandbox, "bash", command=command)
    assert sandbox.run("ls") == "input\noutput\n"

    [shown] = boss.call("approval_list")["approvals"]
    assert (shown["params"]["command"], shown["uid"], shown["reason"]) == (command, ANN, "it reaches customers")
    boss.call("approval_decide", approval=approval, allow=True)
    assert sandbox.client.wait(call)["stdout"] == "deploy to production\n"
    with refused("not_found"):
        boss.call("approval_decide", approval=approval, allow=True)

    call, approval = asked(sandbox, "tool_call", name="bash", arguments={"command": command})
    boss.call("approval_decide", approval=approval, allow=False, reason="use staging")
    assert "a person denied this: use staging" in sandbox.client.wait(call)["text"]
    assert sandbox.run("wc -l <log") == "1\n"
    decisions = sandbox.client.call("audit", event="decision")["records"]
    assert [(record["outcome"], record.get("approver")) for record in decisions] == [
        ("asked", None),
        ("approved", BOSS),
        ("asked", None),
        ("denied", BOSS),
    ]


def test_the_requester_may_approve_only_where_the_profile_says_so(gated):
    for client in [gated.connect(ANN), gated.connect()]:
        _, approval = asked(client.create(profile="guarded"), "bash", command="deploy production")
        with refused("denied", "not the requester"):
            client.call("approval_decide", approval=approval, allow=True)
    stranger = gated.connect(BEN)
    assert stranger.call("approval_list")["approvals"] == []
    with refused("not_found"):
        stranger.call("approval_decide", approval=approval, allow=True)

    call, approval = asked(stranger.create(profile="alone"), "exec", argv=["echo", "mine"])
    stranger.call("approval_decide", approval=approval, allow=True)
    assert stranger.wait(call)["stdout"] == "mine\n"


def test_silence_denies_and_a_waiting_call_can_be_taken_back(gated):
    client = gated.connect(ANN)
    with refused("denied", "nobody gave it"):
        client.create(profile="hasty").bash("true")

    sandbox = client.create(profile="alone")
    (first, _), (second, _) = asked(sandbox, "bash", command="1"), asked(sandbox, "bash", command="2")
    client.call("cancel", call=first)
    with refused("cancelled"):
        client.wait(first)
    sandbox.destroy()
    with refused("sandbox_ended"):
        client.wait(second)
    assert client.call("approval_list")["approvals"] == []


def test_the_copy_that_was_reviewed_is_what_is_delivered(gated, sbxctl, scratch):
    sandbox = gated.connect(ANN).create(profile="reviewed")
    sandbox.run("echo 42 >output/answer.txt; echo reviewed >output/report")
    for method, path in [("download", "output/report"), ("download_tree", "/testbed")]:
        with refused("denied", "after a submit that was approved"):
            sandbox.call(method, path=path, stream="json")

    call, approval = asked(sandbox, "submit")
    sandbox.run("echo 43 >output/answer.txt; echo swapped >output/report; touch output/extra")
    as_boss = {"daemon": gated, "user": gated.member(BOSS), "check": True}
    assert json.loads(sbxctl("approvals", "--json", **as_boss).stdout)["approvals"][0]["answer"] == "42"
    sbxctl("cp", f"{approval}:/testbed/output", "review", **as_boss)
    assert (scratch / "review/report").read_text() == "reviewed\n"
    for client in [gated.connect(BOSS), sandbox.client]:
        with refused("not_found"):
            Sandbox(client, approval).write("output/report", "edited")
    with refused("not_found"):
        Sandbox(sandbox.client, approval).read("output/report")

    sbxctl("approve", approval, **as_boss)
    result = sandbox.client.wait(call)
    assert (result["answer"], [file["path"] for file in result["files"]]) == ("42", ["answer.txt", "report"])
    assert result["files"][1]["sha256"] == hashlib.sha256(b"reviewed\n").hexdigest()
    assert sandbox.read("output/report") == b"reviewed\n"


def test_an_images_shell_runs_only_for_a_call_that_is_allowed_and_never_in_a_reviewed_copy(start_daemon):
    daemon = start_daemon("--pool", "0", profiles=PROFILES | {"narrow": {"users": ["*"], "tools": ["editor"]}})
    client = daemon.connect(ANN)
    client.create(profile="sealed")
    client.create(profile="narrow")
    sandbox = client.create(profile="reviewed")
    call, _ = asked(sandbox, "submit")

    def programs():
        lists = Path(sandbox.call("inspect")["cgroup"]).parent.rglob("cgroup.procs")
        return [read_if_present(f"/proc/{pid}/comm") for each in lists for pid in each.read_text().split()]

    wait_until(lambda: programs() == ["sbx-init\n"] * 4, "only sbx-init to be left", timeout=5)
    assert sandbox.run("echo $PWD") == "/testbed\n" and programs().count("bash\n") == 1
    client.call("cancel", call=call)


def test_a_denied_or_abandoned_review_delivers_nothing(gated, sbxctl):
    sandbox = gated.connect(ANN).create(profile="reviewed")
    follower = sbxctl.start("approvals", "-fq", daemon=gated, stdout=subprocess.PIPE)
    sandbox.run("rm -r output; echo 7 >answer.txt")
    call = sandbox.start("submit")
    sbxctl("approvals", "deny", follower.stdout.readline().strip(), "--reason", "no report", daemon=gated, check=True)
    with refused("denied", "no report"):
        sandbox.client.wait(call)
    with refused("denied"):
        sandbox.read("output/answer.txt")

    for _ in range(5):
        sandbox.client.call("cancel", call=sandbox.start("submit"))
    asked(sandbox, "submit")


def test_a_copy_for_review_counts_against_the_daemons_ceiling(start_daemon):
    daemon = start_daemon("--pool", "0", profiles=PROFILES, config={"ceiling": {"sandboxes": 3}})
    first, second = (daemon.connect().create(profile="reviewed") for _ in range(2))
    call, _ = asked(first, "submit")
    with refused("unavailable", "ceiling of 3 sandboxes"):
        second.call("submit")
    first.client.call("cancel", call=call)
    asked(second, "submit")


def test_a_secret_is_masked_in_results_streams_jobs_and_the_log(start_daemon):
    daemon = start_daemon()
    secret = "hunter2-Zq9"
    sandbox = daemon.connect().create(name="s", secrets={"TOKEN": secret}, env={"URL": f"https://u:{secret}@x"})
    in_pieces = 'printf "<${TOKEN:0:4}"; sleep 0.1; printf "${TOKEN:4}> ${TOKEN:0:3}"'

    assert sandbox.run(f"test $TOKEN = {secret} && echo $TOKEN | tee f output/answer.txt") == "***\n"
    assert sandbox.run(in_pieces) == "<***> hun"
    call = sandbox.start("exec", argv=["bash", "-c", in_pieces], stream="descriptors")
    assert sandbox.client.streams(call)["stdout"].makefile().read() == "<***> hun"
    job = sandbox.bash(f"(sleep 0.2; {in_pieces}) &")["job"]
    assert (
        wait_until(lambda: not (log := sandbox.call("job_read", job=job))["running"] and log)["output"] == "<***> hun"
    )
    clipped = sandbox.run("for i in {1..99}; do printf $TOKEN.; done", max_output_bytes=30)
    assert ("hun" in clipped, "Zq9" in clipped) == (False, False)
    assert sandbox.call("submit")["answer"] == "***"
    assert sandbox.read("f") == f"{secret}\n".encode()

    daemon.stop()
    daemon.start()
    sandbox = Sandbox(daemon.connect(), "s")
    assert "\t***" in sandbox.editor("view", "f")["text"]
    sandbox.bash("#" * 250 + secret + "#" * 9000)
    with refused("not_found", "***"):
        sandbox.read(secret)
    assert "hunter" not in (daemon.state / "audit.jsonl").read_text() + daemon.log()


def test_a_secret_is_masked_in_reviewed_file_names_and_refused_hosts(start_daemon):
    profile = {**PROFILES["reviewed"], "network": {"mode": "proxy"}}
    daemon = start_daemon("--pool", "0", profiles={"both": profile})
    sandbox = daemon.connect(ANN).create(profile="both", secrets={"TOKEN": "hunter2"})
    connect = r'exec 3<>/dev/tcp/127.0.0.1/3128; printf "CONNECT $TOKEN.test:1 HTTP/1.1\r\n\r\n" >&3; read <&3'
    assert "***.test:1 is refused" in sandbox.bash(f"touch output/$TOKEN; {connect}")["text"]

    call, approval = asked(sandbox, "submit")
    daemon.connect().call("approval_decide", approval=approval, allow=True)
    assert [file["path"] for file in sandbox.client.wait(call)["files"]] == ["***"]
    assert "hunter" not in (daemon.state / "audit.jsonl").read_text()


def test_sbxctl_takes_a_secret_from_the_environment_only(sbxctl):
    run = ["run", "--image", "minimal", "--secret"]
    assert sbxctl(*run, "TOKEN", "--", "printenv", "TOKEN", env={"TOKEN": "hunter2"}).stdout == "***\n"
    assert "command line" in sbxctl(*run, "TOKEN=hunter2", "--", "true").stderr
    assert "4 to" in sbxctl(*run, "TOKEN", "--", "true", env={"TOKEN": "ab"}).stderr
