# mypy: disable-error-code="import-not-found", allow-subclassing-any, allow-untyped-decorators, no-warn-return-any
"""The sandbox "sbx" of Inspect AI, which finds this module by its entry point."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, overload

from ._adapters import Capture, needs_extra, read_file, write_file
from .errors import InvalidParams, NotFound, SandboxEnded, Unavailable
from .sandbox import AsyncSandbox

with needs_extra("inspect"):
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxEnvironment,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        sandboxenv,
    )
    from pydantic import BaseModel

_CANNOT_RUN = 126


class SbxConfig(BaseModel):
    """The parameters of `create`, and the user who runs commands and owns /testbed."""

    model_config = {"frozen": True, "extra": "forbid"}

    image: str | None = None
    profile: str | None = None
    storage: Literal["disk", "memory"] | None = None
    env: dict[str, str] | None = None
    limits: dict[str, int | float] | None = None
    wait_s: float = 600
    socket: str | None = None
    user: str | None = None

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


def _read_config(config: BaseModel | str | None) -> SbxConfig:
    if isinstance(config, str) and config.endswith(".json"):
        return SbxConfig.model_validate_json(Path(config).read_bytes())
    if config is None or isinstance(config, SbxConfig):
        return config or SbxConfig()
    raise ValueError(f"the sandbox 'sbx' takes an SbxConfig, or a .json file of its fields, not {config!r}")


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (SandboxEnded, Unavailable) as error:
        raise SandboxUnavailableError(str(error)) from error


@sandboxenv(name="sbx")
class SbxSandboxEnvironment(SandboxEnvironment):
    def __init__(self, sandbox: AsyncSandbox, config: SbxConfig) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._config = config

    @classmethod
    def config_files(cls) -> list[str]:
        return ["sbx.json"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return SbxConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = _read_config(config)
        async with contextlib.AsyncExitStack() as on_failure:
            sandbox = await on_failure.enter_async_context(AsyncSandbox(**settings.model_dump(exclude={"user"})))
            if settings.user:
                given = await sandbox.exec(["/bin/chown", "-R", "--", settings.user, "/testbed"])
                if given.exit_code != 0:
                    raise ValueError(f"cannot give /testbed to {settings.user!r}: {given.stderr.strip()}")
            on_failure.pop_all()
        return {"default": cls(sandbox, settings)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: BaseModel | str | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sandbox.close()

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        capture = Capture(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        user = user or self._config.user
        try:
            with _as_unavailable():
                result = await self.sandbox.exec(
                    cmd,
                    stdin=input or b"",
                    cwd=cwd or "/testbed",
                    env=env,
                    user=user,
                    timeout_s=timeout,
                    on_output=capture,
                )
        except (NotFound, InvalidParams) as error:  # of the user or the folder
            return ExecResult(success=False, returncode=_CANNOT_RUN, stdout="", stderr=f"sbx: {error}\n")
        stdout, stderr = capture.text("stdout"), capture.text("stderr")
        if result.timed_out:
            raise SandboxTimeoutError(f"the command timed out after {timeout} s", stdout + stderr, reason="command")
        if result.exit_code == _CANNOT_RUN and stderr.startswith("sbx: ") and stderr.endswith("Permission denied\n"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(success=result.exit_code == 0, returncode=result.exit_code, stdout=stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        data = contents.encode() if isinstance(contents, str) else contents
        with _as_unavailable():
            await self.sandbox._run(write_file(self.sandbox, file, data, user or self._config.user))

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _as_unavailable():
            data = await self.sandbox._run(read_file(self.sandbox, file, user or self._config.user, limit + 1))
            # Inspect's Docker provider holds even root to a file's mode here.
            if not (user or self._config.user) and not (await self.sandbox.stat(file, follow=True)).mode & stat.S_IRUSR:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), file)
        if len(data) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data
