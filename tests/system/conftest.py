"""The fixtures of the system tests. docs/development.md describes them."""

import contextlib
import os
import pwd
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support import Daemon, Program, User
from support.daemon import PrivateDaemon

# These need the installed service, and belong to the vm lane.
collect_ignore = [] if "SBX_TEST_SOCKET" in os.environ else ["test_service.py"]


# These lean on the event loop, so they run on both of its back ends.
LOOP_TESTS = {f"test_{name}.py" for name in ["cases", "exec", "files", "protocol", "stress", "users"]}

# A run in the background inherits an ignored SIGINT, and would pass that on to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"default_image", "build_image"} & set(item.fixturenames):
            item.add_marker("large")
        elif item.get_closest_marker("heavy") or "sanitized" in item.fixturenames or item.path.name in LOOP_TESTS:
            item.add_marker("plain")


@contextlib.contextmanager
def folder_for_all(mode):
    """pytest's own temporary folders are closed to other users, and too deep for a socket's path."""
    folder = Path(tempfile.mkdtemp(prefix="sbx-test-", dir="/var/tmp"))
    folder.chmod(mode)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def prefix():
    path = Path(os.environ.get("SBX_PREFIX", "")).resolve()
    if os.geteuid() != 0 or not (path / "share/sbx").is_dir():
        pytest.exit("run 'sudo tools/test system', or be root and set SBX_PREFIX to where sbx is installed", 2)
    return path


@pytest.fixture(scope="session")
def sanitized(prefix):
    """Whether the programs were built with ASan, which holds on to freed memory."""
    return b"__asan_init" in (prefix / "bin/sbxd").read_bytes()


@pytest.fixture(scope="session")
def sanitizer_reports():
    with folder_for_all(0o1777) as folder:
        os.environ["ASAN_OPTIONS"] = f"log_path={folder}/asan"
        os.environ["UBSAN_OPTIONS"] = f"log_path={folder}/ubsan:halt_on_error=1:print_stacktrace=1"
        yield folder
        assert not take_reports(folder)


def take_reports(folder):
    reports = list(folder.iterdir())
    text = "".join(report.read_text(errors="replace") for report in reports)
    for report in reports:
        report.unlink()
    return text


@pytest.fixture(autouse=True)
def no_sanitizer_report(sanitizer_reports):
    yield
    if text := take_reports(sanitizer_reports):
        pytest.fail(f"a sanitizer found a fault:\n{text}", pytrace=False)


def running_service(socket):
    user = None
    if name := os.environ.get("SBX_TEST_USER"):
        account = pwd.getpwnam(name)
        user = User(account.pw_uid, account.pw_gid, tuple(os.getgrouplist(name, account.pw_gid)))
    return Daemon(socket, os.environ.get("SBX_TEST_STATE", "/var/lib/sbx"), user)


@pytest.fixture(scope="session")
def shared_daemon(prefix, sanitizer_reports):
    with contextlib.ExitStack() as stack:
        if socket := os.environ.get("SBX_TEST_SOCKET"):
            daemon = running_service(socket)
        else:
            daemon = stack.enter_context(
                contextlib.closing(PrivateDaemon(prefix, images=os.environ.get("SBX_TEST_IMAGES")))
            )
            daemon.start()
        daemon.take_baseline()
        daemon.ensure_image("minimal")
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    """The shared daemon, which has the image `minimal`. The leak check follows the test."""
    yield shared_daemon
    shared_daemon.clean_up()


@pytest.fixture
def start_daemon(prefix, shared_daemon):
    """start_daemon(*flags, profiles={name: profile}, config={...}, own_images=False, **popen_options)"""
    with contextlib.ExitStack() as stack:

        def start(*flags, own_images=False, **options):
            private = PrivateDaemon(prefix, *flags, images=None if own_images else shared_daemon.state, **options)
            stack.callback(private.close)
            private.start()
            return private

        yield start


@pytest.fixture(scope="session")
def default_image(shared_daemon):
    return shared_daemon.ensure_image("default")


@pytest.fixture(scope="session")
def build_image(shared_daemon):
    return shared_daemon.ensure_image("build")


@pytest.fixture
def client(daemon):
    return daemon.connect()


@pytest.fixture
def sandbox(client):
    return client.create()


@pytest.fixture
def scratch():
    """A folder that every user may write: the programs' home and working folder."""
    with folder_for_all(0o1777) as folder:
        yield folder


@pytest.fixture
def program(prefix, scratch):
    """program(name) runs an installed program with no daemon of its own."""
    with contextlib.ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(
            contextlib.closing(Program(prefix / "bin" / name, scratch, **options))
        )


@pytest.fixture
def sbxctl(daemon, prefix, scratch):
    with contextlib.closing(Program(prefix / "bin/sbxctl", scratch, daemon.socket, daemon.user)) as runner:
        yield runner


@pytest.fixture
def sbx_agent(daemon, prefix, scratch):
    with contextlib.closing(Program(prefix / "bin/sbx-agent", scratch, daemon.socket, daemon.user)) as runner:
        yield runner
