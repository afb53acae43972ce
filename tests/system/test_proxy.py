"""The network modes `none` and `proxy`, and gateways, in a lab with no way out."""

import hashlib
import json
import os
import shlex
import signal
import socket
from pathlib import Path

import pytest

from support import refused, wait_until
from support.lab import LARGE, PRIVATE, PUBLIC, Lab
from support.leaks import descriptors, helpers

PRELUDE = """
import hashlib, http.client, json, os, socket, urllib.error, urllib.request

def get(url, **options):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, **options)) as response:
            return [response.status, response.read().decode()]
    except urllib.error.HTTPError as error:
        return [error.code, error.read().decode()]
    except urllib.error.URLError as error:
        return [0, str(error.reason)]

def dial():
    return socket.create_connection(("127.0.0.1", 3128))

def raw(data):
    with dial() as sock:
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        return sock.makefile("rb").read().decode("latin-1")
"""
ALLOW = ["origin.test", "*.origin.test:80", "intranet.test:80", "127.0.0.1:8080", "missing.test"]
SECRET = "s3cret-of-the-host"


def python(sandbox, code):
    """Runs the code, and returns what it left in `result`."""
    return json.loads(sandbox.run(f"python3 -c {shlex.quote(f'{PRELUDE}{code}{os.linesep}print(json.dumps(result))')}"))


def get(sandbox, url):
    return python(sandbox, f"result = get({url!r})")


def raw(sandbox, data):
    return python(sandbox, f"result = raw({data!r})")


def proxied(allow=ALLOW, **more):
    return {"network": {"mode": "proxy", "allow": allow, **more}}


def egress_of(daemon):
    def is_egress(pid):
        return Path(f"/proc/{pid}/comm").read_text() == "sbx-egress\n"

    return wait_until(lambda: next(filter(is_egress, helpers(daemon.pid)), None), "the egress process")


@pytest.fixture
def lab(scratch):
    with Lab(scratch) as made:
        yield made


@pytest.fixture
def start(lab, start_daemon):
    """start(profile, *flags, **env) gives a daemon in the lab that has it as `net`."""
    return lambda profile, *flags, **env: start_daemon(
        *(flags or ("--pool", "0")), profiles={"net": profile}, **lab.options(**env)
    )


@pytest.fixture
def box(start):
    return start(proxied()).connect().create(profile="net")


