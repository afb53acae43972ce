"""The package sbx-client, against a real daemon."""

import asyncio
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import sbx_client
from sbx_client import AsyncSandbox, Client, Mount, Sandbox
from support import CHECKOUT, wait_until


@pytest.fixture(autouse=True)
def aim_at_daemon(daemon, monkeypatch):
    monkeypatch.setenv("SBX_SOCKET", str(daemon.socket))


@pytest.fixture
def box():
    with Sandbox("minimal") as sandbox:
        yield sandbox


@pytest.fixture
def host():
    with Client() as client:
        yield client


def sleepers(box):
    return int(box.exec(["pgrep", "-cx", "sleep"]).stdout)


def test_the_shell_lasts_and_results_have_fields(box):
    box.bash("cd /tmp; word=héllo")
    result = box.bash("echo $word $PWD; echo oops >&2; false")
    assert (result.exit_code, result.stdout, result.stderr, result.job) == (1, "héllo /tmp\n", "oops\n", None)
    assert box.bash("sleep 60", timeout_s=0.05).timed_out
    assert box.exec(["od", "-An", "-tx1"], stdin=b"\0\xff").stdout == " 00 ff\n"
    assert (
        box.exec(["sh", "-c", "id -un; pwd; echo $A"], user="nobody", cwd="/", env={"A": "1"}).stdout
        == "nobody\n/\n1\n"
    )


def test_closing_destroys_only_an_unnamed_sandbox_that_the_object_made(host):
    with Sandbox("minimal") as unnamed, Sandbox("minimal", name="kept", limits={"pids": 50}) as named:
        named.bash("x=5")
        Sandbox.attach(unnamed.id).close()
        assert len(host.sandboxes()) == 2
    assert [each.name for each in host.sandboxes()] == ["kept"]
    with pytest.raises(ValueError, match="closed"):
        named.bash("true")
    with Sandbox.attach("kept") as again:
        assert again.bash("echo $x").stdout == "5\n"
        assert again.inspect().limits["pids"] == again.stats().limits["pids"] == 50
        again.destroy()
    assert host.sandboxes() == []


def test_errors_are_exceptions_by_name_and_leave_the_sandbox_usable(box):
    with pytest.raises(sbx_client.NotFound, match="nothing") as caught:
        Sandbox("nothing")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.name, copy.retry) == (sbx_client.NotFound, "not_found", False)
    with pytest.raises(sbx_client.NotFound):
        box.download("absent")
    with pytest.raises(sbx_client.MethodNotFound):
        box.call("dance")
    with pytest.raises(sbx_client.InvalidParams, match="timeout_s"):
        box.bash("true", timeout_s=-1)
    for command in ("a\0b", "\ud800"):
        with pytest.raises(sbx_client.ParseError):
            box.bash(command)
    with pytest.raises(TypeError):
        box.bash(b"true")
    with pytest.raises(TypeError, match="list of words"):
        box.exec("ls -l")
    assert box.call("bash", command="echo hi")["stdout"] == "hi\n"


def test_a_missing_daemon_says_what_to_do(scratch):
    with pytest.raises(sbx_client.Unavailable, match="systemctl start sbxd"):
        Sandbox(socket=scratch / "absent.sock")


@pytest.mark.parametrize(
    "module, extra",
    [("inspect_ai", "inspect"), ("langchain",) * 2, ("deepagents",) * 2, ("mini_swe_agent", "mini-swe-agent")],
)
def test_a_missing_extra_says_what_to_do(module, extra):
    argv = [sys.executable, "-BS", "-c", f"import sbx_client.{module}"]
    failed = subprocess.run(argv, cwd=CHECKOUT / "client/python", capture_output=True, text=True)
    assert f"pip install 'sbx-client[{extra}]'" in failed.stderr


def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def test_a_missing_group_says_what_to_do():
    def connect_as_a_stranger():
        os.setgroups([])
        os.setgid(54321)
        os.setuid(54321)
        with pytest.raises(sbx_client.Denied, match="usermod -aG sbx"):
            Sandbox("minimal")

    assert os.waitpid(in_child(connect_as_a_stranger), 0)[1] == 0


