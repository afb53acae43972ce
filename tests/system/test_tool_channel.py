"""The tool channel, as a program in the sandbox meets it."""

import json

import pytest

PRELUDE = r"""
import json, random, socket, struct, time

def field(name, data, kind=2):
    return struct.pack("=IHH", len(data), kind, len(name)) + name.encode() + b"\0" + data + b"\0"

def frame(fields, kind=16, size=None):
    return struct.pack("=IIHH", len(fields) if size is None else size, 1, kind, 0) + fields

def call(name, **arguments):
    values = [field("key", key.encode()) + field("text", text.encode()) for key, text in arguments.items()]
    return frame(field("name", name.encode()) + b"".join(field("argument", value, 3) for value in values))

def send(data):
    with socket.socket(socket.AF_UNIX) as sock:
        try:
            sock.connect("\0sbx-tools")
            sock.sendall(data)
            return json.loads(sock.makefile().readline() or "null")
        except ConnectionRefusedError:
            return "absent"
        except ConnectionError:
            return None
"""


def inside(sandbox, expression, **options):
    done = sandbox.exec("python3", "-c", f"{PRELUDE}print(json.dumps({expression}))", **options)
    assert done["exit_code"] == 0, done
    return json.loads(done["stdout"])


@pytest.fixture
def box(client):
    return client.create(tool_channel=True)


def test_only_the_root_of_a_sandbox_that_asked_has_a_channel(box, sandbox):
    expression = "send(call('bash', command='echo hi'))"
    assert inside(box, expression)["result"]["stdout"] == "hi\n"
    assert inside(box, expression, user="nobody") is None
    assert inside(sandbox, expression) == "absent"


def test_a_channel_reaches_no_other_sandbox_and_no_other_method(box, sandbox):
    inside(box, f"send(call('bash', command='touch mark', sandbox={sandbox.id!r}))")
    assert [each.bash("test -e mark")["exit_code"] for each in (box, sandbox)] == [0, 1]
    replies = inside(box, "[send(call(name))['result']['text'] for name in ('create', 'destroy', 'exec', 'list')]")
    assert all("there is no tool" in text for text in replies)


def test_anything_but_one_call_at_a_time_ends_the_connection(box):
    request = b'{"jsonrpc":"2.0","id":1,"method":"list"}\n'
    wrong = f"{request}, frame(b'', 99), frame(b'', size=2**22 + 1), 2 * call('bash', command='sleep 60')"
    assert inside(box, f"[send(data) for data in ({wrong})]") == [None] * 4
    assert box.run("echo still") == "still\n"


def test_long_calls_are_served_at_a_bounded_rate(box):
    served = "sum(send(data) is not None for data in 20 * [call('nonesuch', text='x' * 3 * 2**20)])"
    start, count, end = inside(box, f"[time.monotonic(), {served}, time.monotonic()]")
    assert 2 <= count <= 2 * (int(end) - int(start) + 1)


def test_every_damaged_call_is_answered(box):
    good = "call('editor', command='view', path='/etc/passwd', view_range='[1, 2]')[12:]"
    damaged = f"bytes(byte if dice.random() > 0.005 else dice.randrange(256) for byte in {good})"
    outcomes = inside(box, f"[send(frame({damaged}))['result']['ok'] for dice in map(random.Random, range(200))]")
    assert set(outcomes) == {True, False}


def test_a_channel_and_a_gateway_survive_a_rollback(client):
    box = client.create(tool_channel=True, gateways={"own": {"url": "http://127.0.0.1:1", "variable": "OWN"}})
    box.call("rollback", snapshot=box.call("snapshot", temporary=True)["snapshot"])
    assert "/gateway/own" in inside(box, "send(call('bash', command='echo $OWN'))")["result"]["stdout"]
    assert box.bash(": </dev/tcp/127.0.0.1/3128")["exit_code"] == 0