def test_an_offline_sandbox_has_only_loopback_and_no_proxy(sandbox):
    assert sandbox.run("tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]
    assert sandbox.run("tail -n +2 /proc/net/tcp; env | grep -i proxy || true") == ""


def test_allowed_hosts_are_reached_without_a_route(box):
    urls = ["http://origin.test/", "https://origin.test/", "http://a.origin.test/", "http://intranet.test/"]
    assert python(box, f"result = [get(url)[0] for url in {urls}]") == [200] * 4
    assert box.run("tail -n +2 /proc/net/route") == ""


def test_a_loopback_name_is_the_sandboxs_own_unless_it_is_listed(box, lab):
    assert get(box, "http://127.0.0.1:8080/")[0] == 200
    assert get(box, "http://localhost:8080/")[0] == 0
    assert len(lab.requests) == 1


def test_a_refusal_names_the_host_and_the_reason_and_makes_no_lookup(box, lab):
    why = "is refused: it is not on the allow list"
    assert get(box, "http://other.test/") == [403, f"sbx: other.test:80 {why}\n"]
    assert f"403 Forbidden (sbx: a.origin.test:443 {why})" in get(box, "https://a.origin.test/")[1]
    assert lab.lookups == lab.requests == []


def test_the_model_reads_a_refusal_that_the_program_hid(box):
    quiet = shlex.quote(PRELUDE + "get('https://other.test/'); get('https://other.test/')")
    assert box.bash(f"python3 -c {quiet}")["text"].count("[network: other.test:443 is refused: it is not on") == 1
    assert "network" not in box.bash("true")["text"]


def test_both_outcomes_are_recorded_and_make_a_profile(start, program):
    daemon = start(proxied())
    box = daemon.connect().create(profile="net")
    python(box, "result = [get(url) for url in ['https://origin.test', 'http://other.test', 'https://origin.test']]")
    assert raw(box, b"GET http://*.test/ HTTP/1.1\r\n\r\n").startswith("HTTP/1.1 400")
    records = box.call("audit", event="connection")["records"]
    assert [(record["host"], record["port"], record["outcome"]) for record in records] == [
        ("origin.test", 443, "allowed"),
        ("other.test", 80, "refused"),
        ("origin.test", 443, "allowed"),
        ("*.test", 80, "refused"),
    ]

    box.destroy()
    suggested = program("sbxctl")("policy", "suggest", box.id, daemon=daemon, check=True)
    assert json.loads(suggested.stdout) == proxied(["origin.test:443"])
    assert "left out other.test:80" in suggested.stderr
    suggested = program("sbxctl")("policy", "suggest", "--refused", daemon=daemon, check=True)
    assert json.loads(suggested.stdout) == proxied(["origin.test:443", "other.test:80"])


def test_a_host_that_needs_approval_waits_while_others_go_on(start, lab):
    daemon = start(proxied() | {"users": [2001], "rules": [{"host": "*.origin.test", "action": "ask"}]})
    approver = daemon.connect()
    box = daemon.connect(2001).create(profile="net")
    fetch = f"python3 -c {shlex.quote(PRELUDE + 'print(get(os.sys.argv[1]))')}"

    def decide(**params):
        call = box.start("bash", command=f"{fetch} http://a.origin.test/", shell="waiting")
        [asked] = wait_until(lambda: approver.call("approval_list")["approvals"])
        assert get(box, "http://origin.test/")[0] == 200
        assert "a.origin.test" not in lab.lookups
        approver.call("approval_decide", approval=asked["approval"], **params)
        return box.client.wait(call)["stdout"]

    assert "not today" in decide(allow=False, reason="not today")
    assert decide(allow=True).startswith("[200")


def test_a_rule_may_name_an_ipv6_host_in_brackets(start):
    daemon = start(proxied(["::1"]) | {"rules": [{"host": "[::1]:8080", "action": "deny", "reason": "not this one"}]})
    assert "not this one" in raw(daemon.connect().create(profile="net"), b"CONNECT [::1]:8080 HTTP/1.1\r\n\r\n")


def test_an_empty_list_allows_nothing_and_deny_wins(start):
    daemon = start(proxied([]))
    box = daemon.connect().create(profile="net")
    assert get(box, "http://origin.test/")[0] == 403

    daemon.write_profile("net", proxied(["*"], deny=["other.test"]))
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log())
    assert get(box, "http://origin.test/")[0] == get(box, f"http://{PUBLIC}/")[0] == 200
    assert get(box, "http://other.test/") == [403, "sbx: other.test:80 is refused: it is on the deny list\n"]


def test_every_request_on_a_connection_is_checked(box, lab):
    hosts = [b"origin.test", b"ORIGIN.test.", b"a.origin.test", b"other.test"]
    answer = raw(box, b"".join(b"GET http://%s/ HTTP/1.1\r\nHost: other.test\r\n\r\n" % host for host in hosts))
    assert [part[:3] for part in answer.split("HTTP/1.1 ")[1:]] == ["200", "200", "200", "403"]
    assert [request["headers"] for request in lab.requests] == [
        [("Host", host)] for host in ["origin.test", "origin.test", "a.origin.test"]
    ]
    assert lab.requests[0]["peer"] == lab.requests[1]["peer"] != lab.requests[2]["peer"]


def test_bodies_arrive_whole_however_they_are_framed(box):
    code = """
def digest(url, data=None, **headers):
    return hashlib.sha256(urllib.request.urlopen(urllib.request.Request(url, data, headers)).read()).hexdigest()
large = bytes(range(256)) * 16384
result = [digest("http://origin.test/large"), digest("https://origin.test/large"), digest("http://origin.test/unsized"),
          digest("http://origin.test/echo", large, Expect="100-continue"),
          digest("http://origin.test/echo", iter([large[:5], large[5:]]))]
"""
    assert python(box, code) == [hashlib.sha256(LARGE).hexdigest()] * 5
    answer = raw(box, b"HEAD http://origin.test/large HTTP/1.1\r\n\r\n" * 2)
    assert answer.count(f"Content-Length: {len(LARGE)}\r\n\r\n") == 2


def test_malformed_requests_get_400_and_go_nowhere(box, lab):
    head = b"POST http://origin.test/ HTTP/1.1\r\n"
    requests = [
        b"nonsense\r\n\r\n",
        b"GET / HTTP/1.1\r\n\r\n",
        b"GET ftp://origin.test/ HTTP/1.1\r\n\r\n",
        b"CONNECT origin.test HTTP/1.1\r\n\r\n",
        b"CONNECT origin.test:99999 HTTP/1.1\r\n\r\n",
        head + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        head + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        head + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        head + b"Content-Length : 1\r\n\r\na",
        head + b"A: b\0c\r\n\r\n",
    ]
    code = f"result = [raw(data)[:12] for data in {requests} + [{head} + b'A: ' + b'a' * 200000 + b'\\r\\n\\r\\n']]"
    assert python(box, code) == ["HTTP/1.1 400"] * (len(requests) + 1)
    assert lab.requests == []