def test_a_daemon_that_dies_fails_the_call_and_the_next_one_is_found(start_daemon):
    private = start_daemon()
    with Sandbox("minimal", name="lasting", socket=private.socket) as box, ThreadPoolExecutor() as threads:
        waiting = threads.submit(box.bash, "sleep 60", shell="other")
        wait_until(lambda: sleepers(box), "the command to start")
        private.stop(signal.SIGKILL)
        assert isinstance(waiting.exception(), sbx_client.Unavailable)
        private.start()
        assert box.bash("echo back").stdout == "back\n"


def test_streams_are_exact_in_both_directions_at_once(box):
    data, pieces = os.urandom(8 << 20), []
    assert box.exec(["cat"], stdin=data, on_output=pieces.append).exit_code == 0
    assert b"".join(piece.data for piece in pieces) == data
    assert box.exec(["true"], stdin=data, on_output=pieces.append).exit_code == 0
    pieces.clear()
    assert box.bash("echo a >&2", on_output=pieces.append).stderr == "a\n"
    assert [(piece.stream, piece.data) for piece in pieces] == [("stderr", b"a\n")]


def test_a_callback_that_raises_stops_the_command(box):
    with pytest.raises(ZeroDivisionError):
        box.bash("sleep 60 & yes", on_output=lambda _: 1 / 0)
    assert sleepers(box) == 0


def test_a_process_can_be_talked_to_signalled_and_closed(box):
    with box.spawn(["cat"]) as cat:
        cat.write(b"one")
        assert cat.read().data == b"one"
        cat.signal(signal.SIGTERM)
        assert list(cat) == []
        assert cat.wait().signal == cat.wait().signal == signal.SIGTERM
    with box.spawn(["sh", "-c", "read x; stty size"], terminal=(30, 90)) as shell:
        shell.write(b"\n")
        assert b"30 90" in b"".join(piece.data for piece in shell)
    with box.spawn(["sleep", "60"]):
        wait_until(lambda: sleepers(box), "the program to start")
    assert sleepers(box) == 0


def test_a_tunnel_reaches_a_server_in_the_sandbox(box):
    with box.connect(8000) as tunnel, pytest.raises(sbx_client.NotFound, match="8000"):
        tunnel.read()
    server = "import socket; s = socket.create_server(('', 8000)); print(); c = s.accept()[0]; c.send(c.recv(9) * 2)"
    with box.spawn(["python3", "-uc", server]) as process:
        process.read()
        with box.connect(8000) as tunnel:
            tunnel.write(b"ab")
            assert b"".join(iter(tunnel.read, b"")) == b"abab"


def test_files_the_editor_and_submit(box):
    data = os.urandom(3 << 20)
    box.upload("deep/big", data, mode=0o600)
    box.upload("deep/empty", "")
    assert box.download("deep/big") == data
    assert box.download("deep/big", offset=5, length=3) == data[5:8]
    assert box.stat("deep/big").mode == 0o600
    assert [(entry.name, entry.size) for entry in box.list_folder("deep")] == [("big", len(data)), ("empty", 0)]
    assert box.editor("create", "output/answer.txt", file_text="41\n").ok
    assert box.editor("str_replace", "output/answer.txt", old_str="41", new_str="42").ok
    submission = box.submit()
    assert (submission.answer, submission.files[0].path) == ("42", "answer.txt")


def test_jobs_and_shells(box):
    job = box.bash("sleep 60 &", shell="side").job
    assert [(each.job, each.running) for each in box.jobs()] == [(job, True)]
    box.stop_job(job)
    assert not box.read_job(job).running
    box.close_shell("side")
    assert [each.shell for each in box.shells()] == ["main"]


def test_a_models_call_runs_in_either_shape(box, host):
    assert [tool["function"]["name"] for tool in box.tools()] == ["bash", "editor", "submit"]
    assert "input_schema" in host.tools("anthropic")[0]
    arguments = {"command": "echo hi"}
    function = {"name": "bash", "arguments": json.dumps(arguments)}
    for call in (
        {"id": "1", "function": function},
        SimpleNamespace(function=SimpleNamespace(**function)),
        {"type": "tool_use", "name": "bash", "input": arguments},
    ):
        assert box.tool_call(call).text == "hi\n"
    assert box.tool_call("bash", arguments).fields["exit_code"] == 0
    assert box.tool_call("bash", "{").tool is None


