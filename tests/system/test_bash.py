"""The lasting shell, against what a model may type. cases/shell.json has the everyday part."""

import signal

import pytest

from support import refused, wait_until

MIB = 1 << 20
EVERY_BUILTIN = "read eval printf export cd mapfile declare set unset exec command source enable exit return trap :"

# After these, the same shell goes on.
SURVIVED = [
    "set -x",
    "set -v",
    "set -euo pipefail",
    "set -a",
    "set -t",
    "set -C",
    "set -fkm",
    "set -ET",
    "set -o posix",
    "set -o history -H",
    "set -- a b; shift",
    "break",
    "continue 2",
    "break 5",
    "return 3",
    "exec 3<&- 0<&- 1>&- 2>&-",
    "exec 3>a 4<a 10>b 11>c 12>d 200>lock 255>e",
    'for fd in {0..255}; do eval "exec $fd>&-"; done',
    "exec </dev/zero",
    "exec > >(cat) 2>&1",
    "exec 5>&1; BASH_XTRACEFD=5; set -x",
    "trap true DEBUG",
    "trap 'echo noise' ERR EXIT RETURN INT USR1",
    "trap true CHLD",
    "trap '' PIPE TERM",
    "shopt -s extdebug nullglob failglob nocasematch lastpipe xpg_echo extglob",
    f'for name in {EVERY_BUILTIN}; do builtin eval "$name() {{ echo hijacked; }}"; done',
    f"for name in {EVERY_BUILTIN} builtin until do; do alias $name='echo hijacked'; done",
    "builtin() { echo hijacked; }",
    "builtin() { printf '7 /tmp'; }",
    "__sbx=(a b c)",
    "set -u; unset __sbx",
    "exec 5>&1; BASH_XTRACEFD=5; set -x; enable -n set",
    "enable -n read eval printf mapfile declare set builtin",
    "unset $(compgen -v | grep -vx -e local -e kept -e PWD)",
    "IFS=e0; readonly IFS REPLY",
    "readonly TMOUT=1",
    "FUNCNEST=1 PS4='$(echo noise)'",
    "PATH=",
    "LC_ALL=C",
    "ulimit -n 5",
    "ulimit -f 0",
    "ulimit -v 200000",
    "umask 777",
    "kill -9 -1",
    "kill -STOP $$",
    "kill 1; kill -9 1; kill -STOP 1",
    "pkill -f 'mapfile|eval'",
    "rm -rf /tmp/* /dev/shm/* /dev/.sbx /run/*",
    "wait",
    "echo $((1 / 0))",
]

# These cost it its life, but the next has its folder and exports.
REPLACED = [
    "set -n",
    "set -r",
    "ulimit -n 0",
    "ulimit -x 5",
    "exec bash",
    "exec sleep 0",
    "kill 0",
    "kill -HUP $$",
    "pkill bash",
    "pkill -9 .",
    "shift 1 2",
    "echo ${missing?}",
    "trap exit DEBUG",
    "readonly $(compgen -v)",
    "enable -n enable printf",
    "builtin() { :; }; unset() { :; }",
    "f() { f; }; ulimit -s 256; f",
]


def outcome(result):
    return result["exit_code"], result["stdout"], result["stderr"]


def count(sandbox, program):
    return int(sandbox.exec("pgrep", "-xc", program)["stdout"])


@pytest.mark.parametrize("command", SURVIVED + REPLACED)
def test_the_next_call_is_clean_after(sandbox, command):
    sandbox.run("cd /usr; export kept=1; local=2")
    first = sandbox.bash(command, timeout_s=30)
    second = sandbox.bash('echo "$PWD" "$kept" "$local"; echo err >&2', timeout_s=30)

    survived = command in SURVIVED
    assert not first["timed_out"]
    assert outcome(second) == (0, "/usr 1 2\n" if survived else "/usr 1 \n", "err\n")
    assert (first["shell_restarted"] or second["shell_restarted"]) != survived


def test_tracing_shows_only_the_command(sandbox):
    assert outcome(sandbox.bash("set -x; echo hi")) == (0, "hi\n", "++ echo hi\n")
    assert outcome(sandbox.bash("set -v\necho hi")) == (0, "hi\n", "echo hi\n")


def test_traps_fire_for_the_command_only(sandbox):
    assert outcome(sandbox.bash("trap 'echo failed' ERR; false")) == (1, "failed\n", "")
    sandbox.run("trap 'echo step' DEBUG")
    assert sandbox.run("echo hi") == "step\nhi\n"


def test_an_exit_trap_prints_into_the_call_that_exits(sandbox):
    assert outcome(sandbox.bash("trap 'echo bye' EXIT; exit 2")) == (2, "bye\n", "")
    assert outcome(sandbox.bash("trap 'echo bye' EXIT; set -e; false")) == (1, "bye\n", "")


