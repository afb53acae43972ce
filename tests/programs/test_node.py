"""The recipe `node` with `run --cache`, against a registry on loopback that counts its requests."""

import base64
import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

DOUBLE = {"name": "double", "version": "1.0.0", "bin": {"double": "cli.js"}}
TARBALL_PATH = "/double/-/double-1.0.0.tgz"


def pack(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


TARBALL = pack({"package.json": json.dumps(DOUBLE), "cli.js": "#!/usr/bin/env node\nconsole.log(2 * process.argv[2])"})


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetched.append(self.path)
        body = TARBALL if self.path == TARBALL_PATH else b"{}"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.fetched = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(registry, shared_daemon, start_daemon, sbxctl, scratch):
    """Runs a script in a project that needs the package. Returns its last line, and what it fetched."""
    address = f"127.0.0.1:{registry.server_port}"
    project = {"name": "project", "dependencies": {"double": "1.0.0"}}
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(TARBALL).digest()).decode()
    locked = DOUBLE | {"resolved": f"http://{address}{TARBALL_PATH}", "integrity": integrity}
    (scratch / "src").mkdir()
    (scratch / "src/package.json").write_text(json.dumps(project | {"scripts": {"test": "double 21"}}))
    (scratch / "src/package-lock.json").write_text(
        json.dumps({"lockfileVersion": 3, "packages": {"": project, "node_modules/double": locked}})
    )
    image = shared_daemon.ensure_image("node")
    profile = {"mounts": {"copy_on_write": ["/"]}, "network": {"mode": "proxy", "allow": [address]}}
    daemon = start_daemon("--pool", "0", profiles={"npm": profile})
    # The registry is on the host's loopback, which only the proxy reaches.
    settings = [f"--env=npm_config_registry=http://{address}/", "--env=no_proxy=", "--env=NO_PROXY="]

    def run(script, *flags):
        registry.fetched.clear()
        place = ("--image", image, "--profile", "npm", "-v", "src:/src:cow", "-w", "/src")
        result = sbxctl("run", *place, *settings, *flags, "sh", "-ec", script, daemon=daemon, check=True)
        return result.stdout.splitlines()[-1], list(registry.fetched)

    return run


def test_a_second_npm_ci_downloads_no_package(run):
    script, cache = "npm ci && npm test", "--cache=npm:/root/.npm"
    assert run(script, cache) == ("42", [TARBALL_PATH])
    assert run(script, cache) == ("42", [])
    assert run(script) == ("42", [TARBALL_PATH])


def test_kept_node_modules_need_no_installation(run):
    run("npm ci", "--cache=modules:node_modules")
    assert run("test -L node_modules/.bin/double; npm test", "--cache=modules:node_modules") == ("42", [])


def test_an_addon_compiles_without_downloading_headers(run):
    script = """mkdir /tmp/addon; cd /tmp/addon; echo '{}' >package.json
        echo '{"targets": [{"target_name": "a", "sources": ["a.c"]}]}' >binding.gyp
        echo '#include <node_api.h>
        NAPI_MODULE_INIT() { napi_create_int32(env, 42, &exports); return exports; }' >a.c
        npm install --no-audit; node -p 'require("./build/Release/a")'"""
    assert run(script) == ("42", [])
