"""Unpacks a stream that a sandbox wrote, by the rules of daemon/wire/tree_unpack.c.

Every name is one component, made relative to a descriptor of its folder, and nothing that exists is written to or
followed: an entry is built under a draft name and renamed into place when it is whole. Hard links reach only files of
this stream. A symlink must climb first, no higher than the top, and then only descend, so that no chain of them can
leave the tree. A destination that existed may hold links of other shapes, so there each new link is also resolved, when
it is made and again at the end.
"""

import contextlib
import errno
import io
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from . import _tree_format as tree
from .errors import InvalidParams, LimitExceeded
from .results import Copied

_ALLOWED_MODE = 0o777 | stat.S_ISVTX
_FOLDER_FLAGS = os.O_DIRECTORY | os.O_NOFOLLOW
_LINKS_FOLLOWED = 40  # as by the kernel


class _Entry(NamedTuple):
    kind: bytes
    mode: int
    modified_ns: int
    size: int
    name: bytes
    folder: int


def _climbs_then_descends(target: bytes, depth: int) -> bool:
    if depth == 0 or target.startswith(b"/"):
        return False
    names = [name for name in target.split(b"/") if name not in (b"", b".")]
    climbs = names.count(b"..")
    return climbs < depth and b".." not in names[climbs:]


def _resolves_within(top: int, path: bytes) -> bool:
    """Follows `path` as the kernel would. One that dangles or loops leads nowhere, and so not out."""
    walked: list[bytes] = []
    ahead = path.split(b"/")[::-1]
    links = 0
    while ahead and links <= _LINKS_FOLLOWED:
        name = ahead.pop()
        if name == b"..":
            if not walked:
                return False
            walked.pop()
        elif name not in (b"", b"."):
            try:
                target = os.readlink(b"/".join([*walked, name]), dir_fd=top)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    return error.errno in (errno.ENOENT, errno.ENOTDIR)
                walked.append(name)
                continue
            if target.startswith(b"/"):
                return False
            ahead += target.split(b"/")[::-1]
            links += 1
    return True


