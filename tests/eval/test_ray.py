"""Two Ray nodes, each with a daemon. The second daemon starts with an empty state folder."""

import collections
import contextlib
import itertools
import signal
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Client, wait_until
from support.daemon import PrivateDaemon
from support.evaluation import answering, in_sandbox, number_in
from support.host import read_if_present
from support.model_server import KEY, SUBMIT, Reply, bash
from support.ray_cluster import ADDRESS, Cluster

pytest_plugins = ["support.agent_fixtures"]
pytestmark = pytest.mark.timeout(400)

SLOTS = 2
RIGHT = answering(lambda request: str(number_in(request) ** 2))
ONLY_SANDBOX = ("--mode", "llm-in-sandbox")


@pytest.fixture(scope="module")
def second_daemon(prefix, sanitizer_reports):
    with contextlib.closing(PrivateDaemon(prefix)) as daemon:
        daemon.start()
        yield daemon


@pytest.fixture(scope="module")
def running_cluster(prefix, shared_daemon, second_daemon):
    with contextlib.closing(Cluster(prefix)) as cluster:
        cluster.add("first", shared_daemon, SLOTS)
        cluster.add("second", second_daemon, SLOTS)
        yield cluster


@pytest.fixture
def cluster(running_cluster, daemon, second_daemon):
    """Both daemons are checked for leaks after the test."""
    if running_cluster.nodes["second"].process.returncode is not None:
        # Until Ray misses its heartbeats, the old node would answer to the name too.
        running_cluster.python("while sum(node['Alive'] for node in ray.nodes()) > 1: time.sleep(0.2)", "/")
        running_cluster.add("second", second_daemon, SLOTS)
    yield running_cluster
    second_daemon.clean_up()


def images(daemon):
    with Client(daemon.socket) as client:
        return {image["name"]: image["digest"] for image in client.call("image_list")["images"]}


def test_an_image_travels_once_from_the_node_that_has_it(cluster, scratch, client, second_daemon):
    cluster.python(
        """
        async def main():
            both = await asyncio.gather(*(AsyncRemoteSandbox("minimal", node=NODES["second"]) for _ in range(2)))
            for sandbox in both:
                assert (await sandbox.bash("echo $((6 * 7))")).stdout == "42\\n"
                await sandbox.close()
        asyncio.run(main())
        with pytest.raises(sbx_client.NotFound, match="nor any node has an image 'absent'"):
            RemoteSandbox("absent")
        free_slots(4)
        """,
        scratch,
    )
    assert client.call("image_export", name="minimal")["content_digest"] in images(second_daemon).values()
    assert second_daemon.log().count("imported image minimal") == 1


def test_a_remote_sandbox_has_the_methods_of_a_local_one(cluster, scratch, daemon):
    cluster.python(
        """
        with RemoteSandbox("minimal", node=NODES["second"], env={"WHO": "you"}) as sandbox:
            assert isinstance(sandbox, sbx_client.Sandbox) and not sbx_client.Client().sandboxes()
            assert sandbox.tool_call("bash", {"command": "echo $WHO"}).text.strip() == "you"
            with pytest.raises(sbx_client.NotFound, match="absent"):
                sandbox.download("absent")

            data = os.urandom(5_000_000)
            sandbox.upload("large", data)
            assert sandbox.download("large") == data
            pieces = []
            sandbox.exec(["cat"], stdin=data, on_output=pieces.append)
            assert b"".join(piece.data for piece in pieces) == data
            assert sandbox.exec(["true"], stdin=data, on_output=pieces.append).exit_code == 0

            os.makedirs("tree/deep")
            pathlib.Path("tree/deep/file").write_text("text")
            sandbox.upload_tree("tree", "tree")
            sandbox.bash("ln -s /etc/passwd tree/out")
            assert sandbox.download_tree("tree", "back").skipped == 1
            assert os.listdir("back") == ["deep"] and pathlib.Path("back/deep/file").read_text() == "text"

            with sandbox.spawn(["sh", "-c", "read x; echo $x; exec sleep 600"]) as process:
                process.write(b"hello\\n")
                assert process.read().data == b"hello\\n"
                process.signal(15)
                assert process.wait().signal == 15
            with sandbox.spawn(["yes"]) as flood:
                assert flood.read()

            server = "import socket; s = socket.create_server(('', 81)); print(flush=True); c = s.accept()[0]"
            with sandbox.spawn(["python3", "-c", server + "; c.send(c.recv(9).upper())"]) as process:
                process.read()
                with sandbox.connect(81) as tunnel:
                    tunnel.write(b"ping")
                    assert (tunnel.read(), tunnel.read()) == (b"PING", b"")

            async def give_up():
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(sandbox.as_async().bash("sleep 600"), 0.3)
            asyncio.run(give_up())
            assert sandbox.bash("echo free").stdout == "free\\n"
        with pytest.raises(sbx_client.Unsupported, match="upload_tree"):
            RemoteSandbox("minimal", mounts=[sbx_client.Mount(".", "/mnt")])
        """,
        scratch,
        daemon.socket,
    )


