"""A Ray cluster in a network namespace that has only loopback, since Ray probes outside addresses as it starts."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from .evaluation import PACKAGE_FOLDER
from .host import PATIENCE, read_if_present, wait_until
from .lab import Namespace
from .programs import clean_environment

ADDRESS = "127.0.0.1:6379"
OBJECT_STORE_BYTES = 80 * 1024 * 1024

PRELUDE = f"""
import asyncio, os, pathlib, sys, time
import pytest, ray
import sbx_client
from sbx_client.ray import AsyncRemoteSandbox, RemoteSandbox

ray.init({ADDRESS!r}, logging_level="ERROR")
NODES = {{node["Labels"]["name"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}}

def free_slots(count):
    while ray.available_resources().get("sbx", 0) != count:
        time.sleep(0.05)
"""


def _in_session(session):
    """Ray gives each worker a process group of its own."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        fields = read_if_present(stat).rpartition(")")[2].split()
        if fields and int(fields[3]) == session and fields[0] != "Z":
            found.append(int(stat.parent.name))
    return found


class Node:
    def __init__(self, cluster, name, daemon, slots):
        self.daemon, self.temporary = daemon, cluster.folder / name
        self.temporary.mkdir(exist_ok=True)
        words = ["start", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=0", "--num-gpus=0"]
        words += [f"--object-store-memory={OBJECT_STORE_BYTES}", f"--plasma-directory={cluster.folder}"]
        words += [f"--resources={json.dumps({'sbx': slots})}", f"--labels=name={name}", "--disable-usage-stats"]
        first_port = 20000 + 1000 * len(cluster.nodes)
        words += [f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 999}"]
        head = ["--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={cluster.folder}/ray"]
        words += [f"--address={ADDRESS}"] if cluster.nodes else head
        environment = cluster.environment | {"SBX_SOCKET": str(daemon.socket), "TMPDIR": str(self.temporary)}
        self._log = cluster.folder / f"{name}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", "ray.scripts.scripts", *words],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.temporary,
                env=environment,
                start_new_session=True,
                preexec_fn=cluster.network.enter,
            )

    def wait(self):
        wait_until(lambda: self.process.poll() is not None or "--block" in self._log.read_text(), "Ray", timeout=120)
        assert self.process.poll() is None, self._log.read_text()

    def kill(self):
        """Every process of the session that we started, with no warning, as when a machine fails."""
        while self.process.returncode is None and (pids := _in_session(self.process.pid)):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.process.wait()


class Cluster:
    def __init__(self, prefix):
        self.network = Namespace()
        self.folder = Path(tempfile.mkdtemp(prefix="sbx-ray-", dir="/var/tmp"))
        self.nodes = {}
        self.environment = clean_environment() | {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "PYTHONPATH": str(PACKAGE_FOLDER),
            "PYTHONDONTWRITEBYTECODE": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
        }

    def add(self, name, daemon, slots):
        node = self.nodes[name] = Node(self, name, daemon, slots)
        node.wait()
        return node

    def python(self, source, cwd, socket="/nonexistent"):
        """Runs a Ray program to its end. `socket` is that of its own machine's daemon."""
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(source)],
            capture_output=True,
            text=True,
            cwd=cwd,
            env=self.environment | {"SBX_SOCKET": str(socket)},
            preexec_fn=self.network.enter,
            timeout=100 * PATIENCE,
        )
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout

    def close(self):
        for node in reversed(self.nodes.values()):
            node.kill()
        self.network.close()
        shutil.rmtree(self.folder)
