"""Two Ray nodes, each with a daemon. The second daemon starts with an empty state folder."""

import contextlib

import pytest

from support import Client, wait_until
from support.daemon import PrivateDaemon
from support.ray_cluster import Cluster

pytest_plugins = ["support.agent_fixtures"]
pytestmark = pytest.mark.timeout(400)

SLOTS = 2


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
            parent.snapshot("saved")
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
