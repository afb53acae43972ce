"""sbxctl's commands for sandboxes, jobs, images and profiles."""

import io
import json
import re
import shutil
import signal
import subprocess
import tarfile

import pytest

from support import Program, User, wait_until
from support.terminal import Terminal


def report(sbxctl, *arguments, **options):
    return json.loads(sbxctl("--json", *arguments, check=True, **options).stdout)


def cell_starts(line):
    return [match.end() for match in re.finditer(r"   +", line)]


def tar_of(*names):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(name))
    return data.getvalue()


@pytest.fixture
def work(sbxctl):
    flags = ["--memory", "1.5g", "--cpus", "0.5", "--pids", "99", "--disk", "64MiB", "--lifetime", "1h30m"]
    return sbxctl("create", "--name", "work", "--image", "minimal", *flags, check=True).stdout.strip()


def test_a_created_sandbox_is_listed_until_it_is_destroyed(sbxctl, work):
    other = report(sbxctl, "create", "--image", "minimal")
    table = sbxctl("ps", "-a", check=True).stdout.splitlines()
    assert table[0].split() == ["SANDBOX", "NAME", "IMAGE", "PROFILE", "OWNER", "CREATED", "STATE"]
    assert cell_starts(table[0]) == cell_starts(table[1]) == cell_starts(table[2])
    assert re.search(rf"^{work} +work +minimal +offline +\w+ +\d+s ago +running$", "\n".join(table), re.MULTILINE)
    assert set(sbxctl("list", "-q").stdout.split()) == {work, other["sandbox"]}

    result = sbxctl("rm", "work", "absent", other["name"])
    assert (result.returncode, result.stdout.split()) == (1, ["work", other["name"]])
    assert "absent" in result.stderr
    assert report(sbxctl, "destroy", "-f", "work") == {"destroyed": []}
    assert report(sbxctl, "list") == {"sandboxes": []}


def test_inspect_and_stats_show_the_limits_that_were_asked_for(sbxctl, work):
    limits = {"memory_bytes": 3 << 29, "cpus": 0.5, "pids": 99, "disk_bytes": 64 << 20, "lifetime_s": 5400}
    assert report(sbxctl, "inspect", "work")["limits"].items() >= limits.items()
    assert re.search(r"^limits.memory_bytes +1.5 GiB$", sbxctl("inspect", work).stdout, re.MULTILINE)
    assert re.search(r"^work .* 1.5 GiB ", sbxctl("stats").stdout, re.MULTILINE)
    assert report(sbxctl, "stats", "work")["sandboxes"][0]["pids"] > 0
    assert sbxctl("stats", "absent").returncode == 1


def test_prune_removes_only_what_has_ended(sbxctl, work):
    sbxctl("create", "--name", "brief", "--image", "minimal", "--lifetime", "1s", check=True)
    wait_until(lambda: report(sbxctl, "inspect", "brief")["state"] == "ended")
    assert "brief" not in sbxctl("stats", check=True).stdout
    assert report(sbxctl, "prune")["sandboxes"] == 1
    assert sbxctl("list", "-q").stdout.split() == [work]


def test_bash_keeps_its_state_and_can_be_interrupted(sbxctl, work):
    sbxctl("bash", "work", "cd /tmp; export A=1", check=True)
    process = sbxctl.start("bash", "work", "echo ready; sleep 60")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    result = sbxctl("bash", "work", "echo $PWD $A; false")
    assert (result.returncode, result.stdout) == (1, "/tmp 1\n")
    assert sbxctl("bash", "work", "--shell", "other", "pwd").stdout == "/testbed\n"


def test_a_job_is_listed_followed_and_stopped(sbxctl, work):
    assert "no background job" in sbxctl("logs", "work").stderr
    line = "mkfifo go; (read <go; echo one; exec sleep 60) &"
    job = report(sbxctl, "bash", "work", line)["job"]
    assert sbxctl("jobs", "work", "-q").stdout == f"{job}\n"
    follower = sbxctl.start("logs", "-f", "work")
    sbxctl("exec", "work", "sh", "-c", "echo >go", check=True)
    assert follower.stdout.readline() == "one\n"
    assert report(sbxctl, "logs", "work", job)["output"] == "one\n"
    sbxctl("job", "stop", "work", job, check=True)
    assert follower.wait() == 0


def test_a_sandboxs_text_is_escaped_in_tables_logs_and_messages(sbxctl, work):
    sbxctl("bash", "work", "mkfifo go; (read <go; echo '\x1b]0;x\x07'; sleep 60) &\n# \u202e", check=True)
    sbxctl("exec", "work", "sh", "-c", "echo >go", check=True)
    table = sbxctl("job", "list", "work").stdout
    assert r"\x1b]0;x\x07" in table and r"\x0a# \u202e" in table
    wait_until(lambda: sbxctl("logs", "work").stdout == "\x1b]0;x\x07\n")
    with Terminal(sbxctl, "logs", "work") as terminal:
        terminal.expect(r"\x1b]0;x\x07")
    assert r"\x1b[2J" in sbxctl("cp", "work:\x1b[2J", ".").stderr