def test_a_host_that_cannot_be_reached_is_a_502_that_says_why(box):
    assert get(box, "http://origin.test:81/") == [502, "sbx: cannot connect to origin.test:81: Connection refused\n"]
    assert "cannot look up missing.test:80" in get(box, "http://missing.test/")[1]


def test_socks5_keeps_to_the_same_list(box):
    def through(address, command=b"\1"):
        return raw(box, b"\5\1\0\5" + command + b"\0" + address + b"GET / HTTP/1.0\r\n\r\n")

    assert through(b"\3\x0borigin.test\0\x50")[:24] == "\5\0\5\0\0\1\0\0\0\0\0\0HTTP/1.1 200"
    assert "HTTP/1.1 200" in through(b"\1\x7f\0\0\1\x1f\x90")
    assert through(b"\3\x0aother.test\0\x50")[:4] == "\5\0\5\2"
    assert through(b"\3\x0borigin.test\0\x50", command=b"\2")[:4] == "\5\0\5\7"


def test_the_hosts_own_proxy_is_used_after_the_list(start, lab):
    upstream = f"http://user:p%40ss@{PRIVATE}:8080"
    daemon = start(proxied(), http_proxy=upstream, https_proxy=upstream, no_proxy="x.test, .intranet.test")
    box = daemon.connect().create(profile="net")
    assert [get(box, f"http://{host}.test/")[0] for host in ("missing", "intranet", "other")] == [200, 200, 403]
    assert raw(box, b"CONNECT origin.test:443 HTTP/1.1\r\n\r\nGET /inner HTTP/1.0\r\n\r\n").count("HTTP/1.1 200") == 2
    assert raw(box, b"TRACE http://origin.test/ HTTP/1.1\r\nMax-Forwards: 0\r\n\r\n").startswith("HTTP/1.1 403")
    assert [(request["path"], dict(request["headers"]).get("Proxy-Authorization")) for request in lab.requests] == [
        ("http://missing.test/", "Basic dXNlcjpwQHNz"),
        ("/", None),
        ("origin.test:443", "Basic dXNlcjpwQHNz"),
        ("/inner", None),
    ]
    assert "user" not in box.run("env | grep -i proxy")


def test_200_tunnels_hold_at_once(box):
    code = """
socks = [dial() for _ in range(200)]
for sock in socks: sock.sendall(b"CONNECT origin.test:80 HTTP/1.1\\r\\n\\r\\n")
for sock in socks: sock.recv(100)
for sock in socks: sock.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
result = sum(sock.makefile().read().startswith("HTTP/1.1 200") for sock in socks)
"""
    assert python(box, code) == 200


def test_a_greedy_sandbox_starves_no_other_and_leaves_nothing(start):
    daemon = start(proxied())
    egress = egress_of(daemon)
    greedy, modest = (daemon.connect().create(profile="net") for _ in range(2))
    greedy.run("for i in {1..700}; do exec {fd}<>/dev/tcp/127.0.0.1/3128; done")
    wait_until(lambda: len(os.listdir(f"/proc/{egress}/task")) == 1 + 512)
    assert get(modest, "http://origin.test/")[0] == 200
    greedy.destroy()
    wait_until(lambda: len(os.listdir(f"/proc/{egress}/task")) == 1)


def test_the_egress_process_has_no_privilege_and_one_descriptor_a_sandbox(start):
    daemon = start(proxied())
    client, egress = daemon.connect(), egress_of(daemon)
    assert get(client.create(profile="net"), "http://other.test/")[0] == 403
    wait_until(lambda: len(os.listdir(f"/proc/{egress}/task")) == 1)
    status = dict(line.split(":\t") for line in Path(f"/proc/{egress}/status").read_text().splitlines())
    assert (status["Uid"].split(), int(status["CapPrm"], 16), status["Seccomp"]) == (["65534"] * 4, 0, "2")

    before = descriptors(daemon.pid), descriptors(egress)
    boxes = [client.create(profile="net") for _ in range(5)]
    wait_until(lambda: (descriptors(daemon.pid), descriptors(egress)) == (before[0] + 5, before[1] + 5))
    for box in boxes:
        box.destroy()
    wait_until(lambda: descriptors(egress) == before[1])


