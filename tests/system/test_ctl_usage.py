"""What sbxctl does with no daemon: help, man pages, completion, advice and doctor."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from support import CHECKOUT, User
from support.terminal import Terminal

NOBODY = User(65534, 65534)


@pytest.fixture
def alone(program, scratch):
    return program("sbxctl", socket=scratch / "absent.sock")


def commands_of(alone):
    section = alone("--help", check=True).stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\S+(?: \S+)?)  ", section, re.MULTILINE)


def flags_in(text):
    return set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE))


def manual(prefix, page):
    return (prefix / "share/man" / page).read_text().replace("\\-", "-")


def test_every_command_has_help_with_an_example_and_a_place_in_the_manuals(alone, prefix):
    page = manual(prefix, "man1/sbxctl.1")
    guide = (CHECKOUT / "docs/sbxctl.md").read_text()
    commands = commands_of(alone)
    assert {"run", "image build", "doctor"} <= set(commands)
    for command in commands:
        text = alone(*command.split(), "--help", check=True).stdout
        assert text == alone("help", *command.split(), check=True).stdout
        assert f"sbxctl {command}" in text.split("Examples:")[1]
        assert f"sbxctl {command} " in page
        assert f"`{command}" in guide
        offered = alone("complete", "--", *command.split(), "--", check=True).stdout
        assert flags_in(text) == {line.split("\t")[0] for line in offered.splitlines()}
        assert [flag for flag in flags_in(text) if flag not in page] == []


def test_every_example_is_a_valid_command_line(alone):
    texts = [alone(*command.split(), "--help").stdout.split("Examples:")[1] for command in commands_of(alone)]
    for page in ("sbxctl.md", "ci.md"):
        texts += (CHECKOUT / "docs" / page).read_text().replace("\\\n", "").split("```")[1::2]
    examples = re.findall(r"^(?: *|.*\| )(?:sudo )?sbxctl ([^|<>#\n]*)", "\n".join(texts), re.MULTILINE)
    assert len(examples) > 40
    for example in examples:
        result = alone("--help", *shlex.split(example))
        assert result.returncode == 0, (example, result.stderr)


def test_the_daemons_man_page_has_each_of_its_flags(program, prefix):
    flags = set(re.findall(r"--[a-z-]+", program("sbxd")("--help", check=True).stdout))
    assert "--state-dir" in flags
    assert flags == set(re.findall(r"--[a-z-]+", manual(prefix, "man8/sbxd.8")))


@pytest.mark.parametrize(
    ("line", "status", "advice"),
    [
        ("lst", 2, "did you mean 'list'"),
        ("image bild", 2, "did you mean 'image build'"),
        ("load app.tar", 2, "image import"),
        ("stop x", 2, "sbxctl destroy"),
        ("list extra", 2, "unexpected argument 'extra'"),
        ("list --json=1", 2, "takes no value"),
        ("destroy", 2, "usage: sbxctl destroy SANDBOX"),
        ("create minimal", 1, "--image"),
        ("run", 125, "name a program"),
        ("run -itd true", 125, "sbxctl create"),
        ("run --network=host true", 125, "profile"),
        ("run --memroy 1G true", 125, "did you mean --memory"),
        ("run --memory", 125, "needs a value"),
        ("run --memory lots true", 125, "--memory: 'lots' is not a size"),
        ("run --timeout 0 true", 125, "more than zero"),
        ("run --pids 1.5 true", 125, "whole number"),
        ("run -e =x true", 125, "NAME=VALUE"),
        ("run --env-file absent true", 125, "absent"),
        ("run -v absent:/src true", 125, "No such file"),
        ("run -v /etc/passwd:/p true", 125, "not a folder"),
        ("run -v . true", 125, "FOLDER:TARGET"),
        ("run -v .:/src:rw true", 125, "never writes to the host"),
        ("run --mount type=volume,source=a,target=/a true", 125, "'volume'"),
        ("run" + " -v .:/a" * 17 + " true", 125, "at most 16"),
        ("run --output /etc/passwd/x true", 125, "--output"),
        ("run --standalone --name a true", 125, "--standalone"),
        ("run --images /x true", 125, "need --standalone"),
        ("shell work --memory 1G", 125, "describes a new sandbox"),
        ("image build absent", 1, "minimal"),
        ("run true", 125, "no daemon is listening"),
        ("list", 1, "no daemon is listening"),
    ],
)
def test_a_mistake_is_named_with_what_to_do(alone, line, status, advice):
    result = alone(*line.split())
    assert (result.returncode, result.stdout) == (status, "")
    assert advice in result.stderr


def test_bytes_that_json_would_change_are_refused(alone):
    for arguments in (["echo", b"caf\xe9"], ["-e", b"A=caf\xe9", "true"], ["-w", b"/caf\xe9", "true"]):
        result = alone("run", *arguments)
        assert result.returncode == 125
        assert "not UTF-8" in result.stderr


def test_a_failure_with_json_is_json(alone):
    result = alone("--json", "list")
    assert result.returncode == 1
    assert json.loads(result.stdout)["error"]["name"] == "unavailable"


def test_no_command_shows_the_commands_and_fails(alone):
    assert alone().returncode == 2
    group = alone("image")
    assert group.returncode == 2
    assert "image import" in group.stderr and "doctor" not in group.stderr
    assert re.fullmatch(r"sbxctl \d+\.\d+\.\d+\n", alone("--version", check=True).stdout)


def test_output_that_cannot_be_written_is_a_failure(alone):
    with open("/dev/full", "w") as full:
        result = alone("version", stdout=full)
    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_colour_appears_only_on_a_terminal_that_wants_it(alone):
    assert "\x1b" not in alone("doctor").stdout
    for env, coloured in (({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)):
        with Terminal(alone, "doctor", env=env) as terminal:
            terminal.finish()
            assert ("\x1b[32mok" in terminal.text) == coloured


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["im"], ["image"]),
        (["image", "re"], ["remove"]),
        (["--socket", "x", "do"], ["doctor"]),
        (["run", "--mem"], ["--memory"]),
        (["run", "--storage", "=", "m"], ["memory"]),
        (["run", "ls", "--mem"], []),
        (["image", "build", "min"], ["minimal"]),
        (["image", "import", "x", "ro"], ["root fs.tar"]),
    ],
)
def test_bash_completes(prefix, scratch, words, expected):
    (scratch / "root fs.tar").touch()
    script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _sbxctl; printf "%s\\n" "${COMPREPLY[@]}"'
    argv = ["bash", "-c", script, prefix / "share/bash-completion/completions/sbxctl", prefix / "bin/sbxctl", *words]
    assert subprocess.check_output(argv, cwd=scratch, text=True).strip().splitlines() == expected


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_completes(program, prefix, scratch):
    (scratch / "rootfs.tar").touch()
    (scratch / ".zshrc").write_text(
        f"path=({prefix}/bin $path); fpath=({prefix}/share/zsh/site-functions $fpath)\n"
        "autoload compinit; compinit -u -D; PS1='ready> '\n"
    )
    with Terminal(program(shutil.which("zsh")), "-d", env={"TERM": "xterm"}) as terminal:
        for keys, shown in (("doc", "tor"), ("run --storage=me", "mory"), ("image import x roo", "tfs.tar")):
            terminal.expect("ready> ")
            terminal.type(f"sbxctl {keys}\t")
            terminal.expect(shown)
            terminal.type("\x15\n")


@pytest.mark.parametrize("user", [None, NOBODY])
def test_doctor_needs_no_daemon_and_no_root_and_says_how_to_mend_each_lack(alone, user):
    result = alone("doctor", "--json", user=user)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == 1
    assert (checks["daemon"]["verdict"], checks["image"]["verdict"]) == ("failed", "unchecked")
    for name in ("kernel", "user namespaces", "overlayfs", "loop devices", "ext4", "mkfs.ext4", "cgroups", "seccomp"):
        assert checks[name]["verdict"] == "ok", checks[name]
    assert all(check["remedy"] for check in checks.values() if check["verdict"] != "ok")


def test_doctor_finds_a_state_folder_that_cannot_be_idmapped(alone):
    assert re.search(r"failed +state folder +/proc cannot be", alone("doctor", "--state-dir", "/proc/a/b").stdout)
    assert re.search(r"unchecked +state folder", alone("doctor", "--state-dir", "/proc/a", user=NOBODY).stdout)


def test_policy_check_names_the_file_and_key_without_root(alone, scratch):
    (scratch / "good.json").write_bytes(b'\xef\xbb\xbf{"limits": {"pids": 64}}\r\n')
    (scratch / "bad.json").write_text('{"limits": {"pidz": 64}}')
    alone("policy", "check", user=NOBODY, check=True)
    alone("policy", "check", "good.json", user=NOBODY, check=True)
    result = alone("policy", "check", "good.json", "bad.json", user=NOBODY)
    assert result.returncode == 1
    assert "bad.json" in result.stderr and "pidz" in result.stderr
    report = json.loads(alone("policy", "check", "--json", scratch).stdout)
    assert not report["ok"]
    assert "pidz" in "".join(report["messages"])