def test_forks_and_snapshots_stay_on_their_node_and_outlive_their_parent(cluster, scratch, daemon):
    cluster.python(
        """
        with RemoteSandbox("minimal", slots=2, node=NODES["second"]) as parent:
            parent.bash("echo kept >file")
            children = parent.fork(2) + [RemoteSandbox(snapshot=parent.snapshot(temporary=True).snapshot)]
            children.append(RemoteSandbox(snapshot=parent.snapshot("saved").name))
        free_slots(2)
        with RemoteSandbox.attach(children[0].id) as attached:
            assert attached.bash("cat file").stdout == "kept\\n"
        for child in children:
            assert (child.node, child.bash("cat file").stdout) == (NODES["second"], "kept\\n")
            child.close()
        free_slots(4)
        with RemoteSandbox(snapshot="saved") as later:
            assert (later.node, later.bash("cat file").stdout) == (NODES["second"], "kept\\n")
        """,
        scratch,
        daemon.socket,
    )


def test_a_sandbox_waits_for_a_slot_which_a_dead_holder_gives_up(cluster, scratch, daemon, second_daemon):
    cluster.python(
        """
        @ray.remote(num_cpus=0)
        class Holder:
            def take(self):
                self.sandbox = RemoteSandbox("minimal", slots=2)
                return os.getpid(), self.sandbox.node, self.sandbox.id

        holder = Holder.remote()
        pid, node, held = ray.get(holder.take.remote())
        mine = RemoteSandbox("minimal", slots=2)
        assert mine.node != node
        with pytest.raises(sbx_client.LimitExceeded, match="at most 2"):
            RemoteSandbox("minimal", slots=3)
        sbx_client.ray.sandbox.LEAST_WAIT_S = 0
        with pytest.raises(sbx_client.LimitExceeded, match="free within 1 s"):
            RemoteSandbox("minimal", wait_s=1)

        os.kill(pid, 9)
        next_one = RemoteSandbox("minimal")
        assert next_one.node == node
        while held in [each.sandbox for each in sbx_client.Client(next_one.socket).sandboxes()]:
            time.sleep(0.05)
        os._exit(0)
        """,
        scratch,
        daemon.socket,
    )
    wait_until(lambda: daemon.info()["sandboxes"] + second_daemon.info()["sandboxes"] == 0, "the sandboxes to end")


@pytest.fixture
def on_ray(sbx_eval, cluster):
    """sbx-eval inside the cluster's network."""
    sbx_eval.environment |= {name: value for name, value in cluster.environment.items() if name.startswith("RAY_")}
    sbx_eval.python = Inside(sbx_eval.python, cluster.network)
    return sbx_eval


class Inside:
    def __init__(self, program, network):
        self.program, self.network = program, network

    def __call__(self, *words, **options):
        return self.program(*words, preexec_fn=self.network.enter, **options)

    def start(self, *words, **options):
        return self.program.start(*words, preexec_fn=self.network.enter, **options)


@pytest.fixture
def serve(model, cluster):
    return lambda *script: cluster.network.call(lambda: model(*script))


def ray_flags(*more):
    return ["--ray", ADDRESS, "--profile", "offline", "--num_workers", 2 * SLOTS, *more]