def test_profiles_are_listed_and_a_shown_one_passes_the_check(sbxctl, scratch):
    assert {"offline", "ci"} <= set(sbxctl("policy", "list", "-q").stdout.split())
    assert re.search(r"^offline +yes +\w", sbxctl("policy", "list").stdout, re.MULTILINE)
    (scratch / "mine.json").write_text(sbxctl("policy", "show", "ci", check=True).stdout)
    assert json.loads((scratch / "mine.json").read_text()) == report(sbxctl, "policy", "show", "ci")
    sbxctl("policy", "check", "mine.json", check=True)


def test_metrics_info_and_doctor_describe_the_daemon(sbxctl, daemon):
    assert "# TYPE sbx_" in sbxctl("metrics", check=True).stdout
    assert report(sbxctl, "info")["pid"] == daemon.pid
    assert re.search(r"^ok +daemon ", sbxctl("doctor", "--state-dir", daemon.state, check=True).stdout, re.MULTILINE)


def test_completion_offers_the_daemons_names(sbxctl, work):
    assert sbxctl("complete", "--", "exec", "-iw", "/tmp", "w").stdout == "work\n"
    assert sbxctl("complete", "--", "run", "--image", "min").stdout == "minimal\n"
    assert sbxctl("complete", "--", "policy", "show", "off").stdout == "offline\n"


def test_a_user_outside_the_group_is_told_how_to_join(program, daemon):
    outsider = User(4242, 4242)
    assert "usermod" in program("sbxctl")("list", daemon=daemon, user=outsider).stderr


@pytest.fixture
def empty(start_daemon):
    return start_daemon(own_images=True)


def test_images_are_imported_listed_and_removed(program, empty, scratch):
    sbxctl = program("sbxctl", socket=empty.socket)
    assert "sbxctl image build" in sbxctl("doctor").stdout
    (scratch / "a.tar").write_bytes(tar_of("a"))
    digest = report(sbxctl, "image", "import", "a", "a.tar")["digest"]
    sbxctl("image", "import", "b", "-", input=tar_of("b"), check=True)
    assert re.search(rf"^a +{digest[:19]} +[\d.]+ \w*B +\d+s ago +root$", sbxctl("images").stdout, re.MULTILINE)

    result = sbxctl("image", "import", "c", "-", input="not a tar" * 100000)
    assert result.returncode == 1
    assert "pipe" not in result.stderr
    assert report(sbxctl, "rmi", "a") == {"removed": ["a"]}
    assert sbxctl("image", "list", "-q").stdout == "b\n"


def test_an_import_shows_progress_and_an_interrupted_one_leaves_no_image(program, empty):
    sbxctl = program("sbxctl", socket=empty.socket)
    one_whole_entry = tar_of("a")[:512]

    def feed():
        terminal.process.stdin.buffer.write(one_whole_entry)
        terminal.process.stdin.flush()
        return terminal.shows("Importing: ")

    with Terminal(sbxctl, "image", "import", "half", "-", stdin=subprocess.PIPE) as terminal:
        wait_until(feed)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == -signal.SIGINT
    assert sbxctl("image", "list", "-q").stdout == ""


def test_a_build_is_imported_only_if_it_succeeds(prefix, empty, scratch):
    """A stand-in builder saves minutes here; the real one makes the images of every other test."""
    for folder in ("bin", "libexec/sbx", "share/sbx/rootfs"):
        (scratch / folder).mkdir(parents=True)
    sbxctl = Program(shutil.copy(prefix / "bin/sbxctl", scratch / "bin"), scratch, empty.socket)
    builder = scratch / "libexec/sbx/build-image"
    builder.write_text('#!/bin/sh\necho working >&2; cat a.tar; . "$1"\n')
    builder.chmod(0o755)
    (scratch / "a.tar").write_bytes(tar_of("a"))
    (scratch / "share/sbx/rootfs/default.recipe").write_text("true")
    (scratch / "own.recipe").write_text("true")
    (scratch / "broken.recipe").write_text("false")

    assert "working" in sbxctl("image", "build", check=True).stderr
    sbxctl("image", "build", "./own.recipe", check=True)
    sbxctl("image", "build", "default", "--name", "renamed", check=True)
    assert sbxctl("image", "build", "./broken.recipe").returncode == 1
    assert "working" not in sbxctl("image", "build", "--name", "a/b").stderr
    assert "sudo" in sbxctl("image", "build", user=empty.member(4242)).stderr
    assert sorted(sbxctl("image", "list", "-q").stdout.split()) == ["default", "own", "renamed"]


def test_a_mistake_in_a_recipe_is_shown_with_its_line(program, daemon, scratch):
    (scratch / "mine.recipe").write_text("# mine\npakages: git\n")
    result = program("sbxctl")("image", "build", "mine.recipe", daemon=daemon)
    assert result.returncode == 1
    assert "mine.recipe:2" in result.stderr
