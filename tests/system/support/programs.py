"""Runs the installed programs, and finds what a sanitizer said about them."""

import os
import re
import subprocess

SANITIZER_REPORT = re.compile(r"^(==\d+==.*Sanitizer|\S+:\d+:\d+: runtime error: )", re.MULTILINE)

# A developer's own settings and keys must not reach a program under test.
_KEPT_VARIABLES = ("PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS")

# The way to the mirrors, which the harness otherwise keeps from a daemon.
_SETTINGS = ("http_proxy", "https_proxy", "no_proxy", "pip_index_url", "npm_config_registry", "ssl_cert_file")


def assert_no_sanitizer_report(text):
    assert not SANITIZER_REPORT.search(text), f"a sanitizer found a fault:\n{text[-8000:]}"


def clean_environment():
    return {"LANG": "C.UTF-8"} | {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}


def host_settings():
    return {name: value for name, value in os.environ.items() if name.lower() in _SETTINGS}


class Program:
    """Call it to run to the end, or use start(). Other keywords are those of subprocess; `env` adds variables."""

    def __init__(self, path, home, socket=None, user=None):
        self.path = path
        self._home = home
        self._socket = socket
        self._user = user
        self._started = []

    def __call__(self, *arguments, check=False, **options):
        if "input" in options:
            options = {"stdin": None, "text": isinstance(options["input"], str)} | options
        result = subprocess.run(self._argv(arguments), **self._options(**options))
        stderr = result.stderr or ""
        assert_no_sanitizer_report(stderr if isinstance(stderr, str) else stderr.decode(errors="replace"))
        assert not check or result.returncode == 0, result
        return result

    def start(self, *arguments, **options):
        """Returns a Popen, which is killed when the test ends."""
        self._started.append(subprocess.Popen(self._argv(arguments), **self._options(**options)))
        return self._started[-1]

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()

    def _argv(self, arguments):
        return [self.path, *(item if isinstance(item, bytes) else str(item) for item in arguments)]

    def _options(self, env=None, daemon=None, user=None, **options):
        environment = clean_environment() | {"HOME": str(self._home)}
        if socket := daemon.socket if daemon else self._socket:
            environment["SBX_SOCKET"] = str(socket)
        if user := user or self._user:
            options |= {"user": user.uid, "group": user.gid, "extra_groups": user.groups}
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return defaults | {"cwd": self._home, "env": environment | (env or {})} | options
