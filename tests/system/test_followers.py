"""Requests that name their sandbox ".", and so follow a create without waiting for its id."""

import pytest

from support import Sandbox, refused, wait_until

MEMBER = 4001


@pytest.fixture
def full(start_daemon):
    """A member's client whose next create must wait, and the sandbox whose end makes room for it."""
    daemon = start_daemon("--pool", "0", config={"per_user": {"sandboxes": 1}})
    return daemon.connect(MEMBER), daemon.connect(MEMBER).create()


@pytest.mark.parametrize("pool", ["0", "2"])
def test_calls_follow_their_own_create_in_order(start_daemon, pool):
    client = start_daemon("--pool", pool).connect()
    for _ in range(2):
        series = [
            (
                client.start("create", image="minimal", env={"N": str(n)}),
                client.start("bash", sandbox=".", command="echo $N >mark"),
                client.start("bash", sandbox=".", command="cat mark"),
            )
            for n in range(3)
        ]
        for n, (create, _, second) in enumerate(series):
            assert client.wait(second)["stdout"] == f"{n}\n"
            assert Sandbox(client, client.wait(create)["sandbox"]).read("mark") == f"{n}\n".encode()


@pytest.mark.parametrize(
    "between",
    [
        b'{"jsonrpc":"2.0","id":99,"method":"list"}',
        b'{"jsonrpc":"2.0","id":99,"method":"craete"}',
        b'{"jsonrpc":"2.0","id":99,"method":"create","params":{"image":"absent"}}',
        b'{"jsonrpc":"2.0","id":99,"method":"create","params":{"sandbox":"."}}',
        b'{"jsonrpc":"2.0","id":99,"method":"create",',
    ],
)
def test_the_dot_never_reaches_an_older_sandbox(daemon, client, between):
    older = client.create()
    assert client.call("inspect", sandbox=".")["sandbox"] == older.id
    with refused("not_found", "create just before"):
        daemon.connect().call("destroy", sandbox=".")
    client.send(between + b"\n")
    with refused("not_found", "create just before"):
        client.call("destroy", sandbox=".")
    assert older.run("echo alive") == "alive\n"


def test_waiting_calls_are_limited_and_can_be_cancelled(full):
    client, blocker = full
    client.start("create", image="minimal", wait_s=60)
    cancelled, *waiting, surplus = [client.start("bash", sandbox=".", command=f"echo {n}") for n in range(17)]
    with refused("limit_exceeded", "16 calls"):
        client.wait(surplus)
    with refused("unavailable", "waiting for its sandbox"):
        client.call("signal", call=cancelled, signal=2)
    with refused("unavailable", "waiting for its sandbox"):
        client.call("input", call=cancelled, end=True)
    client.call("cancel", call=cancelled)
    with refused("cancelled"):
        client.wait(cancelled)
    blocker.destroy()
    assert [int(client.wait(call)["stdout"]) for call in waiting] == list(range(1, 16))


def test_waiting_calls_fail_with_their_create(full):
    client, _ = full
    create = client.start("create", image="minimal", wait_s=60)
    follower = client.start("bash", sandbox=".", command="true")
    client.call("cancel", call=create)
    with refused("not_found", "or it failed"):
        client.wait(follower)


def test_a_client_may_vanish_while_its_calls_wait(full):
    client, blocker = full
    client.start("create", image="minimal", wait_s=60)
    client.start("bash", sandbox=".", command="true")
    client.call("list")
    client.close()
    wait_until(lambda: "sbx_calls_in_flight 1\n" in blocker.client.call("metrics")["text"])


def test_a_follower_is_audited_under_its_sandbox_with_secrets_masked(start_daemon):
    daemon = start_daemon("--pool", "0")
    client = daemon.connect()
    create = client.start("create", image="minimal", secrets={"KEY": "very-secret"})
    client.call("bash", sandbox=".", command=": very-secret")
    log = (daemon.state / "audit.jsonl").read_text()
    assert client.wait(create)["sandbox"] in log.splitlines()[-1]

    client.start("create", image="absent", secrets={"KEY": "very-secret"})
    with refused("not_found"):
        client.call("bash", sandbox=".", command=": very-secret")
    assert "very-secret" not in (daemon.state / "audit.jsonl").read_text()


def test_a_long_request_must_name_its_sandbox(client):
    client.create()
    with refused("limit_exceeded", "64 KiB"):
        client.call("upload", sandbox=".", path="f", content="x" * 65536)
