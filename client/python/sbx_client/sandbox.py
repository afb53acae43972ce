"""One sandbox. Parameters and results are those of docs/protocol.md, and None stands for the daemon's default."""

import base64
import contextlib
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from json.encoder import encode_basestring_ascii as quote
from typing import Any, Literal, Self, TypedDict, Unpack

from . import results
from ._connection import BLOCK_BYTES, Json, Pool, encode, scan
from ._steps import Awaiting, Blocking, Resource, Steps, operation
from ._stream import StreamedCall, stream, transfer
from ._tree_pack import pack
from ._tree_unpack import unpack
from .client import HostPath, ToolFormat
from .errors import NotFound, SandboxEnded, Unavailable
from .process import AsyncProcess, Process
from .results import Output, build
from .tunnel import AsyncTunnel, Tunnel

_BASH_REQUEST = '{"jsonrpc":"2.0","id":0,"method":"bash","params":'
_bash_fields = operator.itemgetter(*results.BashResult.__match_args__)
_SAMPLE_RESULT = encode(
    dict.fromkeys(results.BashResult.__match_args__, "\n") | {"exit_code": 0, "limits_hit": []}
).encode()


def _rehearse_bash_result() -> None:
    results.BashResult(*_bash_fields(scan(_SAMPLE_RESULT.decode(), 0)[0]))


@dataclass(frozen=True)
class Mount:
    source: HostPath
    target: str
    mode: Literal["read_only", "copy_on_write"] = "read_only"


class Limits(TypedDict, total=False):
    memory_bytes: int
    pids: int
    cpus: float
    disk_bytes: int
    io_bytes_per_s: int
    lifetime_s: float
    idle_s: float


class Gateway(TypedDict, total=False):
    """An API that the sandbox may use without holding its secret; docs/network.md describes the keys."""

    url: str
    header: str
    prefix: str
    secret: str
    variable: str
    max_requests: int


class SandboxOptions(TypedDict, total=False):
    snapshot: str | None
    profile: str | None
    name: str | None
    storage: Literal["disk", "memory"] | None
    env: dict[str, str] | None
    secrets: dict[str, str] | None
    gateways: dict[str, Gateway] | None
    tool_channel: bool | None
    limits: Limits | None
    mounts: Sequence[Mount]
    wait_s: float | None
    socket: HostPath | None


class ExecOptions(TypedDict, total=False):
    user: str | None
    cwd: str | None
    env: dict[str, str] | None
    timeout_s: float | None


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _as_argv(argv: Sequence[str]) -> list[str]:
    if isinstance(argv, str):
        raise TypeError("argv is a list of words; bash() takes a command line")
    return list(argv)


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


