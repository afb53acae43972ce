"""The sandbox of one task, made once and saved, from which all its rollouts are forked."""

import contextlib
import json
import shlex
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from .._connection import Json
from ..errors import IoError, SbxError
from ..sandbox import Limits, Sandbox
from . import briefing

CREATE_WAIT_S = 600
SETUP_S = 3600
SETUP_OUTPUT_CHARACTERS = 600

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Settings:
    """How episodes run. Those that sbx-agent has too have its meaning, and a row's own image and profile win."""

    image: str | None = None
    profile: str = "offline"
    storage: str | None = None
    limits: Limits | None = None
    socket: str | None = None
    max_steps: int = 100
    max_token_limit: int = 65536
    run_code: bool = False
    prompts: Mapping[str, Any] = field(default_factory=dict)
    move_observations: bool = True  # a trainer cannot let the past change
    sandboxes: Callable[..., Any] = Sandbox  # makes one from Sandbox's arguments


class Group:
    """Nothing that it makes has a name or outlasts a connection, so nothing outlives this process.

    The first fork builds the snapshot. Threads may share a group.
    """

    def __init__(self, row: Row, settings: Settings | None = None) -> None:
        self.row = row
        self.settings = settings or Settings()
        files = row.get("input_files") or {}
        files = json.loads(files) if isinstance(files, str) else files
        self.briefing = briefing.Briefing(self.settings.prompts, row["problem_statement"], files)
        self.tools: list[Json] = []
        self.system_prompt = ""
        self.snapshot: str | None = None
        self._profile = row.get("profile") or self.settings.profile
        self._origin: Sandbox | None = None
        self._lock = threading.Lock()

    def fork(self) -> Sandbox:
        with self._lock:
            snapshot = self.snapshot = self.snapshot or self._build()
        return self._create(snapshot=snapshot)

    def close(self) -> None:
        """Forks live on."""
        with self._lock:
            if self._origin:
                with contextlib.suppress(SbxError):
                    _ask_daemon(self._origin, "snapshot_remove", snapshot=self.snapshot)
                self._origin.close()
            self._origin = self.snapshot = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _create(self, **source: str | None) -> Sandbox:
        given = self.settings
        options = {"storage": given.storage, "limits": given.limits, "socket": given.socket, "wait_s": CREATE_WAIT_S}
        sandbox: Sandbox = given.sandboxes(profile=self._profile, **source, **options)
        return sandbox

    def _build(self) -> str:
        origin = self._create(image=self.row.get("image") or self.settings.image)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(origin.close)
            self._furnish(origin)
            self.tools = origin.tools("openai", run_code=self.settings.run_code)
            policy = _ask_daemon(origin, "policy_show", profile=self._profile)
            self.system_prompt = self.briefing.system(policy)
            snapshot = origin.snapshot(temporary=True).snapshot
            origin.destroy()  # its connection keeps the snapshot
            on_failure.pop_all()
        self._origin = origin
        return snapshot

    def _furnish(self, sandbox: Sandbox) -> None:
        told = self.briefing
        folders = [told.working_dir, told.input_dir, told.output_dir]
        if folders != [briefing.WORKING_DIR, briefing.INPUT_DIR, briefing.OUTPUT_DIR]:
            command = f"mkdir -p -- {shlex.join(folders)} && cd -- {shlex.quote(told.working_dir)}"
            _run(sandbox, "making the prompt's folders", command)
        if folder := self.row.get("input_dir"):
            sandbox.upload_tree(folder, told.input_dir)
        for name, text in told.files.items():
            if text is not None:
                sandbox.upload(f"{told.input_dir}/{name}", text)
        if setup := self.row.get("setup"):
            _run(sandbox, "the set-up command", setup)


def _ask_daemon(sandbox: Sandbox, method: str, **params: object) -> Json:
    """On the sandbox's own connections, which may lead to another machine."""
    return sandbox._run(sandbox._pool.call(method, params))


def _run(sandbox: Sandbox, what: str, command: str) -> None:
    result = sandbox.bash(command, timeout_s=SETUP_S)
    if result.exit_code != 0:
        raise IoError(f"{what} failed with exit code {result.exit_code}: {result.text[-SETUP_OUTPUT_CHARACTERS:]}")