def test_images_profiles_and_mounts(start_daemon, scratch):
    (scratch / "shared").mkdir()
    (scratch / "shared/note").write_text("hello")
    subprocess.run(["tar", "-cf", "tiny.tar", "shared"], cwd=scratch, check=True)
    with Client(start_daemon(own_images=True).socket) as client:
        assert [client.import_image("tiny", scratch / "tiny.tar")] == client.images()
        client.remove_image("tiny")
        assert client.images() == []
        assert "offline" in [profile.name for profile in client.profiles()]
    private = start_daemon(profiles={"folders": {"mounts": {"read_only": [str(scratch)]}}})
    with Sandbox("minimal", profile="folders", mounts=[Mount(scratch / "shared", "/in")], socket=private.socket) as box:
        assert box.download("/in/note") == b"hello"


def test_a_call_waits_for_its_approval_and_is_audited(start_daemon):
    gated = {"rules": [{"command": "echo", "action": "ask"}], "approvals": {"requester": True}}
    socket = start_daemon(profiles={"gated": gated}).socket
    box = Sandbox("minimal", profile="gated", secrets={"TOKEN": "hunter22"}, socket=socket)
    with ThreadPoolExecutor() as threads, box, Client(socket) as client:

        def decided(**decision):
            call = threads.submit(box.bash, "echo $TOKEN", on_output=lambda _: None)
            (request,) = wait_until(client.approvals, "the request")
            assert (request.sandbox, request.params["command"]) == (box.id, "echo $TOKEN")
            client.decide(request.approval, **decision)
            return call.result()

        assert decided(allow=True).stdout == "***\n"
        with pytest.raises(sbx_client.Denied, match="not today"):
            decided(allow=False, reason="not today")
        assert client.audit(sandbox=box.id, event="decision").records[-1]["reason"] == "not today"


def test_snapshots_and_forks_are_independent_copies(host):
    with Sandbox("minimal", limits={"pids": 50}) as box:
        box.bash("echo 1 >count; export mode=test")
        saved = box.snapshot("saved", temporary=True)
        first, second = box.fork(2)
        assert host.snapshots() == [saved]
        with first, second, Sandbox(snapshot="saved") as third:
            first.bash("echo 2 >count")
            seen = [each.bash("echo $(<count) $mode").stdout for each in (first, second, third, box)]
            assert seen == ["2 test\n", "1 test\n", "1 test\n", "1 test\n"]
            assert second.inspect().limits["pids"] == 50
            changed = first.diff(".", patch=True)
            assert [(each.change, each.path) for each in changed.changes] == [("modified", "/testbed/count")]
            assert changed.patch.endswith("-1\n+2\n")
            first.rollback(saved)
            assert first.download("count") == b"1\n"
    wait_until(lambda: host.snapshots() == [], "the temporary snapshot to go")


def test_a_paused_sandbox_can_be_committed_and_resumed(start_daemon):
    socket = start_daemon().socket
    with Sandbox("minimal", socket=socket) as box, Client(socket) as client:
        box.bash("echo kept >note; word=still")
        box.pause()
        assert box.inspect().state == "paused"
        assert box.commit("saved") in client.images()
        box.resume()
        assert box.bash("echo $word").stdout == "still\n"
        with Sandbox("saved", socket=socket) as other:
            assert other.download("note") == b"kept\n"


def test_the_disks_use_names_a_damaged_image(start_daemon):
    daemon = start_daemon(own_images=True)
    (daemon.state / "images/torn.json").write_text("{")
    with Client(daemon.socket) as client:
        usage = client.disk_usage()
        assert 0 < usage.free_bytes < usage.total_bytes == shutil.disk_usage(daemon.state).total
        assert [(each.name, each.owner) for each in usage.damaged] == [("torn", 0)]


def test_a_drained_daemon_refuses_new_sandboxes_until_that_is_cancelled(start_daemon):
    socket = start_daemon().socket
    with Sandbox("minimal", socket=socket), Client(socket) as client:
        assert client.drain() == sbx_client.results.Running(named=0, unnamed=1)
        with pytest.raises(sbx_client.Unavailable):
            Sandbox("minimal", socket=socket)
        client.drain(cancel=True)
        Sandbox("minimal", socket=socket).close()


def test_the_package_names_every_method_of_the_daemon(host):
    source = "".join(file.read_text() for file in Path(sbx_client.__file__).parent.glob("*.py"))
    # fork() takes a snapshot and creates from it, so that each copy lives on a connection of its own.
    assert {method for method in host.info().methods if f'"{method}"' not in source} == {"fork"}