def test_a_pooled_sandbox_has_its_network(start):
    daemon = start(proxied(), "--pool", "1")
    client = daemon.connect()
    client.create(profile="net")
    wait_until(lambda: (info := daemon.info())["pooled"] == 1 and info["busy"] == 0)
    box = client.create(profile="net", env={"NO_PROXY": "mine"})
    assert box.run("echo $NO_PROXY $http_proxy") == "mine http://127.0.0.1:3128\n"
    assert get(box, "http://origin.test/")[0] == 200


def test_sandboxes_keep_their_network_when_the_egress_process_dies(start):
    daemon = start(proxied())
    box = daemon.connect().create(profile="net")
    os.kill(egress_of(daemon), signal.SIGKILL)
    wait_until(lambda: get(box, "http://origin.test/")[0] == 200)
    assert "the egress process died" in daemon.log()


@pytest.mark.parametrize("revived", [False, True])
def test_a_named_sandbox_keeps_its_network_across_a_restart(start, revived):
    daemon = start(proxied())
    box = daemon.connect().create(profile="net", name="kept")
    assert get(box, "http://origin.test/")[0] == 200
    cgroup = Path(box.call("inspect")["cgroup"])
    daemon.stop(signal.SIGKILL)
    if revived:
        (cgroup / "cgroup.kill").write_text("1")
        wait_until(lambda: not (cgroup / "cgroup.procs").read_text())
    daemon.start()
    assert get(type(box)(daemon.connect(), "kept"), "https://origin.test/")[0] == 200


def gated(scratch, url="https://origin.test/v1", **more):
    (scratch / "secret").write_text(SECRET + "\n")
    (scratch / "secret").chmod(0o600)
    gateway = {"url": url, "header": "Authorization", "prefix": "Bearer ", "secret_file": str(scratch / "secret")}
    return {"network": {"gateways": {"model": gateway | {"variable": "MODEL_URL"} | more}}}


def test_a_gateway_adds_a_secret_that_the_sandbox_never_holds(start, lab, scratch):
    daemon = start(gated(scratch))
    box = daemon.connect().create(profile="net")
    code = "result = get(os.environ['MODEL_URL'] + '/chat?a=1', data=b'hi', headers={'authorization': 'mine'})[0]"
    assert python(box, code) == 200
    [request] = lab.requests
    assert (request["path"], request["size"]) == ("/v1/chat?a=1", 2)
    assert [value for name, value in request["headers"] if name.lower() == "authorization"] == [f"Bearer {SECRET}"]
    assert SECRET not in box.run("env") + daemon.log() + json.dumps(box.client.call("policy_show", profile="net"))
    assert raw(box, b"GET http://origin.test/ HTTP/1.1\r\n\r\n").startswith("HTTP/1.1 403")


def test_a_gateway_streams(start, lab, scratch):
    box = start(gated(scratch)).connect().create(profile="net")
    code = (
        PRELUDE + "for line in urllib.request.urlopen(os.environ['MODEL_URL'] + '/drip'): print(line.decode(), end='')"
    )
    box.run(f"python3 -u -c {shlex.quote(code)} >/tmp/out &")
    wait_until(lambda: box.run("cat /tmp/out") == "first\n")
    lab.release.set()
    assert box.run("wait; cat /tmp/out") == "first\nlast\n"


def test_a_gateway_sends_nothing_to_a_host_that_fails_verification(start, lab, scratch):
    box = start(gated(scratch, "https://other.test")).connect().create(profile="net")
    status, text = python(box, "result = get(os.environ['MODEL_URL'])")
    assert (status, lab.requests) == (502, [])
    assert "the certificate of other.test:443 is not trusted" in text


def test_a_gateway_keeps_to_its_path(start, lab, scratch):
    box = start(gated(scratch)).connect().create(profile="net")
    climbs = ("..", "%2e%2E", ".%252e", ".%25%32%65", "%%32e.")
    lines = [f"GET /gateway/{path}" for path in (*(f"model/{climb}/x" for climb in climbs), "modelx", "")]
    requests = [f"{line} HTTP/1.1\r\n\r\n".encode() for line in (*lines, "TRACE /gateway/model")]
    assert python(box, f"result = [raw(data)[:12] for data in {requests}]") == ["HTTP/1.1 403"] * 8
    assert lab.requests == []


def test_a_gateways_cap_is_for_each_sandbox_and_outlives_the_daemon(start, scratch):
    daemon = start(gated(scratch, "http://127.0.0.1:8080", max_requests=2))
    box = daemon.connect().create(profile="net", name="capped")
    twice = "result = [get(os.environ['MODEL_URL']) for _ in range(2)]"
    assert [status for status, _ in python(box, twice)] == [200, 200]
    daemon.stop()
    daemon.start()
    assert "has used all its 2 requests" in python(type(box)(daemon.connect(), "capped"), twice)[0][1]
    assert python(daemon.connect().create(profile="net"), twice)[1][0] == 200


