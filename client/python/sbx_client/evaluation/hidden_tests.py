"""Runs a problem's test command in a fork of the finished sandbox, so that the model never meets the tests.

check.json, in the episode's folder, holds a verdict for each version of the tests. One has `exit_code` and `output`; or
`missing`, if the sandbox lacks the program that runs the tests; or `error`, if they could not be run.
"""

import contextlib
import re
import shlex
from pathlib import Path, PurePosixPath

from ..client import Client
from ..errors import Exists, InvalidParams, NotFound, SbxError
from ..sandbox import Sandbox
from .problems import TEST_COLUMNS, Problem, folder_digest
from .storage import Json, digest, read_json, write_json

VERDICT = "check.json"
SNAPSHOT_SECONDS = 86400
DEFAULT_TIMEOUT_S = 600
WAIT_S = 600
COMMAND_NOT_FOUND = 127


def describe(problem: Problem, prompts: dict[str, str], settings: Json) -> Json:
    """All that check() needs. Only `test_dir` and `input_dir` refer to the host."""
    test = {name: problem.values[name] for name in TEST_COLUMNS if name in problem.values}
    test["version"] = digest(test | {"test_dir": folder_digest(test.get("test_dir"))})
    test |= {name: problem.values.get(name) or settings.get(name) for name in ("image", "profile")}
    test |= {name: problem.values.get(name) for name in ("input_files", "input_dir", "setup")}
    return test | {"layout": {name: prompts[name] for name in ("working_dir", "input_dir", "output_dir")}}


def verdict(folder: Path, test: Json) -> Json:
    """Empty if these tests have not been tried on the episode in `folder`."""
    return dict(read_json(folder / VERDICT).get(test["version"], {}))


def _code_of(reply: str) -> str:
    blocks: list[str] = re.findall(r"(?ms)^```[^\n`]*\n(.*?)^```", reply)
    return blocks[-1] if blocks else reply


def _stage_reply(sandbox: Sandbox, test: Json, reply: str) -> None:
    """A reply without a sandbox is tested in one that starts as the model's would have."""
    layout = test["layout"]
    if test["input_dir"]:
        sandbox.upload_tree(test["input_dir"], layout["input_dir"])
    for name, text in (test["input_files"] or {}).items():
        sandbox.upload(f"{layout['input_dir']}/{name}", text)
    for command in (
        f"mkdir -p {shlex.join(layout.values())} && cd {shlex.quote(layout['working_dir'])}",
        test["setup"],
    ):
        if command and (result := sandbox.bash(command, timeout_s=3600)).exit_code:
            raise OSError(f"the set-up failed with exit code {result.exit_code}: {result.text[-600:]}")
    sandbox.upload(f"{layout['output_dir']}/answer.txt", reply)
    if "answer_file" in test:
        sandbox.upload(f"{layout['working_dir']}/{test['answer_file']}", _code_of(reply))


def _run(sandbox: Sandbox, test: Json) -> Json:
    folder, command = test["layout"]["working_dir"], test["test_command"]
    try:
        if "test_dir" in test:
            sandbox.upload_tree(test["test_dir"], folder)
        for name, text in test.get("test_files", {}).items():
            sandbox.upload(str(PurePosixPath(folder, name)), text, mode=0o755)
        # Not in the lasting shell, whose functions and PATH are the model's.
        result = sandbox.exec(
            ["bash", "-c", command], cwd=folder, timeout_s=test.get("test_timeout_s", DEFAULT_TIMEOUT_S)
        )
    except (Exists, InvalidParams, NotFound) as error:
        sandbox.inspect()  # raises if the fault is not in the sandbox's files
        return {"exit_code": 1, "output": f"What the model left is in the way of the tests: {error}"}
    output = result.stdout + result.stderr
    if result.exit_code == COMMAND_NOT_FOUND:
        for program in re.findall(r"(?m)^bash: line \d+: (\S+): command not found$", result.stderr):
            if program in command.split():
                return {"missing": f"the sandbox has no {program} for the tests; add it to the image or the setup"}
    return {"exit_code": result.exit_code, "timed_out": result.timed_out, "output": output}


def check(episode: Json, test: Json, folder: Path, socket: str | None, keep_snapshot: bool) -> None:
    """Leaves a verdict in `folder` on one of batch's results."""
    snapshot = episode.get("snapshot")
    image = None if snapshot else test["image"]
    try:
        with Sandbox(image, snapshot=snapshot, profile=test["profile"], wait_s=WAIT_S, socket=socket) as sandbox:
            if not snapshot:
                _stage_reply(sandbox, test, episode["answer"] or "")
            found = _run(sandbox, test)
    except (SbxError, OSError) as error:
        found = {"error": f"the hidden tests could not be run: {error}"}
        found["gone"] = bool(snapshot) and isinstance(error, NotFound)
    write_json(folder / VERDICT, read_json(folder / VERDICT) | {test["version"]: found})
    if snapshot and "exit_code" in found and not keep_snapshot:
        remove_snapshot(snapshot, socket)


def remove_snapshot(snapshot: str, socket: str | None) -> None:
    """One that stays expires."""
    with contextlib.suppress(SbxError), Client(socket) as client:
        client.remove_snapshot(snapshot)
