"""The scripts in tools/ that a newcomer runs first."""

import os
import re
import subprocess

import pytest

from support import CHECKOUT, Client, User, image_tar
from support.programs import clean_environment


def run_tool(name, *arguments, **options):
    return subprocess.run([CHECKOUT / "tools" / name, *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (["quickstart", "two", "words"], "one quoted argument"),
        (["quickstart", "--image=nonesuch"], "no recipe rootfs/nonesuch.recipe"),
        (["quickstart", "--api_key", "secret"], "needs --llm_name"),
        (["quickstart", "--prefix"], "--prefix needs a value"),
        (["quickstart", "--undo", "--prefix", "/no/such"], "installed nothing under /no/such"),
        (["test", "nonesuch"], "no lane 'nonesuch'"),
        (["bench", "--samples", "0"], "--samples needs a number"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_done(command, complaint):
    result = run_tool(*command, env=clean_environment())
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_quickstart_runs_the_example_admits_its_user_and_undoes_itself(scratch, start_daemon):
    # An image that is there already is kept, which spares this test a build.
    earlier = start_daemon(own_images=True)
    earlier.connect().import_image("minimal", image_tar("minimal"))
    earlier.stop()
    socket = scratch / "sbx.sock"
    place = ["--prefix", scratch / "prefix", "--socket", socket, "--state-dir", earlier.state, "--group", "nogroup"]
    options = {"cwd": scratch, "env": clean_environment() | {"SUDO_USER": "nobody", "CFLAGS": "-O0 -g0"}}

    try:
        result = run_tool("quickstart", "--image", "minimal", *place, **options)
        assert result.returncode == 0, result
        (answer,) = scratch.glob("output/*/files/answer.txt")
        assert answer.owner() == "nobody"
        assert answer.read_text().strip() in result.stdout
        assert "runs for real" in result.stdout
        assert "--undo --prefix" in result.stdout

        # A login from before quickstart lacks the group.
        with Client(socket, User(answer.stat().st_uid, 4242)) as client:
            assert client.create().run("echo hi") == "hi\n"
    finally:
        undone = run_tool("quickstart", "--undo", *place, **options)

    assert undone.returncode == 0, undone
    assert not socket.exists()
    assert [name for _, _, names in os.walk(scratch / "prefix") for name in names] == []
    assert earlier.state.exists(), "quickstart did not make this folder"


@pytest.mark.large
@pytest.mark.timeout(600)
def test_the_benchmark_gives_a_ratio_in_every_row():
    result = run_tool("bench", "--quick")
    assert result.returncode == 0, result
    rows = result.stdout.partition("better\n")[2].splitlines()
    assert len(rows) >= 11
    assert all(re.search(r"\d\.\d\dx$|^  more than its peer.*\d$", row) for row in rows), rows
