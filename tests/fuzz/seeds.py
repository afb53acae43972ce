"""Where each fuzzer starts. The comment that heads fuzz_NAME.c gives the form of its input."""

import json
import struct
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def encoded(value):
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))).encode()


def parts(*values):
    return b"\n%%\n".join(map(encoded, values))


def request(method, **params):
    return encoded({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


REQUEST = [
    request("create", name="a", env={"A": "é"}, secrets={"S": "hidden"}, limits={"cpus": 0.5, "pids": 64}),
    request("create", mounts=[{"target": "/src", "mode": "copy_on_write"}], limits={"disk_bytes": 1}, wait_s=1.5),
    request("bash", sandbox="a", command="echo \U0001f600\n", timeout_s=2.5, shell="main", stream="json"),
    request("exec", sandbox="a", argv=["ls", "-l"], env={"A": "b"}, terminal={"rows": 24, "columns": 80}),
    request("editor", sandbox="a", command="view", path="x", view_range=[1, -1], old_str=None),
    request("upload", sandbox="a", path="x", content_base64="aGkKaGk=", mode=420),
    request("upload", sandbox="a", path="x", content="long " * 900),
    request("run_code", sandbox="a", code="1", timeout_s=1),
    request("job_stop", sandbox="a", job=10**60),
    request("stat", sandbox="a", path="x", follow=True),
    request("tool_call", sandbox="a", name="execute_bash", arguments='{"cmd": "ls", "timeout": "1e9"}'),
    request("tool_call", sandbox="a", name="editor", arguments={"command": "view", "path": "x", "view_range": "[1,2]"}),
    request("tool_call", sandbox="a", name="editor", arguments='{"command":"view","path":"é","view_range":[1,-1]}'),
    request("tool_call", sandbox="a", name="bash", arguments='{"command":"ls","restart":true,"a b":{},"x":[[null]]}'),
    rb'{"id": "a\t\"", "id": [-0.5E+2, true, false, null, {}]}',
]


def field(name, value):
    if isinstance(value, list):
        return b"".join(field(name, item) for item in value)
    if isinstance(value, int):
        kind, data = 1, struct.pack("<q", value)
    else:
        kind, data = (3, fields(**value)) if isinstance(value, dict) else (2, encoded(value))
    return struct.pack("<IHH", len(data), kind, len(name)) + name.encode() + b"\0" + data + b"\0"


def fields(**values):
    return b"".join(field(name, value) for name, value in values.items())


def frame(kind, **values):
    return struct.pack("<IIHH", len(fields(**values)), 1, kind, 0) + fields(**values)


FRAME = [
    parts("bash", fields(exit_code=3, stdout=b"a\033[1mb\033]0;t\a\rc\xc3\xa9\b\xff\n", stderr="e", stdout_path="/p")),
    parts("bash", frame(1, timed_out=1, shell_restarted=1, job=2**60) + frame(1, cancelled=1)),
    parts("exec", frame(1, exit_code=-1, signal=9, cpu_s=1500000) + frame(2, name="denied", message="no", retry=1)),
    parts("run_code", fields(stdout="out", stderr="oops\x1ev1\x1etline\x1ef/a.png\x1el\x1er", cancelled=1)),
    parts("submit", fields(answer="42", files=[{"path": "a", "size": 1, "sha256": "00"}] * 2, truncated=1)),
    parts("submit", fields(files=[{}] * 21)),
    parts("list_folder", fields(entries=[{"name": "a", "type": "symlink", "modified": 5, "target": "b"}])),
    parts("job_list", fields(jobs=[{"job": 1, "command": "sleep", "running": 1}])),
]


CHANNEL_CALL, CHANNEL_CANCEL = 16, 17
VIEW = [
    {"key": "command", "text": "view"},
    {"key": "path", "text": b"a\xff\0"},
    {"key": "view_range", "list": {"item": [{"number": struct.pack("<d", line)} for line in (1, -1)]}},
]
ODD = [{"key": "cmd", "flag": 1}, {"key": "sandbox", "object": 1}, {"key": "timeout", "number": b"\xff" * 8}]
CHANNEL = [
    frame(CHANNEL_CALL, name="editor", argument=VIEW) + frame(CHANNEL_CANCEL) + frame(CHANNEL_CALL, name="submit"),
    frame(CHANNEL_CALL, name="bash", argument=ODD) + frame(CHANNEL_CALL, name="bash"),
    frame(CHANNEL_CALL, name="bash", argument=[{"key": "a", "list": {"item": [{"list": {"item": {}}}] + [{}] * 64}}]),
    frame(CHANNEL_CANCEL) + frame(CHANNEL_CALL, name="bash", fault="cut off") + frame(1),
]


def entry(kind, name="", size=0, mode=0o755):
    return struct.pack("<cBHIqQ", kind.encode(), len(name), mode, 5, 1000, size) + name.encode()


def file(name, content=b"hi", offset=0, kind="f", mode=0o644):
    extents = struct.pack("<QQ", offset, len(content)) + content + bytes(16)
    return entry(kind, name, offset + len(content), mode) + extents


def link(name, target):
    return entry("l", name, len(target)) + target.encode()


def folder(name, *entries):
    return entry("d", name) + b"".join(entries) + entry("e")


def tree(top, merged=False):
    return bytes([merged]) + b"sbxtree1" + top


TREE = [
    tree(top, merged)
    for merged in (False, True)
    for top in (
        file("", mode=0o6755),
        folder("", file("a", kind="F"), folder("d", entry("h", "b"), link("l", "../a")), entry("s", "p")),
        folder("", file("shared", offset=70000), link("x", "out/y"), link("z", "../neighbour"), folder("out")),
        folder("", link("a", "b/out"), link("b", "."), folder("d", link("c", ".."), link("e", "c/.."))),
    )
]

RULES = [
    {"action": "allow", "command": "git *"},
    {"action": "ask", "tool": "bash", "command": "rm*-r"},
    {"action": "deny", "tool": "read", "path": "/etc/*.key", "reason": "no"},
    {"action": "deny", "path": "/root/"},
    {"action": "ask", "host": "*.a.test:443"},
]
HOSTS = {"mode": "proxy", "allow": ["*.a.test", "b.test:80", "10.0.0.0/8", "[::1]:1"], "deny": ["fc00::/7", "*:25"]}
GATEWAY = {"url": "https://a.test/v1", "header": "Key", "prefix": "B ", "secret_file": "/k", "variable": "URL"}
POLICY = [
    *(path.read_bytes() for path in sorted(CHECKOUT.glob("policy/*.json"))),
    parts({"rules": RULES}, "../etc/./a.key", "x.a.test", "192.0.2.1"),
    parts({"rules": RULES, "users": ["root", 7], "approvals": {"groups": ["*"]}}, "rm -r x", "[::1]:1", "::1"),
    parts({"network": HOSTS}, "", "X.a.test.:443", "64:ff9b::a00:1"),
    parts({"network": HOSTS}, "", "10.1.2.3:80", "2002:a00:1::"),
    parts({"network": {"mode": "proxy", "gateways": {"api": GATEWAY}}}, "", "0x7f.1"),
    encoded({"allow": ["read", "clone", "socket"], "allow_if_known": ["mseal"], "deny": ["mount"]}),
]

SIZED = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nX: y\r\n\r\nhi"
CHUNKS = "Transfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nT: v\r\n\r\n"
ECHO = "HTTP/1.1 401 {0}\r\nSeen: {0}\r\n\r\nKept-{0}, Kept-from".format("Kept-from-the-sandbox")
PROXY = [
    bytes([limit]) + parts(*exchange)
    for limit in (0, 3)
    for exchange in (
        ("GET http://u@a.test/x?y HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: x\r\n\r\n" * 2, SIZED),
        ("POST https://[::1]:8/ HTTP/1.1\r\nExpect: 100-continue\r\n" + CHUNKS, "HTTP/1.1 200 OK\r\n" + CHUNKS),
        ("PUT http://a.test HTTP/1.0\r\nContent-Length: 9\r\n\r\n123456789", "HTTP/1.1 103 x\r\n\r\n" + SIZED),
        ("HEAD /gateway/api/a%2eb?c HTTP/1.1\r\nAuthorization: own\r\n\r\n", SIZED),
        ("GET http://127.0.0.1:3128/gateway/api HTTP/1.1\r\n\r\n", "HTTP/1.0 404 No\r\n\r\nto the end"),
        ("GET /gateway/api/ HTTP/1.0\r\n\r\n", ECHO),
        ("GET http://denied.test/ HTTP/1.1\r\n\r\n",),
        ("CONNECT a.test:443 HTTP/1.1\r\n\r\nearly", "answer"),
        (b"\5\1\0\5\1\0\3\6a.test\1\xbbearly", "answer"),
        (b"\5\2\2\0\5\1\0\1\xc0\0\2\1\0\x50",),
        (b"\5\1\0\5\1\0\4" + bytes(15) + b"\1\0\x50",),
    )
] + [b"\xff" + struct.pack(">6H", 7, 0x100, 1, 0, 0, 1) + b"\1a\4test\0\0\1\0\1more"]


def reply(body, anthropic=False, status=0):
    """`status` is an index into fuzz_model.c's table."""
    return bytes([2 * status + anthropic, 6]) + encoded(body)


def events(*values):
    return b"".join(b"data: " + encoded(value) + b"\r\n\r\n" for value in values)


def delta(finish=None, **members):
    return {"choices": [{"index": 0, "delta": members, "finish_reason": finish}]}


def said(text):
    return reply({"choices": [{"message": {"content": text}}]})


CALL = {"id": "c", "index": 0, "function": {"name": "bash", "arguments": '{"command":'}}
USE = {"type": "tool_use", "id": "c", "name": "bash", "input": {}}
MODEL = [
    reply(events(delta(role="assistant", content="a sk-1234", reasoning="r"), delta("stop", content="5678"), "[DONE]")),
    reply(events(delta(tool_calls=[CALL]), delta("length", tool_calls=[{"function": {"arguments": '"ls"}'}}, CALL]))),
    reply(
        {"choices": [{"message": {"content": [{"text": "a"}], "tool_calls": [CALL]}}], "usage": {"prompt_tokens": 9}}
    ),
    reply(
        b"event: x\n"
        + events(
            {"type": "message_start", "message": {"usage": {"input_tokens": 5}}},
            {"type": "content_block_start", "content_block": USE},
            {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"a":1}', "citation": {}}},
            {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
            {"type": "message_stop"},
        ),
        anthropic=True,
    ),
    reply({"content": [{"thinking": "t"}, {"type": "text", "text": "\ud800\0\U0001f600"}, USE]}, anthropic=True),
    reply([{"error": {"message": "max_tokens is above 1050, sk-12345678", "code": "temperature"}}], status=1),
    reply(events({"error": {"message": "context length", "code": 400}})),
    said('<think></think><tool_call>{"name":"bash","arguments":{"command":"ls"}}</tool_call>'),
    said('[{"function":{"name":"bash","parameters":"{}"}}]'),
    said("<function=editor><parameter=view_range>\n[1,2]\n</parameter><parameter=command>v</parameter></function>"),
]


def edits(content, *commands):
    """Each command is a letter, a line's number and two texts."""
    return parts(content, *(letter.encode() + bytes([line]) + parts(a, b) for letter, line, a, b in commands))


EDITOR = [
    edits(content, ("r", 0, "b\nc", "x\ny\n"), ("i", 1, "", "new"), ("v", 1, "", ""), ("u", 0, "", ""))
    for content in (b"a\nb\nc\n", b"\xef\xbb\xbfa\r\nb\r\nc", b"\xff\rb\nc\0", b"b\nc" * 30, b"")
] + [edits(b"a\r\na\n" + b"long" * 600, ("r", 0, "a\r\n", "b\n"), ("i", 3, "", ""), ("c", 0, "new", ""))]


def image(*files, ref="", platform=""):
    """Each file is a name and its content. They follow a layer, which is "@0", and a configuration, "@1"."""
    settings = {"Env": ["A=two\n\tlines\nuser: x", "HOME= /h"], "WorkingDir": "app", "User": "1:2"}
    config = {"os": "linux", "rootfs": {"diff_ids": ["sha256:@0"]}, "config": settings}
    files = ("", "layer"), ("", config), *files
    return parts(ref, platform, *(name.encode() + b"\n" + encoded(content) for name, content in files))


def blob(number, name=None, **platform):
    names = {"annotations": {"org.opencontainers.image.ref.name": name}} if name else {}
    return {"digest": f"sha256:@{number}", "platform": platform, **names}


def saved(*tags, layer="blobs/sha256/@0"):
    return "manifest.json", [{"Config": "blobs/sha256/@1", "RepoTags": [tag], "Layers": [layer]} for tag in tags]


MANIFEST = "", {"config": blob(1), "layers": [{"mediaType": "a.tar+gzip", "digest": "sha256:@0"}]}
PLATFORMS = [blob(2, architecture="arm64", variant="v8"), blob(2, architecture="amd64")]
IMAGE = [
    image(MANIFEST, ("index.json", {"manifests": [blob(2)]})),
    image(MANIFEST, ("index.json", {"manifests": [blob(2, "a"), blob(1, "h/b:1")]}), ref="a"),
    image(MANIFEST, ("", {"manifests": PLATFORMS}), ("index.json", {"manifests": [blob(3)]}), platform="linux/arm64"),
    image(("blobs/sha256/" + "0" * 64, MANIFEST[1]), ("index.json", {"manifests": [{"digest": "sha256:" + "0" * 64}]})),
    image(saved("a:1")),
    image(("x/layer.tar", "layer"), saved("h/a:1", "b", layer="x/layer.tar"), ref="a:1"),
    b"env: A=1\n\t2\nworkdir:a\nuser: \nenv: B\nother\nuser: u",
]

DIFF = [
    filled + parts(*texts)
    for filled in (b"-", b"a", b"b")
    for texts in (("a\nb\nc\n\nb\nf\na", "c\nb\n\na\nf\nb\nc\n"), ("Aa\n+x\r\n", "BB\n+x\r\n\n"), ("", "a"))
]

SEEDS = {
    "request": REQUEST + CHANNEL,
    "frame": FRAME,
    "tree": TREE,
    "policy": POLICY,
    "proxy": PROXY,
    "model": MODEL,
    "editor": EDITOR,
    "image": IMAGE,
    "diff": DIFF,
}
