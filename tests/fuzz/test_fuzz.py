import os
import re
import subprocess
from pathlib import Path

import pytest
from findings import FINDINGS
from seeds import CHECKOUT, SEEDS

BUILD = Path(os.environ["SBX_FUZZ_BUILD"])
SECONDS = int(os.environ["SBX_FUZZ_SECONDS"])
SHORT_RUNS = 1500

# A target's dictionary is the short strings in these files.
SOURCES = {
    "request": [
        "daemon/server/*methods.c",
        "daemon/server/tools.c",
        "daemon/policy/allowance.c",
        "daemon/base/json*.c",
        "daemon/wire/channel.c",
    ],
    "frame": ["daemon/server/guest_methods.c", "daemon/base/error.c"],
    "tree": ["daemon/wire/tree_unpack.c", "tests/fuzz/fuzz_tree.c"],
    "policy": ["daemon/policy/*.c"],
    "proxy": ["daemon/egress/http.c", "daemon/egress/message.c", "tests/fuzz/fuzz_proxy.c"],
    "model": [f"client/agent/{name}.c" for name in ("anthropic", "http", "model", "openai", "text", "text_calls")],
    "editor": ["daemon/guest/text.c", "tests/fuzz/fuzz.c"],
    "image": ["client/image/manifest.c", "client/image/settings.c", "daemon/wire/image_settings.h"],
    "diff": ["tests/fuzz/fuzz.c", "tests/fuzz/fuzz_diff.c"],
}


def dictionary(target):
    code = "".join(path.read_text() for pattern in SOURCES[target] for path in CHECKOUT.glob(pattern))
    literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r"#include.*|(?s:/\*.*?\*/)|'\\?.'", "", code))
    words = {literal.encode().decode("unicode_escape").encode("latin-1") for literal in literals}
    return "".join(
        '"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted(words) if 0 < len(word) < 32
    )


def run_target(target, writable, *arguments):
    """With no network and a read-only host, so that a fault which is found harms nothing."""
    confined = ["bwrap", "--die-with-parent", "--unshare-net", "--ro-bind", "/", "/", "--dev", "/dev"]
    confined += ["--size", str(64 << 20), "--tmpfs", "/dev/shm", "--bind", writable, writable]
    flags = ["-close_fd_mask=2", "-timeout=60", "-print_final_stats=1", f"-artifact_prefix={writable}/"]
    done = subprocess.run(
        [*confined, BUILD / f"tests/fuzz/fuzz_{target}", *flags, *arguments],
        env={"PATH": os.environ["PATH"], "UBSAN_OPTIONS": "print_stacktrace=1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode != 0:
        pytest.fail("\n".join(done.stdout.splitlines()[-70:]), pytrace=False)
    return done.stdout


@pytest.mark.parametrize("name", FINDINGS)
def test_finding(name, tmp_path):
    target, content = FINDINGS[name]
    (tmp_path / "input").write_bytes(content)
    assert "Executed" in run_target(target, tmp_path, tmp_path / "input")


@pytest.mark.parametrize("target", SEEDS)
def test_no_input_breaks(target, tmp_path):
    # A long run goes on from what earlier ones learnt.
    work = BUILD / "runs" / target if SECONDS else tmp_path
    (work / "corpus").mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[target] + [content for name, content in FINDINGS.values() if name == target]):
        (work / f"corpus/seed-{index}").write_bytes(seed)
    (work / "dictionary").write_text(dictionary(target))
    length = [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", f"-runs={SHORT_RUNS}", "-reload=0"]

    started = os.times()
    log = run_target(target, work, *length, "-max_len=8192", f"-dict={work}/dictionary", work / "corpus")
    cpu_s = sum(os.times()[2:4]) - sum(started[2:4])
    runs, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log).groups()
    print(f"{target}: {runs} executions in {cpu_s:.0f} s of CPU, {edges} edges")
