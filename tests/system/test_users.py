"""Several users on one daemon: ownership, quotas and admission."""

import resource

import pytest

from support import RpcError, Sandbox, User, refused, wait_until

ANN, BEN = 4001, 4002
MIB = 1 << 20
HOLD_MEMORY = "head -c {}M /dev/zero >/dev/shm/held"


def test_only_members_of_the_group_may_connect(daemon):
    with pytest.raises(PermissionError):
        daemon.connect(User(ANN, ANN))
    assert daemon.connect(ANN).create().run("id -u") == "0\n"


def test_a_sandbox_answers_only_to_its_owner_and_root(daemon):
    ann, ben, root = daemon.connect(ANN), daemon.connect(BEN), daemon.connect(User(0, 0))
    hers = ann.create(name="work")
    hers.run("echo ann >who")

    assert ben.call("list")["sandboxes"] == []
    for key in [hers.id, "work"]:
        for method, params in [("bash", {"command": "true"}), ("inspect", {}), ("stats", {}), ("destroy", {})]:
            with refused("not_found"):
                ben.call(method, sandbox=key, **params)
    assert Sandbox(daemon.connect(ANN), "work").run("cat who") == "ann\n"
    assert Sandbox(root, hers.id).run("cat who") == "ann\n"
    assert [entry["owner"] for entry in root.call("list")["sandboxes"]] == [ANN]

    assert ben.create(name="work").id != hers.id


def test_a_member_cannot_plant_a_name_for_root(daemon):
    root, planted = daemon.connect(User(0, 0)), daemon.connect(ANN).create(name="work")
    snapshot = planted.call("snapshot", name="ready")["snapshot"]
    with refused("not_found", f"{planted.id} of uid {ANN}"):
        Sandbox(root, "work").write("key", "root's own")
    with refused("not_found", f"{snapshot} of uid {ANN}"):
        root.call("create", snapshot="ready")
    own = root.create(name="work")
    assert Sandbox(root, "work").call("inspect")["sandbox"] == own.id


def test_only_root_changes_shared_images(daemon):
    ann = daemon.connect(ANN)
    with refused("denied", "only root"):
        ann.call("image_remove", name="minimal")
    assert "minimal" in [image["name"] for image in ann.call("image_list")["images"]]


def test_the_quota_of_sandboxes_is_per_user_and_a_create_can_wait_for_it(start_daemon):
    daemon = start_daemon("--pool", "0", config={"per_user": {"sandboxes": 2}})
    ann = daemon.connect(ANN)
    first, _ = ann.create(), daemon.connect(ANN).create()
    with refused("limit_exceeded", "quota of 2 sandboxes") as caught:
        ann.create(wait_s=0.1)
    assert caught.value.retry
    daemon.connect(BEN).create()

    waiting, cancelled = [ann.start("create", image="minimal", wait_s=60) for _ in range(2)]
    ann.call("cancel", call=cancelled)
    with refused("cancelled"):
        ann.wait(cancelled)
    assert not ann.done(waiting)
    first.destroy()
    assert Sandbox(ann, ann.wait(waiting)["sandbox"]).run("echo in") == "in\n"


def test_the_quotas_of_connections_and_calls(start_daemon):
    daemon = start_daemon(config={"per_user": {"connections": 1, "calls": 2}})
    ann = daemon.connect(ANN)
    sandbox = ann.create()
    assert "quota of 1 connections" in daemon.connect(ANN).reply(None)["error"]["message"]

    calls = [sandbox.start("exec", argv=["sleep", "100"]) for _ in range(2)]
    with refused("limit_exceeded", "quota of 2 calls"):
        sandbox.bash("true")
    assert daemon.connect(BEN).create().run("echo free") == "free\n"
    ann.call("cancel", call=calls[0])
    assert ann.wait(calls[0])["cancelled"]
    assert sandbox.run("echo room") == "room\n"


def test_buffered_bytes_are_charged_to_the_user(start_daemon):
    daemon = start_daemon(config={"per_user": {"buffered_bytes": 4 * MIB}})
    sandbox = daemon.connect(ANN).create()
    with refused("limit_exceeded", "buffered_bytes"):
        sandbox.write("big", bytes(8 * MIB))
    assert sandbox.write("small", bytes(MIB))["size"] == MIB


def test_a_users_memory_quota_bounds_all_their_sandboxes_together(start_daemon):
    daemon = start_daemon("--pool", "0", config={"per_user": {"memory_bytes": 96 * MIB}})
    ann = daemon.connect(ANN)
    one, other = ann.create(), ann.create()
    one.run(HOLD_MEMORY.format(60))
    hog = "python3 -c 'bytearray(b\"x\") * (60 << 20)'"
    assert other.bash(hog)["oom_killed"]
    daemon.connect(BEN).create().run(hog)


def test_admission_counts_real_use_under_the_ceiling(start_daemon):
    daemon = start_daemon("--pool", "0", config={"ceiling": {"memory_bytes": 128 * MIB}})
    client = daemon.connect()
    # Their limits add up to 40 GiB.
    first, *_ = [client.create() for _ in range(10)]
    used = int(client.call("metrics")["text"].split("\nsbx_memory_bytes ")[1].split()[0])
    first.run(HOLD_MEMORY.format(128 - 6 - used // MIB))
    with refused("unavailable", "memory_bytes") as caught:
        for _ in range(8):
            client.create()
    assert caught.value.retry
    first.destroy()
    assert client.create(wait_s=30).run("echo in") == "in\n"


def test_a_host_disk_below_its_reserve_refuses_disk_storage(start_daemon):
    client = start_daemon(config={"disk_reserve_bytes": 1 << 52}).connect()
    with refused("unavailable", "reserve"):
        client.create()
    assert client.create(storage="memory").run("echo in") == "in\n"


def test_a_daemon_out_of_descriptors_says_so_and_recovers(start_daemon):
    daemon = start_daemon("--pool", "0", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    sandbox = daemon.connect().create()
    crowd = [daemon.connect() for _ in range(64)]
    assert "no file descriptors" in crowd[-1].reply(None)["error"]["message"]
    with refused("unavailable", "Too many open files"):
        sandbox.client.create()
    assert sandbox.run("echo served") == "served\n"

    for client in crowd:
        client.close()

    def creates():
        try:
            return sandbox.client.create()
        except RpcError:
            return None

    assert wait_until(creates).run("echo again") == "again\n"


@pytest.mark.heavy
def test_an_ordinary_user_can_run_512_sandboxes(daemon):
    ann = daemon.connect(ANN)
    creates = [ann.start("create", image="minimal", storage="memory") for _ in range(512)]
    sandboxes = [Sandbox(ann, ann.wait(call)["sandbox"]) for call in creates]
    echoes = [sandbox.start("bash", command=f"echo {sandbox.id}") for sandbox in sandboxes]
    assert [ann.wait(call)["stdout"] for call in echoes] == [f"{sandbox.id}\n" for sandbox in sandboxes]