class _Sandbox(Resource):
    def __init__(self, image: str | None = None, **options: Unpack[SandboxOptions]) -> None:
        self._pool = Pool(options.pop("socket", None))
        self._mounts = options.pop("mounts", ())
        self._options: Json = {"image": image, **options}
        self._id: str | None = None
        self._destroyer: int | None = None  # the process whose close() destroys it

    @classmethod
    def attach(cls, sandbox: str, *, socket: HostPath | None = None) -> Self:
        """An existing sandbox, by its id or name. Closing this object leaves it running."""
        self = cls.__new__(cls)
        _Sandbox.__init__(self, socket=socket)
        self._id = sandbox
        return self

    @property
    def id(self) -> str:
        if self._id is None:
            raise ValueError("the sandbox has not been created; await it, or use 'async with'")
        return self._id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._id}>"

    def _opening(self) -> Steps[None]:
        if self._id:
            return
        with contextlib.ExitStack() as folders, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._pool.close)
            fds = []
            for mount in self._mounts:
                fds.append(os.open(mount.source, os.O_RDONLY | os.O_DIRECTORY))
                folders.callback(os.close, fds[-1])
            mounts = [{"target": mount.target, "mode": mount.mode} for mount in self._mounts]
            self._id = (yield from self._pool.call("create", {**self._options, "mounts": mounts or None}, fds))[
                "sandbox"
            ]
            on_failure.pop_all()
        self._destroyer = None if self._options.get("name") else os.getpid()

    def _closing(self) -> Steps[None]:
        try:
            if self._destroyer == os.getpid():
                self._destroyer = None
                with contextlib.suppress(NotFound, SandboxEnded, Unavailable):
                    yield from self._call("destroy")
        finally:
            self._pool.close()

    def _call(self, method: str, /, **params: object) -> Steps[Json]:
        return self._pool.call(method, {"sandbox": self.id, **params})

    def _stream(
        self, method: str, data: bytes, on_output: Callable[[Output], object] | None, /, **params: object
    ) -> Steps[Json]:
        return stream(self._pool, method, {"sandbox": self.id, **params}, data, on_output)

    @operation
    def call(self, method: str, /, **params: object) -> Steps[dict[str, Any]]:
        """Any method of the protocol that takes `sandbox`."""
        return self._call(method, **params)

    @operation
    def destroy(self) -> Steps[None]:
        yield from self._call("destroy")

    @operation
    def inspect(self) -> Steps[results.SandboxDetails]:
        return build(results.SandboxDetails, (yield from self._call("inspect")))

    @operation
    def stats(self) -> Steps[results.Stats]:
        return build(results.Stats, (yield from self._call("stats")))

    @operation
    def snapshot(
        self, name: str | None = None, *, lifetime_s: float | None = None, temporary: bool = False
    ) -> Steps[results.Snapshot]:
        """Saves the files and the shell's state. A temporary snapshot lasts until this object is closed."""
        saved = yield from self._call("snapshot", name=name, lifetime_s=lifetime_s, temporary=temporary)
        return build(results.Snapshot, saved)

    @operation
    def rollback(self, snapshot: str | results.Snapshot) -> Steps[None]:
        """Replaces the files and the shell's state with a snapshot's, and ends all processes."""
        yield from self._call("rollback", snapshot=snapshot if isinstance(snapshot, str) else snapshot.snapshot)

    @operation
    def pause(self) -> Steps[None]:
        """Freezes its processes. Calls that would run inside it are refused until resume()."""
        yield from self._call("pause")

    @operation
    def resume(self) -> Steps[None]:
        yield from self._call("resume")

    @operation
    def commit(self, name: str) -> Steps[results.Image]:
        """Makes an image of its files, without the shell's state."""
        return build(results.Image, (yield from self._call("commit", name=name)))

    @operation
    def diff(
        self, path: str | None = None, *, patch: bool = False, max_patch_bytes: int | None = None
    ) -> Steps[results.Diff]:
        """What differs from the image or snapshot that it started from. A patch's names are relative to `path`."""
        result = yield from self._call("diff", path=path, patch=patch, max_patch_bytes=max_patch_bytes)
        changes = [build(results.Change, each) for each in result["changes"]]
        left_out = {each["path"]: each["reason"] for each in result["left_out"]}
        return build(results.Diff, result | {"changes": changes, "left_out": left_out})

    def _fork(self, count: int) -> Steps[list[Self]]:
        details = yield from self._call("inspect")
        snapshot = (yield from self._call("snapshot", temporary=True))["snapshot"]
        options: Json = {key: details[key] for key in ("profile", "storage")}
        options |= {key: self._options.get(key) for key in ("secrets", "wait_s")}
        options["limits"] = {key: value for key, value in details["limits"].items() if value}
        forks = [type(self).__new__(type(self)) for _ in range(count)]
        with contextlib.ExitStack() as on_failure:
            try:
                for fork in forks:
                    _Sandbox.__init__(fork, snapshot=snapshot, socket=self._pool.path, **options)
                    on_failure.callback(fork._pool.close)
                    yield from fork._opening()
            finally:
                yield from self._pool.call("snapshot_remove", {"snapshot": snapshot})
            on_failure.pop_all()
        return forks

    @operation
    def bash(
        self,
        command: str,
        *,
        timeout_s: float | None = None,
        max_output_bytes: int | None = None,
        shell: str | None = None,
        on_output: Callable[[Output], object] | None = None,
    ) -> Steps[results.BashResult]:
        """Runs a command in the lasting shell. `on_output` sees the exact output as it comes."""
        params = {"command": command, "timeout_s": timeout_s, "max_output_bytes": max_output_bytes, "shell": shell}
        steps = self._stream("bash", b"", on_output, **params) if on_output else self._call("bash", **params)
        return build(results.BashResult, (yield from steps))

    @operation
    def exec(
        self,
        argv: Sequence[str],
        *,
        stdin: str | bytes = b"",
        max_output_bytes: int | None = None,
        on_output: Callable[[Output], object] | None = None,
        **options: Unpack[ExecOptions],
    ) -> Steps[results.ExecResult]:
        """Runs a program without a shell. With `on_output`, stdin and the output may be of any size."""
        params = {"argv": _as_argv(argv), "max_output_bytes": max_output_bytes, **options}
        if on_output:
            steps = self._stream("exec", _as_bytes(stdin), on_output, **params)
        else:
            steps = self._call("exec", stdin_base64=base64.b64encode(_as_bytes(stdin)).decode() or None, **params)
        return build(results.ExecResult, (yield from steps))

    def _spawn(
        self, argv: Sequence[str], terminal: tuple[int, int] | None, options: ExecOptions
    ) -> Steps[StreamedCall]:
        size = terminal and {"rows": terminal[0], "columns": terminal[1]}
        return self._start("exec", argv=_as_argv(argv), terminal=size, **options)

    def _start(self, method: str, /, **params: object) -> Steps[StreamedCall]:
        params["sandbox"] = self.id
        call = StreamedCall(self._pool)
        yield from call.guard(call.start(method, params))
        return call

    @operation
    def run_code(self, code: str, *, timeout_s: float | None = None) -> Steps[results.CodeResult]:
        """Runs a cell in the sandbox's lasting IPython."""
        return build(results.CodeResult, (yield from self._call("run_code", code=code, timeout_s=timeout_s)))

    @operation
    def editor(
        self,
        command: Literal["view", "create", "str_replace", "insert", "undo_edit"],
        path: str,
        *,
        file_text: str | None = None,
        old_str: str | None = None,
        new_str: str | None = None,
        insert_line: int | None = None,
        view_range: Sequence[int] | None = None,
    ) -> Steps[results.EditorResult]:
        texts = {"file_text": file_text, "old_str": old_str, "new_str": new_str}
        steps = self._call(
            "editor", command=command, path=path, insert_line=insert_line, view_range=view_range, **texts
        )
        return build(results.EditorResult, (yield from steps))

    @operation
    def submit(
        self, answer_path: str | None = None, *, reuse_approved: bool | None = None
    ) -> Steps[results.Submission]:
        result = yield from self._call("submit", answer_path=answer_path, reuse_approved=reuse_approved)
        files = [build(results.SubmittedFile, each) for each in result["files"]]
        return build(results.Submission, result | {"files": files})

    @operation
    def tools(self, format: ToolFormat = "openai", *, run_code: bool = False) -> Steps[list[dict[str, Any]]]:
        """The schemas of the tools that this sandbox's profile permits, as a model's API takes them."""
        profile = (yield from self._call("inspect"))["profile"]
        params = {"format": format, "profile": profile, "run_code": run_code}
        return list((yield from self._pool.call("tools", params))["tools"])

    @operation
    def tool_call(self, call: object, arguments: str | dict[str, Any] | None = None) -> Steps[results.ToolResult]:
        """Runs a model's call: OpenAI's or Anthropic's, as a dict or their SDK's object, or a name and arguments."""
        if not isinstance(call, str):
            call = _field(call, "function") or call
            call, arguments = _field(call, "name"), _field(call, "arguments") or _field(call, "input")
        result = yield from self._call("tool_call", name=call, arguments=arguments)
        return results.ToolResult(result["tool"], result["text"], result)

    @operation
    def upload(self, path: str, content: str | bytes, *, mode: int | None = None) -> Steps[None]:
        """Writes a file, whole or not at all, and makes its parent folders."""
        data = _as_bytes(content)
        if len(data) > BLOCK_BYTES:
            yield from self._stream("upload", data, None, path=path, mode=mode, size=len(data))
        else:
            yield from self._call("upload", path=path, mode=mode, content_base64=base64.b64encode(data).decode())

    @operation
    def download(self, path: str, *, offset: int | None = None, length: int | None = None) -> Steps[bytes]:
        pieces: list[Output] = []
        yield from self._stream("download", b"", pieces.append, path=path, offset=offset, length=length)
        return b"".join(piece.data for piece in pieces)

    @operation
    def upload_tree(self, host_path: HostPath, path: str) -> Steps[results.Copied]:
        """Copies a file or a folder in. `path` is what it will be called."""
        os.lstat(host_path)
        params = {"sandbox": self.id, "path": path}
        _, copied = yield from transfer(self._pool, "upload_tree", params, lambda stream: pack(host_path, stream))
        return build(results.Copied, copied)

    @operation
    def download_tree(self, path: str, host_path: HostPath) -> Steps[results.Copied]:
        """Copies a file or a folder out, without setuid bits or symlinks that could lead out of it."""
        params = {"sandbox": self.id, "path": path}
        copied, _ = yield from transfer(self._pool, "download_tree", params, lambda stream: unpack(stream, host_path))
        return copied

    @operation
    def stat(self, path: str, *, follow: bool = False) -> Steps[results.FileStatus]:
        return build(results.FileStatus, (yield from self._call("stat", path=path, follow=follow)))

    @operation
    def list_folder(self, path: str = ".") -> Steps[list[results.FolderEntry]]:
        entries: list[results.FolderEntry] = []
        while True:
            after = entries[-1].name if entries else None
            page = yield from self._call("list_folder", path=path, after=after)
            entries += [build(results.FolderEntry, each) for each in page["entries"]]
            if not page["truncated"] or not entries or entries[-1].name == after:
                return entries

    @operation
    def shells(self) -> Steps[list[results.Shell]]:
        return [build(results.Shell, each) for each in (yield from self._call("shell_list"))["shells"]]

    @operation
    def close_shell(self, shell: str) -> Steps[None]:
        yield from self._call("shell_close", shell=shell)

    @operation
    def jobs(self) -> Steps[list[results.Job]]:
        return [build(results.Job, each) for each in (yield from self._call("job_list"))["jobs"]]

    @operation
    def read_job(self, job: int, offset: int = 0) -> Steps[results.JobOutput]:
        return build(results.JobOutput, (yield from self._call("job_read", job=job, offset=offset)))

    @operation
    def stop_job(self, job: int) -> Steps[None]:
        yield from self._call("job_stop", job=job)