def meeting(count):
    """Holds the first `count` callers until all have come, so that every slot gets an episode."""
    barrier, tickets = threading.Barrier(count), itertools.count()
    return lambda: next(tickets) < count and barrier.wait(300)


def files_holding(text, *folders):
    found = subprocess.run(["grep", "-rlsF", "-D", "skip", text, *folders], capture_output=True, text=True)
    return found.stdout.splitlines()


def assert_each_scored_once(on_ray, count):
    assert sorted(int(line["id"]) for line in on_ray.lines("run/episodes.jsonl")) == list(range(count))
    assert [record["score"] for record in on_ray.lines("run/scores.jsonl")] == [1] * count


def test_inputs_prompts_and_hidden_tests_travel_and_the_key_is_kept_nowhere(on_ray, serve, cluster, scratch, client):
    on_ray.write("task/config.yaml", "data_files: rows.jsonl\ntest_command: bash check.sh\ntest_dir: hidden\n")
    on_ray.write("task/hidden/check.sh", "grep -q solved work && test $(readlink documents/link) = /etc/passwd")
    on_ray.write("prompts.yaml", "system_prompt: Be brief.\ninstance_prompt: 'Über {problem_statement}'\n")
    for name in ("shared", "own"):
        on_ray.write(f"task/{name}/word", "solved")
        (scratch / f"task/{name}/link").symlink_to("/etc/passwd")
    rows = [{"id": n, "question": f"Do number {n}.", "input_dir": "shared" if n else "own"} for n in range(4)]
    on_ray.write("task/rows.jsonl", rows)
    meet, second = meeting(4), cluster.nodes["second"].daemon
    for name in images(second):
        second.connect().call("image_remove", name=name)

    def work(request):
        if not in_sandbox(request):
            return Reply(text="No.")
        meet()
        return bash("cp documents/word work; cp work output/copy; chmod u+s output/copy; ln -s /etc output/out")

    server = serve(work, SUBMIT)
    report = on_ray.run(server, "task", *ray_flags("--prompt_config", "prompts.yaml", "--keep_snapshots"))
    lift = report["tasks"]["task"]["lift"]
    assert (lift["questions"], lift["before"], lift["after"]) == (4, 0, 1)
    assert all(request.task.startswith("Über Do") for request in server.requests if in_sandbox(request))
    (used,) = report["sandboxes"]
    assert (used["image"], used["image_digest"]) == ("minimal", images(cluster.nodes["first"].daemon)["minimal"])

    assert list(images(second).values()) == [client.call("image_export", name="minimal")["content_digest"]]
    arm = "run/task_LLMinSandbox"
    assert len({line["node"] for line in on_ray.lines(f"{arm}/episodes.jsonl")}) == 2
    assert on_ray.json(f"{arm}/episodes/0/trajectory.json")["metadata"]["host_input_dir"] == str(scratch / "task/own")
    (copy,) = (scratch / arm / "episodes/3/files").iterdir()
    assert (copy.read_text(), copy.stat().st_mode & stat.S_ISUID) == ("solved", 0)

    assert not files_holding(KEY, cluster.folder, scratch) and KEY not in on_ray.last.stderr
    jobs = cluster.python("print(ray._private.state.jobs())", scratch)
    assert "sbx-eval" in jobs and KEY not in jobs
    wait_until(lambda: not list(cluster.folder.glob("*/sbx-eval-*")), "the nodes' folders to go")

    asked = len(server.requests)
    on_ray.write("task/hidden/check.sh", "test ! -e work")
    on_ray("score", "run", "--keep_snapshots", "false")
    assert (set(on_ray.scores(arm).values()), set(on_ray.scores("run/task_vanillaLLM").values())) == ({0}, {1})
    assert len(server.requests) == asked and not client.call("snapshot_list")["snapshots"]