class _Unpacker:
    def __init__(self, stream: io.BufferedIOBase, top: bytes, any_symlink: bool) -> None:
        self.copied = Copied(0, 0, 0)
        self._stream = stream
        self._top = top
        self._any_symlink = any_symlink
        self._top_fd = -1
        self._merging = False
        self._path: list[bytes] = []  # below the top; a failure leaves it at the entry that failed
        self._draft = b".sbx-" + os.urandom(8).hex().encode()
        self._linked: list[tuple[bytes, int, int]] = []
        self._linked_bytes = 0
        self._symlinks: list[bytes] = []
        self._symlink_bytes = 0

    def place(self) -> str:
        return os.fsdecode(os.path.join(self._top, *self._path))

    def run(self) -> None:
        self._require(self._take(len(tree.MAGIC)) == tree.MAGIC)
        entry = self._take_entry(-1, top=True)
        parent, name = os.path.split(self._top.rstrip(b"/") or self._top)
        # A trailing slash stays: it makes the kernel follow a symlink, and refuse a file.
        name = (name or b".") + b"/" if self._top.endswith(b"/") else name
        with tree.opened(parent or b".", os.O_PATH | os.O_DIRECTORY, None) as folder:
            self._unpack(entry._replace(name=name, folder=folder))

    def _require(self, condition: bool) -> None:
        if not condition:
            raise InvalidParams(f"the tree is malformed at {self.place()!r}")

    def _take(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _take_entry(self, folder: int, top: bool = False) -> _Entry:
        kind, name_size, mode, nanoseconds, seconds, size = tree.RECORD.unpack(self._take(tree.RECORD.size))
        name = self._take(name_size)
        self._require((top or kind == tree.END) == (not name) and nanoseconds < 10**9 and size < 2**63)
        self._require(b"/" not in name and b"\0" not in name and name not in (b".", b".."))
        return _Entry(kind, mode & _ALLOWED_MODE, seconds * 10**9 + nanoseconds, size, name, folder)

    def _unpack(self, entry: _Entry) -> None:
        match entry.kind:
            case tree.FILE | tree.LINKED_FILE:
                self._file(entry)
            case tree.HARD_LINK:
                self._hard_link(entry)
            case tree.SYMLINK:
                self._symlink(entry)
            case tree.FOLDER:
                self._folder(entry)
            case _:
                self._require(entry.kind == tree.SKIPPED)
                self.copied.skipped += 1

    @contextlib.contextmanager
    def _drafting(self, entry: _Entry) -> Iterator[None]:
        try:
            yield
            os.rename(self._draft, entry.name, src_dir_fd=entry.folder, dst_dir_fd=entry.folder)
            self.copied.entries += 1
        finally:
            # Also after a rename: one between two names of a file leaves both.
            with contextlib.suppress(OSError):
                os.unlink(self._draft, dir_fd=entry.folder)

    @contextlib.contextmanager
    def _parent_of(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        *folders, name = path.split(b"/")
        with contextlib.ExitStack() as stack:
            fd = self._top_fd
            for folder in folders:
                fd = stack.enter_context(tree.opened(folder, os.O_PATH | _FOLDER_FLAGS, fd))
            yield fd, name

    @staticmethod
    def _set_attributes(fd: int, entry: _Entry) -> None:
        os.fchmod(fd, entry.mode)
        os.utime(fd, ns=(time.time_ns(), entry.modified_ns))

    def _file(self, entry: _Entry) -> None:
        with self._drafting(entry), tree.opened(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.folder) as fd:
            self._content(fd, entry.size)
            self._set_attributes(fd, entry)
            if entry.kind == tree.LINKED_FILE:
                path, status = b"/".join(self._path), os.fstat(fd)
                self._linked_bytes += len(path) + 1 + tree.LINK_OVERHEAD
                self._require(bool(path) and self._linked_bytes <= tree.LINK_BYTES)
                self._linked.append((path, status.st_dev, status.st_ino))

    def _content(self, fd: int, size: int) -> None:
        end = 0
        while True:
            offset, length = tree.EXTENT.unpack(self._take(tree.EXTENT.size))
            if length == 0:
                break
            self._require(end <= offset and offset + length <= size)
            end = offset + length
            while offset < end:
                block = memoryview(self._take(min(tree.BLOCK_BYTES, end - offset)))
                while block:
                    written = os.pwrite(fd, block, offset)
                    block, offset = block[written:], offset + written
            self.copied.bytes += length
        if end < size:
            os.ftruncate(fd, size)

    def _hard_link(self, entry: _Entry) -> None:
        self._require(entry.size < len(self._linked))
        path, device, inode = self._linked[entry.size]
        with self._drafting(entry), self._parent_of(path) as (parent, name):
            os.link(name, self._draft, src_dir_fd=parent, dst_dir_fd=entry.folder, follow_symlinks=False)
            # The stream may have put a symlink under that name since, which would lead elsewhere from here.
            status = os.lstat(self._draft, dir_fd=entry.folder)
            self._require(stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) == (device, inode))

    def _symlink(self, entry: _Entry) -> None:
        self._require(0 < entry.size < tree.PATH_BYTES)
        target = self._take(entry.size)
        self._require(b"\0" not in target)
        if not (self._any_symlink or self._admit_symlink(target)):
            self.copied.skipped += 1
            return
        with self._drafting(entry):
            os.symlink(target, self._draft, dir_fd=entry.folder)
            os.utime(self._draft, ns=(time.time_ns(), entry.modified_ns), dir_fd=entry.folder, follow_symlinks=False)

    def _admit_symlink(self, target: bytes) -> bool:
        if not _climbs_then_descends(target, len(self._path)):
            return False
        if not self._merging:
            return True
        path = b"/".join(self._path)
        if len(path) >= tree.PATH_BYTES or self._symlink_bytes + len(path) >= tree.LINK_BYTES:
            return False
        if not _resolves_within(self._top_fd, b"/".join([*self._path[:-1], target])):
            return False
        self._symlinks.append(path)
        self._symlink_bytes += len(path) + 1
        return True

    def _remove_escaping_symlinks(self) -> None:
        for path in self._symlinks:
            if not _resolves_within(self._top_fd, path):
                with contextlib.suppress(OSError), self._parent_of(path) as (parent, name):
                    os.unlink(name, dir_fd=parent)
                    self.copied.entries -= 1
                    self.copied.skipped += 1

    def _folder(self, entry: _Entry) -> None:
        top = not self._path
        if len(self._path) >= tree.DEPTH:
            raise LimitExceeded(f"the tree is more than {tree.DEPTH} folders deep")
        try:
            os.mkdir(entry.name, 0o700, dir_fd=entry.folder)
            made = True
        except FileExistsError:
            made = False
        with tree.opened(entry.name, os.O_RDONLY | _FOLDER_FLAGS, entry.folder) as fd:
            if top:
                self._top_fd, self._merging = fd, not made
            self.copied.entries += 1
            try:
                while (child := self._take_entry(fd)).kind != tree.END:
                    self._path.append(child.name)
                    self._unpack(child)
                    self._path.pop()
            finally:
                if top:
                    self._remove_escaping_symlinks()
            if made:
                self._set_attributes(fd, entry)


def unpack(stream: io.BufferedIOBase, path: str | os.PathLike[str], *, any_symlink: bool = False) -> Copied:
    """Raises EOFError if the stream is cut short. `any_symlink` is for a tree that no sandbox wrote."""
    unpacker = _Unpacker(stream, os.fsencode(path), any_symlink)
    try:
        unpacker.run()
    except OSError as error:
        error.filename = unpacker.place()
        del error.filename2
        raise
    return unpacker.copied
