"""What goes between machines is checked. Both ends are in this process, where bytes can be damaged on their way."""

import asyncio
import dataclasses
import io
import json
import os
import tarfile
import tempfile

import pytest

import sbx_client
from sbx_client import _tree_format as tree
from sbx_client.evaluation.cluster import trees
from sbx_client.evaluation.cluster.nodes import Cluster
from sbx_client.evaluation.cluster.outpost import Outpost, UnreadableInput
from sbx_client.evaluation.cluster.spread import station_sizes
from sbx_client.evaluation.cluster.station import Station, Unfit
from sbx_client.evaluation.runner import Job
from sbx_client.ray import _cluster, _images
from sbx_client.ray._host import Host
from support.model_server import KEY, SUBMIT, bash

pytest_plugins = ["support.agent_fixtures"]

MEMBER = 61234


class NoisyLink:
    """Calls a Station as Ray would, and changes the word "intact" in what the method `noisy` carries."""

    node = "here"

    def __init__(self, daemon, noisy=None):
        self.path, self._noisy = str(daemon.socket), noisy
        self._station = Station(self.path)

    def ask(self, method, *arguments):
        noisy = self._damage if method == self._noisy else tuple
        result = _cluster.wait_for(getattr(self._station, method)(*noisy(arguments)))
        return noisy(result) if isinstance(result, tuple) else result

    @staticmethod
    def _damage(values):
        def damaged(value):
            if isinstance(value, Job):
                return dataclasses.replace(value, prompts=value.prompts | {"system_prompt": "broken"})
            return value.replace(b"intact", b"broken") if isinstance(value, bytes) else value

        return tuple(map(damaged, values))


@pytest.fixture
def episode(daemon, model, prefix, scratch, monkeypatch):
    """episode(noisy) runs one that copies its input to its output."""
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("SBX_AGENT", str(prefix / "bin/sbx-agent"))
    (scratch / "input").mkdir()
    (scratch / "input/word").write_text("intact")
    server = model(bash("cp input/word output/"), SUBMIT)
    cluster = Cluster({"image": "minimal", "llm_name": "gpt-5", "socket": str(daemon.socket)})
    flags = ["--llm_name=gpt-5", f"--llm_base_url={server.url}", "--profile=offline"]

    def run(noisy, folder="input"):
        row = {"id": "one", "problem_statement": "Copy it.", "input_dir": str(scratch / folder)}
        job = Job([row], "llm-in-sandbox", flags, environment={"LLM_API_KEY": KEY})
        return Outpost(cluster, NoisyLink(daemon, noisy), job, ()).run(row, scratch / "back")

    return run


def test_an_undamaged_episode_comes_back_and_leaves_nothing_on_the_node(episode, scratch):
    assert episode(None)["stop_reason"] == "submitted"
    assert (scratch / "back/files/word").read_text() == "intact"
    assert [path.name for path in scratch.glob("sbx-eval-*/*")] == ["settings.yaml"]


@pytest.mark.parametrize(
    ("noisy", "complaint"),
    [("send", "input has the digest"), ("run", "prompts changed"), ("receive", "episode's folder has the digest")],
)
def test_damage_on_the_way_is_found(episode, noisy, complaint):
    with pytest.raises(Unfit, match=complaint):
        episode(noisy)


def test_input_that_cannot_be_read_is_the_fault_of_its_row_and_not_of_the_node(episode, scratch):
    (scratch / "deep" / "/".join("d" * tree.DEPTH)).mkdir(parents=True)
    with pytest.raises(UnreadableInput, match="folders deep"):
        episode(None, "deep")


def test_a_folder_from_a_node_cannot_reach_outside(scratch):
    def record(kind, name, size=0):
        return tree.RECORD.pack(kind, len(name), 0o755, 0, 0, size) + name

    link = record(tree.SYMLINK, b"up", 2) + b".."
    pieces = [tree.MAGIC + record(tree.FOLDER, b"") + link + record(tree.FILE, b"../escaped") + bytes(16), b""]
    with pytest.raises(sbx_client.InvalidParams, match="malformed"):
        trees.read(scratch / "back", iter(pieces).__next__)
    assert list(scratch.rglob("*")) == [scratch / "back"]


def test_a_host_sends_on_a_connection_while_it_waits_to_receive(daemon):
    async def exchange():
        host = Host(str(daemon.socket))
        channel = await host.connect()
        request = b'{"jsonrpc": "2.0", "id": 1, "method": "info"}\n'
        (reply, _, _), _ = await asyncio.gather(host.receive(channel), host.send(channel, request))
        await host.close(channel)
        return json.loads(reply)

    assert asyncio.run(exchange())["result"]["pid"] == daemon.pid


def import_small(daemon, text):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("word")
        entry.size = len(text)
        tar.addfile(entry, io.BytesIO(text))
    archive.seek(0)
    with sbx_client.Client(daemon.socket) as client:
        return client.import_image("small", archive).digest


def test_an_image_is_known_by_its_digest_and_a_damaged_copy_is_removed(start_daemon, monkeypatch):
    here, there = (start_daemon(own_images=True) for _ in range(2))
    import_small(here, b"intact")
    own = import_small(there, b"the node's own")
    original, link = _images.on_this_machine("small", str(here.socket)), NoisyLink(there)
    export = sbx_client.Client(here.socket).export_image

    def noisy_export(_, name, sink):
        export(name, whole := io.BytesIO())
        sink.write(whole.getvalue().replace(b"intact", b"broken"))

    def digests():
        return {image["name"]: image["digest"] for image in there.connect().call("image_list")["images"]}

    with monkeypatch.context() as patch, pytest.raises(sbx_client.IoError, match="arrived with the digest"):
        patch.setattr(sbx_client.Client, "export_image", noisy_export)
        _images.deliver(original, link)
    assert digests() == {"small": own}
    name = _images.deliver(original, link)
    assert digests() == {"small": own, name: original.content_digest()}


def test_a_member_sends_an_image_of_their_own_and_the_copy_is_theirs(start_daemon):
    here, there = (start_daemon(own_images=True) for _ in range(2))
    os.setegid(here.socket.stat().st_gid)
    os.seteuid(MEMBER)
    try:
        import_small(here, b"private")
        name = _images.deliver(_images.on_this_machine("small", str(here.socket)), NoisyLink(there))
    finally:
        os.seteuid(0)
        os.setegid(0)
    listed = there.connect().call("image_list", all=True)["images"]
    assert [(image["name"], image["owner"]) for image in listed] == [(name, MEMBER)]


@pytest.mark.parametrize(
    ("workers", "capacities", "sizes"),
    [(40, [64, 256], [16, 16, 8]), (8, [64, 64], [4, 4]), (12, [12, 18], [6, 6]), (2, [7, 64], [1, 1]), (1, [8], [1])],
)
def test_stations_hold_all_workers_and_fill_any_node(workers, capacities, sizes):
    assert station_sizes(workers, capacities) == sizes