def test_results_come_as_they_end_so_that_a_stopped_run_goes_on(on_ray, serve, scratch):
    release = threading.Event()

    def hang_at_two(request):
        if number_in(request) == 2:
            release.wait()
        return RIGHT(request)

    server = serve(hang_at_two)
    run = on_ray.start(*on_ray.words(server, on_ray.squares(5), *ray_flags(*ONLY_SANDBOX)))
    wait_until(lambda: read_if_present(scratch / "run/episodes.jsonl").count("\n") == 4, "results", timeout=100)
    run.terminate()
    assert run.wait() == 130, run.stderr.read()
    assert on_ray.scores() == {"0": 1, "1": 1, "2": "not_run", "3": 1, "4": 1}

    release.set()
    server.requests.clear()
    on_ray("run", "--resume", "run", env={"OPENAI_API_KEY": KEY, "SBX_SOCKET": "/nonexistent"})
    assert {number_in(request) for request in server.requests} == {2}
    assert "node" in on_ray.lines("run/episodes.jsonl")[-1]
    assert_each_scored_once(on_ray, 5)


def test_what_is_wrong_for_every_node_stops_the_run_with_its_cause(on_ray, serve):
    server, task = serve(RIGHT), on_ray.squares(30)
    for flags, cause in [
        (["--ray", "127.0.0.1:9"], "no Ray head answers at 127.0.0.1:9"),
        (["--ray", "local"], "expected auto, off or"),
        (["--image", "absent"], "nor any node has an image 'absent'"),
        (["--profile", "absent"], "has no profile 'absent'"),
    ]:
        assert cause in on_ray(*on_ray.words(server, task, *ray_flags(*flags)), status=2).stderr
    assert not server.requests

    on_ray.run(server, task, *ray_flags("--api_key", "sk-wrong-0123456789"), status=1)
    assert "refused the key" in on_ray.last.stderr and len(server.refusals) <= 2 * SLOTS


def run_and_break(on_ray, serve, break_it):
    """Calls break_it() when four episodes have ended and one is under way in each slot."""
    barrier = threading.Barrier(2 * SLOTS, action=break_it)
    tickets = itertools.count()

    def first(request):
        if number_in(request) >= 4 and next(tickets) < barrier.parties:
            barrier.wait(300)
        return bash("true")

    server = serve(first, RIGHT)
    on_ray.run(server, on_ray.squares(12), *ray_flags(*ONLY_SANDBOX))
    assert_each_scored_once(on_ray, 12)
    begun = collections.Counter(number_in(request) for request in server.requests if not request.replies)
    assert sorted(begun.values()) == [1] * (12 - SLOTS) + [2] * SLOTS


def test_a_node_whose_daemon_dies_is_set_aside(on_ray, serve, second_daemon):
    try:
        run_and_break(on_ray, serve, lambda: second_daemon.stop(signal.SIGKILL))
    finally:
        if not second_daemon.process:
            second_daemon.start()
    assert "gets no more episodes" in on_ray.last.stderr


def test_every_task_is_scored_once_though_a_node_stops(on_ray, serve, cluster):
    run_and_break(on_ray, serve, cluster.nodes["second"].kill)
    assert "will be done again" in on_ray.last.stderr


def test_calls_fail_when_the_node_stops_and_new_sandboxes_go_elsewhere(cluster, scratch, daemon):
    program = """
        sandbox = RemoteSandbox("minimal", node=NODES["second"])
        with pytest.raises(sbx_client.Unavailable):
            sandbox.bash("echo; sleep 600", on_output=lambda _: pathlib.Path("running").touch())
        with pytest.raises(sbx_client.Unavailable, match=f"node {sandbox.node[:8]}") as raised:
            sandbox.bash("true")
        assert raised.value.retry
        sandbox.close()
        while NODES["second"] in sbx_client.ray._cluster.capacities():
            time.sleep(0.2)
        with RemoteSandbox("minimal") as another:
            assert another.node == NODES["first"]
        """
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cluster.python, program, scratch, daemon.socket)
        wait_until(lambda: (scratch / "running").exists() or running.done(), "the command", timeout=100)
        cluster.nodes["second"].kill()
        running.result()


def test_sandboxes_go_elsewhere_before_ray_knows_that_a_node_has_stopped(cluster, scratch, daemon):
    cluster.nodes["second"].kill()
    cluster.python(
        """
        with RemoteSandbox("minimal") as one, RemoteSandbox("minimal") as other:
            assert one.node == other.node == NODES["first"]
        """,
        scratch,
        daemon.socket,
    )