class Sandbox(_Sandbox, Blocking):
    """A new sandbox, for threads. Closing it destroys it, unless it has a name."""

    def __init__(self, image: str | None = None, **options: Unpack[SandboxOptions]) -> None:
        super().__init__(image, **options)
        self._run(self._opening())

    def bash(
        self,
        command: str,
        *,
        timeout_s: float | None = None,
        max_output_bytes: int | None = None,
        shell: str | None = None,
        on_output: Callable[[Output], object] | None = None,
    ) -> results.BashResult:
        """Runs a command in the lasting shell. `on_output` sees the exact output as it comes."""
        if on_output or type(command) is not str:  # the rest is the short way; see Pool.call_now()
            return super().bash(
                command, timeout_s=timeout_s, max_output_bytes=max_output_bytes, shell=shell, on_output=on_output
            )
        rest = "}"
        if timeout_s is not None or max_output_bytes is not None or shell is not None:
            rest = "," + encode({"timeout_s": timeout_s, "max_output_bytes": max_output_bytes, "shell": shell})[1:]
        line = f'{_BASH_REQUEST}{{"sandbox":{quote(self.id)},"command":{quote(command)}{rest}}}\n'
        fields = self._pool.call_now(line.encode(), _rehearse_bash_result)
        try:
            return results.BashResult(*_bash_fields(fields))
        except KeyError:  # an older daemon
            return build(results.BashResult, fields)

    def as_async(self) -> "AsyncSandbox":
        """The same sandbox and connections, for asyncio. Close this object, not that one."""
        twin = AsyncSandbox.attach(self.id)
        twin._pool = self._pool
        return twin

    def spawn(
        self, argv: Sequence[str], *, terminal: tuple[int, int] | None = None, **options: Unpack[ExecOptions]
    ) -> Process:
        """Starts a program, on a terminal of (rows, columns) if one is given."""
        return Process(self._run(self._spawn(argv, terminal, options)))

    def fork(self, count: int = 1) -> list[Self]:
        """Independent copies, without the running processes and the mounts. Close each."""
        return self._run(self._fork(count))

    def connect(self, port: int) -> Tunnel:
        return Tunnel(self._run(self._start("connect", port=port)))


class AsyncSandbox(_Sandbox, Awaiting):
    """The same for asyncio. It is created by `await` or `async with`."""

    async def spawn(
        self, argv: Sequence[str], *, terminal: tuple[int, int] | None = None, **options: Unpack[ExecOptions]
    ) -> AsyncProcess:
        """Starts a program, on a terminal of (rows, columns) if one is given."""
        return AsyncProcess(await self._run(self._spawn(argv, terminal, options)))

    async def fork(self, count: int = 1) -> list[Self]:
        """Independent copies, without the running processes and the mounts. Close each."""
        return await self._run(self._fork(count))

    async def connect(self, port: int) -> AsyncTunnel:
        return AsyncTunnel(await self._run(self._start("connect", port=port)))
