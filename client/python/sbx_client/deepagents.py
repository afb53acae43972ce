# mypy: disable-error-code="import-not-found", allow-subclassing-any, allow-untyped-decorators, no-warn-return-any
"""A sandbox as the backend of deepagents."""

import errno

from ._adapters import Capture, needs_extra, read_file, with_one_output, write_file
from ._steps import Steps
from .errors import LimitExceeded
from .sandbox import Sandbox

with needs_extra("deepagents"):
    from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
    from deepagents.backends.sandbox import BaseSandbox

OUTPUT_BYTES = 16 * 1024 * 1024
FILE_BYTES = 1024 * 1024 * 1024

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.EINVAL: "invalid_path",
}


class SbxBackend(BaseSandbox):
    """Each command has a new bash, as deepagents' own file tools assume. They also need python3 in the image."""

    def __init__(self, sandbox: Sandbox, *, user: str | None = None, timeout_s: float = 120) -> None:
        self.sandbox = sandbox
        self._user = user
        self._timeout_s = timeout_s

    @property
    def id(self) -> str:
        return self.sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self.sandbox._run(self._execute(command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self.sandbox.as_async()._run(self._execute(command, timeout))

    def _execute(self, command: str, timeout: int | None) -> Steps[ExecuteResponse]:
        timeout_s = self._timeout_s if timeout is None else timeout
        capture = Capture(OUTPUT_BYTES)
        argv = with_one_output(["bash", "-c", command])
        result = yield from self.sandbox._stream(
            "exec", b"", capture, argv=argv, cwd="/testbed", user=self._user, timeout_s=timeout_s or None
        )
        note = f"\n[timed out after {timeout_s:g} s]" if result["timed_out"] else ""
        return ExecuteResponse(capture.text() + capture.text("stderr") + note, result["exit_code"], capture.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self.sandbox._run(write_file(self.sandbox, path, content, self._user))
        except (OSError, LimitExceeded) as error:
            return FileUploadResponse(path, error=_name_of(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            content = self.sandbox._run(read_file(self.sandbox, path, self._user, FILE_BYTES + 1))
        except (OSError, LimitExceeded) as error:
            return FileDownloadResponse(path, error=_name_of(error))
        if len(content) > FILE_BYTES:
            return FileDownloadResponse(path, error=f"the file is larger than {FILE_BYTES} bytes")
        return FileDownloadResponse(path, content)


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


def _name_of(error: Exception) -> str:
    return _FILE_ERRORS.get(getattr(error, "errno", None), str(error))
