"""sbxctl cp, --mount, --output and --standalone."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import CHECKOUT, wait_until

RUN = ("run", "--image", "minimal")
CI = (*RUN, "--profile", "ci")


@pytest.fixture
def project(scratch, daemon):
    folder = scratch / "project"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub/file").write_text("content")
    if daemon.user:
        subprocess.run(["chown", "-R", f"{daemon.user.uid}:{daemon.user.gid}", folder], check=True)
    return folder


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


@pytest.mark.parametrize(
    ("source", "destination", "lands"),
    [
        ("project", "input", "input/project/sub/file"),
        ("project/", "input/", "input/project/sub/file"),
        ("project/.", "input", "input/sub/file"),
        ("project", "input/new", "input/new/sub/file"),
        ("project", "input/new/", "input/new/sub/file"),
        ("project/sub/file", "input", "input/file"),
        ("project/sub/file", "input/renamed", "input/renamed"),
        ("project/sub/file", "input/new/", "input/new/file"),
        ("project/sub/file", "input/a/b/c", "input/a/b/c"),
    ],
)
def test_cp_places_a_copy_the_same_way_in_both_directions(
    sbxctl, sandbox, project, scratch, source, destination, lands
):
    sbxctl("cp", source, f"{sandbox.id}:{destination}", check=True)
    assert sandbox.run("find input -type f") == lands + "\n"

    sbxctl("cp", "project", f"{sandbox.id}:", check=True)
    (scratch / "input").mkdir()
    (scratch / "input").chmod(0o777)
    sbxctl("cp", f"{sandbox.id}:{source}", destination, check=True)
    assert files_in(scratch / "input") == [lands.removeprefix("input/")]


def test_cp_keeps_modes_times_links_and_odd_names(sbxctl, sandbox, project, scratch):
    odd = project / os.fsdecode(b"new\nline \xff")
    odd.write_text("odd")
    odd.chmod(0o755)
    os.utime(odd, (1000, 1000))
    (project / "link").symlink_to("sub/file")
    report = json.loads(sbxctl("cp", "--json", "project", f"{sandbox.id}:/tmp", check=True).stdout)
    assert report == {"entries": 5, "bytes": 10, "skipped": 0}
    sbxctl("cp", f"{sandbox.id}:/tmp/project", "back", check=True)
    status = (scratch / "back" / odd.name).stat()
    assert (status.st_mode & 0o7777, status.st_mtime) == (0o755, 1000)
    assert (scratch / "back/link").readlink() == Path("sub/file")


def test_cp_says_what_it_kept_off_the_host(sbxctl, sandbox, scratch):
    sandbox.run("cd output; ln -s /etc/passwd link; mkfifo pipe; touch tool; chmod 4755 tool")
    result = sbxctl("cp", f"{sandbox.id}:output", "out", check=True)
    assert "left out 2" in result.stderr
    assert files_in(scratch / "out") == ["tool"]
    assert (scratch / "out/tool").stat().st_mode & 0o7777 == 0o755


def test_cp_streams_one_file(sbxctl, sandbox):
    data = bytes(range(256)) * 4096
    sbxctl("cp", "-", f"{sandbox.id}:data", input=data, check=True)
    assert sbxctl("cp", f"{sandbox.id}:data", "-", text=False, check=True).stdout == data


def test_cp_reports_the_side_that_failed(sbxctl, client, scratch, project):
    sandbox = client.create(storage="memory", limits={"disk_bytes": 4 << 20})
    (scratch / "large").write_bytes(b"x" * (16 << 20))
    for arguments, cause in (
        (["large", f"{sandbox.id}:"], "No space left"),
        (["absent", f"{sandbox.id}:"], "No such file"),
        ([f"{sandbox.id}:absent", "."], "No such file"),
        ([f"{sandbox.id}:/usr/bin", "large"], "large"),
        (["large", "nowhere:"], "nowhere"),
        (["large", "project", f"{sandbox.id}:absent"], "existing folder"),
        (["large", "other"], "SANDBOX:PATH"),
    ):
        result = sbxctl("cp", *arguments)
        assert result.returncode == 1
        assert cause in result.stderr


def test_a_mount_is_read_only_unless_it_is_copy_on_write(sbxctl, project):
    command = ("sh", "-c", "cat /src/sub/file; echo new >/src/sub/file && cat /src/sub/file")
    for mount in ("project:/src", "type=bind,source=project,target=/src,readonly"):
        result = sbxctl(*CI, "--mount", mount, *command)
        assert result.stdout == "content"
        assert "Read-only" in result.stderr
    result = sbxctl(*CI, "-v", "project:/src:cow", *command)
    assert (result.stdout, result.stderr) == ("contentnew\n", "")
    assert (project / "sub/file").read_text() == "content"


def test_a_mount_that_the_profile_forbids_is_refused(sbxctl, project):
    result = sbxctl(*RUN, "-v", "project:/src", "true")
    assert result.returncode == 125
    assert "offline" in result.stderr


def test_a_folder_that_cannot_be_mounted_is_copied_and_that_is_said(program, prefix, daemon, project):
    script = 'mount -t ramfs none project && echo copied >project/file && exec "$@"'
    run = (prefix / "bin/sbxctl", *CI, "-v", "project:/deep/src:cow", "cat", "/deep/src/file")
    result = program(shutil.which("unshare"))("--mount", "sh", "-c", script, "-", *run, daemon=daemon, check=True)
    assert result.stdout == "copied\n"
    assert "copying instead of mounting" in result.stderr


@pytest.mark.parametrize(("ending", "status"), [("exit 0", 0), ("exit 3", 3), ("sleep 60", 124)])
def test_output_comes_back_however_the_command_ends(sbxctl, scratch, ending, status):
    command = f"echo a >/testbed/output/a; mkdir logs; echo b >logs/b; echo c >c.xml; {ending}"
    outputs = ["-o", "out", "-o", "logs:out/deep/logs", "--output", "/tmp/c.xml:out"]
    limit = ["--timeout", "1s"] if status == 124 else []
    assert sbxctl(*RUN, "-w", "/tmp", *limit, *outputs, "sh", "-c", command).returncode == status
    assert files_in(scratch / "out") == ["a", "c.xml", "deep/logs/b"]


def test_output_comes_back_after_an_interrupt(sbxctl, scratch):
    process = sbxctl.start(*RUN, "-o", "out", "sh", "-c", "touch output/a; echo ready; exec sleep 60")
    process.stdout.readline()
    process.terminate()
    assert process.wait() == 143
    assert files_in(scratch / "out") == ["a"]


def test_missing_output_fails_a_good_run_and_hides_no_bad_one(sbxctl, scratch):
    result = sbxctl(*RUN, "-o", "absent:x", "-o", "out", "touch", "output/a")
    assert result.returncode == 125
    assert "absent" in result.stderr
    assert files_in(scratch / "out") == ["a"]
    assert sbxctl(*RUN, "-o", "absent:x", "false").returncode == 1


def processes_naming(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            found += [entry.name] * (os.fsencode(folder) in (entry / "cmdline").read_bytes())
        except OSError:
            continue
    return found


@pytest.fixture
def standalone(program, scratch):
    """Runs with no daemon to reach, and then checks that nothing is left."""
    temporary = scratch / "tmp"
    temporary.mkdir()
    yield program("sbxctl", socket=scratch / "absent.sock"), {"TMPDIR": str(temporary)}
    wait_until(lambda: not list(temporary.iterdir()) and not processes_naming(temporary), "the private daemon to go")


def test_standalone_needs_no_service_and_is_gone_when_it_returns(standalone, daemon, project, scratch):
    sbxctl, env = standalone
    flags = ["--standalone", "--images", daemon.state, "-v", "project:/src:cow", "-o", "/src:out"]
    result = sbxctl(*CI, *flags, "sh", "-c", "cat /src/sub/file; exit 4", env=env)
    assert (result.returncode, result.stdout, result.stderr) == (4, "content", "")
    assert files_in(scratch / "out") == ["sub/file"]
    assert list((scratch / "tmp").iterdir()) == []


def test_standalone_leaves_nothing_when_its_whole_group_is_killed(standalone, daemon, scratch):
    sbxctl, env = standalone
    command = ("sh", "-c", "echo ready; sleep 60; :", scratch / "tmp")
    process = sbxctl.start(*RUN, "--standalone", "--images", daemon.state, *command, env=env, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    assert list((scratch / "tmp").iterdir())
    os.killpg(process.pid, signal.SIGKILL)


def test_standalone_says_why_it_cannot_start(standalone, daemon, scratch):
    sbxctl, env = standalone
    assert "needs root" in sbxctl(*RUN, "--standalone", "true", user=daemon.member(4242), env=env).stderr
    (scratch / "bad.json").write_text('{"pidz": 1}')
    result = sbxctl(*RUN, "--standalone", "--images", daemon.state, "--policy-dir", scratch, "true", env=env)
    assert result.returncode == 125
    assert "pidz" in result.stderr


def test_standalone_keeps_images_between_commands(standalone, scratch):
    sbxctl, env = standalone
    flags = ("--standalone", "--images", scratch / "state")
    assert "image build" in sbxctl("run", *flags, "true", env=env).stderr
    (scratch / "file").touch()
    tar = subprocess.check_output(["tar", "-c", "file"], cwd=scratch)
    sbxctl("image", "import", *flags, "tiny", "-", input=tar, env=env, check=True)
    assert sbxctl("image", "list", "-q", *flags, env=env).stdout == "tiny\n"


@pytest.mark.timeout(1200)
def test_this_project_builds_and_passes_its_unit_tests_on_a_copy_on_write_mount(program, daemon, build_image, scratch):
    command = "meson setup build-inside -Doptimization=0 && meson test -C build-inside --timeout-multiplier 10"
    flags = ["--image", build_image, "--profile", "ci", "--mount", f"{CHECKOUT}:/src:cow", "--workdir", "/src"]
    output = ["--output", "build-inside/meson-logs:logs"]
    build = f"{command} && meson compile -C build-inside && build-inside/client/ctl/sbxctl version"
    result = program("sbxctl")("run", *flags, *output, "--", "sh", "-c", build, daemon=daemon)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    assert re.search(r"^Ok: +[1-9]", (scratch / "logs/testlog.txt").read_text(), re.MULTILINE)
    assert not (CHECKOUT / "build-inside").exists()