def test_a_failed_test_under_set_e_keeps_the_shell(sandbox):
    result = sandbox.bash("set -e; false && true")
    assert (result["exit_code"], result["shell_restarted"]) == (1, False)


def test_the_last_status_aliases_and_descriptors_carry_over(sandbox):
    sandbox.bash("alias hello='echo hi'; exec 10>log 3>&1; (exit 5)")
    assert sandbox.run("echo $?; hello; echo a >&10; cat log; echo b >&3") == "5\nhi\na\nb\n"


def test_the_output_of_a_filter_is_waited_for(sandbox):
    # The wait is short and a busy machine may miss it, but without it the filter would lose every race.
    outputs = (sandbox.run("echo hi > >(sleep 0.01; exec tr a-z A-Z)") for _ in range(20))
    assert "HI\n" in outputs


def test_messages_count_the_command_s_own_lines(sandbox):
    name = "bash" if int(sandbox.run("echo $BASH_VERSINFO")) >= 5 else "/bin/bash"  # BASH_ARGV0 came with 5.0
    assert sandbox.bash("true\nnonsense")["stderr"] == f"{name}: line 2: nonsense: command not found\n"


def test_a_child_sees_nothing_of_the_loop(sandbox):
    sandbox.run("set -a")
    assert sandbox.run("ls /proc/self/fd") == "0\n1\n2\n3\n"
    assert "__sbx" not in sandbox.run("env; declare -F")
    assert sandbox.run("grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2 | sort -u") == "0" * 16 + "\n"
    assert sandbox.run("cat /proc/self/oom_score_adj") == "1000\n"


def test_a_command_arrives_byte_for_byte(sandbox):
    text = "".join(map(chr, range(1, 128))).replace("'", "") + "é\\\n\n"
    assert sandbox.run(f"printf %s '{text}'") == text
    assert outcome(sandbox.bash("")) == (0, "", "")
    assert sandbox.bash("-x")["exit_code"] == 127


def test_commands_and_exports_may_be_megabytes(sandbox):
    sandbox.run(f"cat >big <<'END'\n{('x' * 99 + chr(10)) * 30000}END\nexport big=$(<big)")
    sandbox.bash("exit")
    assert sandbox.run("echo ${#big}") == "2999999\n"


def test_a_replacement_has_exactly_the_last_exports(client):
    sandbox = client.create(env={"GIVEN": "it's $x", "DROPPED": "1"})
    sandbox.run("ln -s /usr link; cd link; unset DROPPED; export ODD=$'a\\n\\'\"\\\\\\xff'")
    before = sandbox.run("export -p; pwd")
    sandbox.bash("export LATE=1; cd /; exit")
    assert sandbox.run("export -p; pwd") == before
    assert sandbox.run('echo "$GIVEN"') == "it's $x\n"


def test_a_name_that_bash_cannot_spell_still_reaches_children(client):
    assert client.create(env={"a.b": "c"}).run("printenv a.b") == "c\n"


def test_a_sourced_environment_lasts(sandbox):
    sandbox.run("python3 -m venv --without-pip venv && source venv/bin/activate")
    assert sandbox.run("command -v python; deactivate") == "/testbed/venv/bin/python\n"


def test_a_deleted_folder_falls_back_to_testbed(sandbox):
    sandbox.run("mkdir gone; cd gone; rmdir ../gone")
    sandbox.bash("exit")
    assert outcome(sandbox.bash("pwd; echo $PWD")) == (0, "/testbed\n/testbed\n", "")


def test_a_shell_killed_between_calls_loses_no_command(sandbox):
    for _ in range(20):
        sandbox.run("true")
        sandbox.exec("pkill", "-9", "bash")
        result = sandbox.bash("echo ran")
        assert (result["stdout"], result["shell_restarted"]) == ("ran\n", True)


def test_without_a_shell_the_rest_still_works(sandbox):
    sandbox.bash("rm /bin/bash /bin/sh; exit")
    with refused("unsupported", "bash"):
        sandbox.bash("true")
    assert sandbox.exec("echo", "hi")["stdout"] == "hi\n"


def test_other_users_can_open_dev_stdout(sandbox):
    assert sandbox.run("su nobody -s /bin/sh -c 'echo hi >/dev/stdout'") == "hi\n"


def test_a_timeout_finds_processes_however_they_hide(sandbox):
    command = """
        su nobody -s /bin/sh -c 'setsid env -i sleep 300 &'
        (ulimit -x 1; sleep 300 &)
        nohup sleep 300 >/dev/null 2>&1 &
        sleep 300 & kill -STOP $!
        wait"""
    call = sandbox.start("bash", command=command)
    wait_until(lambda: count(sandbox, "sleep") >= 3, "the sleepers")
    sandbox.client.call("cancel", call=call)
    result = sandbox.client.wait(call)
    assert (result["cancelled"], result["timed_out"], result["exit_code"]) == (True, False, 137)
    assert count(sandbox, "sleep") + count(sandbox, "bash") == 0