def test_a_rollback_keeps_the_gateway_and_its_count(start, scratch):
    box = start(gated(scratch, "http://127.0.0.1:8080", max_requests=2)).connect().create(profile="net")
    snapshot = box.call("snapshot")["snapshot"]
    for expected in (200, 200, 403):
        assert python(box, "result = get(os.environ['MODEL_URL'])[0]") == expected
        box.call("rollback", snapshot=snapshot)


def test_a_members_own_gateway_leads_only_where_the_profile_lets_it(start, lab, scratch):
    hosts = ["*.origin.test", "origin.test:443", "*:80"]
    daemon = start({"users": ["*"], "network": {"gateway_hosts": hosts}})
    client = daemon.connect(4321)

    def create(url, **more):
        gateway = {"url": url, "header": "X-Key", "secret": SECRET, "variable": "OWN"} | more
        return client.create(profile="net", gateways={"own": gateway})

    box = create("https://origin.test/v1")
    assert python(box, "result = get(os.environ['OWN'])[0]") == 200
    assert ["X-Key", SECRET] in map(list, lab.requests[0]["headers"])
    assert raw(box, b"GET http://origin.test/ HTTP/1.1\r\n\r\n").startswith("HTTP/1.1 403")
    assert "its address is not public" in python(create("http://intranet.test"), "result = get(os.environ['OWN'])[1]")
    with refused("denied", "network.gateway_hosts"):
        create("http://127.0.0.1:8080")
    for wrong in {"header": "content-length"}, {"secret": "a\r\nb"}, {"header": None}, {"secret_file": "/a"}:
        with refused("invalid_params"):
            create("https://origin.test", **wrong)
    assert len(lab.requests) == 1
    assert SECRET not in json.dumps(client.call("audit"))


@pytest.mark.parametrize("framing", ["Content-Length: 44", "Connection: close"])
def test_a_gateway_masks_its_secret_in_a_response_that_comes_in_pieces(client, framing):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        box = client.create(gateways={"own": {"url": url, "header": "Key", "secret": SECRET}})
        box.run("exec 3<>/dev/tcp/127.0.0.1/3128; printf 'GET /gateway/own HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3 >got &")
        with server.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(f"HTTP/1.1 401 {SECRET}\r\n{framing}\r\n\r\n{SECRET}, {SECRET[:9]}".encode())
            wait_until(lambda: box.run("cat got").endswith(", "))
            peer.sendall(f"{SECRET[9:]}, s3cr".encode())
    got = box.run("wait; cat got")
    assert got.endswith(f"\r\n{'*' * 18}, {'*' * 18}, s3cr")
    assert SECRET not in got


def test_a_create_can_only_lower_the_cap_of_a_profiles_gateway(start, scratch):
    client = start(gated(scratch, "http://127.0.0.1:8080", max_requests=2)).connect()
    box = client.create(profile="net", gateways={"model": {"max_requests": 1}})
    assert python(box, "result = [get(os.environ['MODEL_URL'])[0] for _ in range(2)]") == [200, 403]
    with refused("denied", "at most 2 requests"):
        client.create(profile="net", gateways={"model": {"max_requests": 3}})
    with refused("exists", "give only max_requests"):
        client.create(profile="net", gateways={"model": {"url": "https://other.test"}})


def test_create_fails_when_a_gateways_secret_is_unusable(start, scratch):
    client = start(gated(scratch)).connect()
    (scratch / "secret").write_text("two\nlines\n")
    with refused("invalid_params", "must be one line"):
        client.create(profile="net")
    (scratch / "secret").unlink()
    with refused("not_found", "the secret of gateway 'model'"):
        client.create(profile="net")


@pytest.mark.parametrize(
    ("network", "fault"),
    [
        ({"mode": "proxy", "allow": ["https://a.test"]}, "key 'network.allow': 'https://a.test' must be"),
        ({"mode": "nat", "deny": ["a.test"]}, "cannot keep to a list"),
        ({"gateways": {"a": {"url": "http://a.test", "header": "A", "secret_file": "/a", "variable": "A"}}}, "https"),
    ],
)
def test_a_wrong_network_setting_is_explained(program, scratch, network, fault):
    (scratch / "net.json").write_text(json.dumps({"network": network}))
    result = program("sbxd")("--check-policy", scratch / "net.json")
    assert result.returncode == 1
    assert fault in result.stderr