def test_threads_share_a_sandbox(box):
    with ThreadPoolExecutor(16) as threads:
        echoes = threads.map(lambda number: box.bash(f"echo {number}").stdout, range(300))
        assert list(echoes) == [f"{number}\n" for number in range(300)]


def test_a_forked_child_shares_the_sandbox_but_cannot_end_it(box):
    def use(word):
        for _ in range(50):
            assert box.bash(f"echo {word}").stdout == f"{word}\n"

    child = in_child(lambda: (use("child"), box.close()))
    use("parent")
    assert os.waitpid(child, 0)[1] == 0
    use("afterwards")


def test_a_keyboard_interrupt_stops_the_command(box):
    with ThreadPoolExecutor() as threads, pytest.raises(KeyboardInterrupt):
        threads.submit(lambda: (wait_until(lambda: sleepers(box), "sleep"), os.kill(os.getpid(), signal.SIGINT)))
        box.bash("sleep 60")
    assert sleepers(box) == 0


@pytest.mark.parametrize("cancels", [1, 2])
@pytest.mark.parametrize("on_output", [None, print])
def test_cancelling_a_task_stops_its_command(box, cancels, on_output):
    async def main():
        async with AsyncSandbox.attach(box.id) as shared:
            task = asyncio.create_task(shared.bash("sleep 60", on_output=on_output))
            await asyncio.to_thread(wait_until, lambda: sleepers(box), "the command to start")
            for _ in range(cancels):
                task.cancel()
                await asyncio.sleep(0)
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await shared.bash("pgrep -cx sleep")).stdout == "0\n"

    asyncio.run(main())


def test_a_cancelled_upload_leaves_the_old_file(box):
    async def main():
        async with AsyncSandbox.attach(box.id) as shared:
            task = asyncio.create_task(shared.upload("file", bytes(256 << 20)))
            while (await shared.stats()).pids <= at_rest:
                assert not task.done()
            task.cancel()
            await asyncio.wait([task])

    box.bash("printf old >file")
    at_rest = box.stats().pids
    asyncio.run(main())
    assert box.download("file") == b"old"


def test_asyncio_has_processes_and_trees(scratch):
    async def main():
        async with AsyncSandbox("minimal") as box:
            async with await box.spawn(["tee", "output/copy"]) as tee:
                await tee.write(b"data")
                tee.close_stdin()
                assert [piece.data async for piece in tee] == [b"data"]
                assert (await tee.wait()).exit_code == 0
            await box.download_tree("output", scratch / "out")
            await box.upload_tree(scratch / "out", "again")
            assert await box.download("again/copy") == b"data"

    asyncio.run(main())


@pytest.mark.heavy
def test_one_event_loop_drives_512_sandboxes():
    async def episode(number, all_alive):
        async with AsyncSandbox("minimal", storage="memory", wait_s=100) as box:
            await box.bash(f"mine={number}")
            await all_alive.wait()
            return int((await box.bash("echo $mine")).stdout)

    async def main():
        all_alive = asyncio.Barrier(512)
        return await asyncio.gather(*(episode(number, all_alive) for number in range(512)))

    assert asyncio.run(main()) == list(range(512))


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_it(source, scratch):
    def run(*argv, **options):
        return subprocess.check_output(argv, cwd=scratch, text=True, **options)

    pip, offline = (sys.executable, "-m", "pip", "--quiet"), ("--no-index", "--no-build-isolation", "--no-cache-dir")
    shutil.copytree(CHECKOUT / "client/python", scratch / "sbx/client/python")
    if source == "wheel":
        run(*pip, "wheel", *offline, "./sbx/client/python")
        (requirement,) = scratch.glob("sbx_client-*.whl")
    else:
        git = ("git", "-C", "sbx", "-c", "user.name=test", "-c", "user.email=test@localhost")
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            run(*git, *command)
        requirement = f"git+file://{scratch}/sbx#subdirectory=client/python"
    run(*pip, "install", *offline, "--target", "site", requirement)

    example = "import sbx_client\nwith sbx_client.Sandbox(image='minimal') as s: print(s.bash('echo hi').stdout)"
    assert run(sys.executable, "-S", "-c", example, env=os.environ | {"PYTHONPATH": "site"}) == "hi\n\n"
    assert (scratch / "site/sbx_client/py.typed").exists()