def test_a_full_disk_does_not_stop_the_shell(client):
    sandbox = client.create(limits={"disk_bytes": 16 * MIB})
    assert "No space" in sandbox.bash("export kept=1; cat /dev/zero >full")["stderr"]
    sandbox.bash("exit")
    assert sandbox.run("echo $kept; rm full") == "1\n"


def test_a_timeout_ends_a_fork_bomb(client):
    sandbox = client.create(limits={"pids": 64})
    sandbox.run("sleep 300 &")
    bomb = "import os\nwhile True:\n try: os.fork() or os.setsid()\n except OSError: pass"
    assert sandbox.bash(f"python3 -c '{bomb}'", timeout_s=1)["timed_out"]
    assert sandbox.run("ps -eo comm= | grep -e python -e sleep") == "sleep\n"


def test_a_job_that_takes_every_process_gives_way_to_a_new_shell(client):
    sandbox = client.create(limits={"pids": 16})
    hog = "import os, time\nwhile True:\n try: os.fork() or time.sleep(300)\n except OSError: time.sleep(0.01)"
    job = sandbox.bash(f"python3 -c '{hog}' &")["job"]
    sandbox.bash("exit")
    wait_until(lambda: sandbox.call("stats")["pids"] == 16, "the limit")

    assert sandbox.editor("create", "note", file_text="kept")["ok"]
    assert sandbox.call("submit", answer_path="note")["answer"] == "kept"
    result = sandbox.bash("echo back")
    assert result["stdout"] == "back\n"
    assert f"killed job {job}" in result["stderr"]


def test_a_shell_that_outgrows_the_memory_is_replaced(client):
    sandbox = client.create(limits={"memory_bytes": 64 * MIB})
    result = sandbox.bash("x=x; while :; do x=$x$x; done")
    assert (result["exit_code"], result["oom_killed"], result["shell_restarted"]) == (137, True, True)
    assert sandbox.run("echo ok") == "ok\n"


def test_the_most_output_does_not_cost_a_small_sandbox_its_life(client):
    sandbox = client.create(limits={"memory_bytes": 64 * MIB})
    result = sandbox.bash("yes | head -c 40M; yes | head -c 40M >&2", max_output_bytes=8 * MIB - 1024)
    assert (result["exit_code"], result["truncated"], result["oom_killed"]) == (0, True, False)


def test_output_is_cut_between_characters(sandbox):
    result = sandbox.bash("printf '日%.0s' {1..1000}", max_output_bytes=100)
    assert result["truncated"]
    assert "\ufffd" not in result["stdout"]


def test_overlapping_calls_run_in_order_each_with_its_own_clock(sandbox):
    calls = [sandbox.start("bash", command="sleep 300", timeout_s=2.5)]
    calls += [sandbox.start("bash", command=f"order+={n}; echo $order", timeout_s=2) for n in range(3)]
    assert [sandbox.client.wait(call)["stdout"] for call in calls] == ["", "0\n", "01\n", "012\n"]


def test_a_waiting_call_can_be_cancelled_alone(sandbox):
    running = sandbox.start("bash", command="until [ -e go ]; do sleep 0.01; done")
    waiting = sandbox.start("bash", command="touch never")
    sandbox.client.call("cancel", call=waiting)
    assert sandbox.client.wait(waiting)["cancelled"]
    sandbox.write("go", "")
    assert sandbox.client.wait(running)["exit_code"] == 0
    assert sandbox.run("ls") == "go\ninput\noutput\n"


def test_streamed_output_comes_before_the_end_and_can_be_interrupted(sandbox):
    sandbox.run("sleep 301 &")
    call = sandbox.start("bash", command="sh -c 'echo begun; exec sleep 300'; echo never", stream="descriptors")
    stdout = sandbox.client.streams(call)["stdout"].makefile("rb")
    assert stdout.readline() == b"begun\n"
    sandbox.client.call("signal", call=call, signal=signal.SIGINT)
    assert outcome(sandbox.client.wait(call)) == (130, "begun\n", "")
    assert count(sandbox, "sleep") == 1


def test_named_shells_are_apart_and_run_at_once(sandbox):
    waiting = sandbox.start("bash", command="x=1; until [ -e /tmp/go ]; do sleep 0.01; done")
    assert sandbox.run("cd /tmp; echo ${x-none}", shell="other") == "none\n"
    assert sandbox.call("shell_list")["shells"] == [
        {"shell": "main", "busy": True, "cwd": "/testbed"},
        {"shell": "other", "busy": False, "cwd": "/tmp"},
    ]
    sandbox.run("touch go", shell="other")
    assert sandbox.client.wait(waiting)["exit_code"] == 0


