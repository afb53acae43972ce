"""What calls return. docs/protocol.md describes the fields."""

from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


def build(kind: type[T], fields: dict[str, Any]) -> T:
    """Fields that only a newer daemon knows are left out."""
    return kind(*map(fields.get, kind.__match_args__))  # type: ignore[attr-defined]


@dataclass(slots=True)
class Output:
    """A piece of a command's `stdout` or `stderr`, as exact bytes."""

    stream: str
    data: bytes


@dataclass(slots=True)
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    cancelled: bool
    oom_killed: bool
    truncated: bool
    limits_hit: list[str]


@dataclass(slots=True)
class BashResult(CommandResult):
    shell_restarted: bool
    job: int | None
    text: str
    stdout_path: str | None
    stderr_path: str | None


@dataclass(slots=True)
class ExecResult(CommandResult):
    signal: int | None
    job: int | None
    cpu_s: float
    duration_s: float
    memory_peak_bytes: int


@dataclass(slots=True)
class CodeResult:
    """`figures` are the paths of PNG files in the sandbox."""

    output: str
    value: str | None
    traceback: str | None
    figures: list[str]
    timed_out: bool
    cancelled: bool
    oom_killed: bool
    truncated: bool
    restarted: bool
    limits_hit: list[str]
    text: str


@dataclass(slots=True)
class EditorResult:
    ok: bool
    text: str


@dataclass(slots=True)
class SubmittedFile:
    path: str
    size: int
    sha256: str


@dataclass(slots=True)
class Submission:
    answer: str | None
    files: list[SubmittedFile]
    truncated: bool
    text: str


@dataclass(slots=True)
class ToolResult:
    """`tool` is None if the model made a mistake. `fields` is the whole result of the tool's method."""

    tool: str | None
    text: str
    fields: dict[str, Any]


@dataclass(slots=True)
class FileStatus:
    type: str
    size: int
    mode: int
    uid: int
    gid: int
    modified: float
    target: str | None


@dataclass(slots=True)
class FolderEntry(FileStatus):
    name: str


@dataclass(slots=True)
class Copied:
    entries: int
    bytes: int
    skipped: int


@dataclass(slots=True)
class Shell:
    shell: str
    busy: bool
    cwd: str


@dataclass(slots=True)
class Job:
    job: int
    shell: str | None
    command: str
    running: bool
    log_bytes: int


@dataclass(slots=True)
class JobOutput:
    output: str
    offset: int
    next_offset: int
    running: bool


@dataclass(slots=True)
class SandboxSummary:
    sandbox: str
    name: str | None
    image: str
    profile: str
    storage: str
    owner: int
    created: float
    state: str


@dataclass(slots=True)
class SandboxDetails(SandboxSummary):
    image_digest: str
    end_reason: str | None
    limits: dict[str, float]
    mounts: list[dict[str, str]]
    first_host_id: int
    cgroup: str
    files_kept: bool = False


@dataclass(slots=True)
class Stats:
    memory_bytes: int
    memory_peak_bytes: int
    cpu_s: float
    cpu_throttled_periods: int
    pids: int
    oom_kills: int
    limits: dict[str, float]


@dataclass(slots=True)
class Pruned:
    sandboxes: int
    layers: int


@dataclass(slots=True)
class Running:
    """How many sandboxes are."""

    named: int
    unnamed: int


@dataclass(slots=True)
class DamagedImage:
    name: str
    owner: int
    message: str


@dataclass(slots=True)
class DiskUsage:
    """`damaged` has the images whose records cannot be read, which images() leaves out."""

    total_bytes: int
    free_bytes: int
    reserve_bytes: int
    image_bytes: int
    snapshot_bytes: int
    sandbox_bytes: int
    damaged: list[DamagedImage]


@dataclass(slots=True)
class Image:
    name: str
    digest: str
    size_bytes: int
    created: float
    layers: list[str]
    owner: int = 0
    profile: str | None = None


@dataclass(slots=True)
class ExportedImage:
    name: str
    digest: str
    content_digest: str
    size_bytes: int


@dataclass(slots=True)
class Snapshot:
    snapshot: str
    name: str | None
    image: str
    owner: int
    created: float
    expires: float | None
    temporary: bool
    size_bytes: int
    layers: int


@dataclass(slots=True)
class Change:
    """`change` is added, modified, deleted, renamed or attributes. The fields of a side that is absent are None."""

    path: str
    change: str
    type: str
    size: int | None
    mode: int | None
    uid: int | None
    gid: int | None
    old_path: str | None
    old_size: int | None
    old_mode: int | None
    old_uid: int | None
    old_gid: int | None


@dataclass(slots=True)
class Diff:
    """`left_out` gives the reason for each path."""

    changes: list[Change]
    patch: str | None
    left_out: dict[str, str]
    truncated: bool


@dataclass(slots=True)
class Profile:
    name: str
    description: str
    permitted: bool


@dataclass(slots=True)
class DaemonInfo:
    version: str
    pid: int
    loop: str
    cgroups: str
    cgroup: str
    sandboxes: int
    pooled: int
    busy: int
    state_dir: str
    methods: list[str]


@dataclass(slots=True)
class Approval:
    """Of a call (`method`, `params`), a connection (`host`, `port`), or a submit (also `answer`, `files`)."""

    approval: str
    sandbox: str
    name: str | None
    profile: str
    uid: int
    reason: str | None
    expires: float
    may_decide: bool
    method: str | None
    params: dict[str, Any] | None
    host: str | None
    port: int | None
    answer: str | None
    files: list[dict[str, Any]] | None


@dataclass(slots=True)
class AuditPage:
    records: list[dict[str, Any]]
    next: int
    last: int