def test_closing_a_shell_cancels_its_calls(sandbox):
    calls = [sandbox.start("bash", command="cd /tmp; sleep 300", shell="other") for _ in range(2)]
    sandbox.call("shell_close", shell="other")
    assert all(sandbox.client.wait(call)["cancelled"] for call in calls)
    with refused("not_found", "other"):
        sandbox.call("shell_close", shell="other")
    assert sandbox.run("pwd", shell="other") == "/testbed\n"


def test_shells_are_limited(sandbox):
    for number in range(31):
        sandbox.run("true", shell=f"s{number}")
    with refused("limit_exceeded", "shell_close"):
        sandbox.bash("true", shell="last")


def test_a_job_is_listed_read_and_stopped(sandbox):
    command = "(until [ -e go ]; do sleep 0.01; done; echo late; setsid sleep 300) &"
    job = sandbox.bash(command)["job"]
    assert sandbox.bash("touch go")["job"] is None
    wait_until(lambda: sandbox.call("job_read", job=job)["output"] == "late\n", "the job's output")
    listed = {"job": job, "shell": "main", "command": command, "running": True, "log_bytes": 5}
    assert sandbox.call("job_list")["jobs"] == [listed]

    sandbox.call("job_stop", job=job)
    assert sandbox.call("job_read", job=job, offset=2) == {
        "output": "te\n",
        "offset": 2,
        "next_offset": 5,
        "running": False,
    }
    assert count(sandbox, "sleep") == 0
    after = sandbox.bash("sleep 0")
    assert (after["stderr"], after["shell_restarted"]) == ("", False)
    with refused("not_found", "job"):
        sandbox.call("job_stop", job=job + 1)


def test_a_job_s_log_keeps_its_tail(sandbox):
    job = sandbox.bash("(until [ -e go ]; do sleep 0.01; done; head -c 50M /dev/zero; echo end) &")["job"]
    sandbox.run("touch go; wait")
    log = sandbox.call("job_read", job=job)
    assert (log["next_offset"], log["next_offset"] - log["offset"]) == (50 * MIB + 4, 65536)
    assert log["output"].endswith("end\n")


def test_old_jobs_are_forgotten_only_once_they_have_ended(sandbox):
    lasting = sandbox.bash("sleep 300 >/dev/null 2>&1 &")["job"]
    for _ in range(40):
        sandbox.call("job_stop", job=sandbox.bash("sleep 300 &")["job"])
    jobs = sandbox.call("job_list")["jobs"]
    assert (len(jobs), jobs[0]["job"], jobs[0]["running"]) == (33, lasting, True)


def test_a_daemon_s_death_cancels_the_calls_in_flight_and_spares_the_jobs(start_daemon):
    daemon = start_daemon()
    sandbox = daemon.connect().create(name="kept")
    sandbox.run("cd /tmp; sleep 301 &")
    sandbox.start("bash", command="sleep 300")
    sandbox.start("bash", command="touch never")
    wait_until(lambda: count(sandbox, "sleep") == 2, "the command")

    daemon.stop(signal.SIGKILL)
    daemon.start()
    sandbox.client = daemon.connect()
    assert sandbox.run("pgrep -ax sleep | cut -d' ' -f3; pwd; ls") == "301\n/tmp\n"


def slow_listing(wait):
    """Holds the shell up between its status and its list of exports."""
    return f"trap '[[ $BASH_COMMAND != *declare?-px* ]] || {wait}' DEBUG"


def test_a_shell_killed_right_after_a_call_leaves_that_calls_exports(sandbox):
    shell = sandbox.run(f"export kept=1; echo $$; {slow_listing('sleep 0.3')}").strip()
    assert sandbox.exec("sh", "-c", f"kill -9 {shell}")["exit_code"] == 0
    result = sandbox.bash("echo $kept")
    assert (result["stdout"], result["shell_restarted"]) == ("1\n", True)


def test_a_queued_call_that_times_out_leaves_the_exports_of_the_one_before(sandbox):
    first = sandbox.start("bash", command=f"export kept=1; sleep 0.1; {slow_listing('sleep 0.3')}")
    second = sandbox.start("bash", command="sleep 60", timeout_s=0.05)
    assert sandbox.client.wait(first)["exit_code"] == 0
    assert sandbox.client.wait(second)["timed_out"]
    assert sandbox.run("echo $kept") == "1\n"


def test_a_shell_that_never_lists_its_exports_holds_up_nothing_for_long(sandbox):
    sandbox.run(slow_listing("sleep 600"))
    assert sandbox.exec("echo", "hi")["stdout"] == "hi\n"
    assert sandbox.bash("echo stuck", timeout_s=0.2)["timed_out"]
    assert sandbox.run("echo fresh") == "fresh\n"
