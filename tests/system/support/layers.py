"""Small tars for the tests of images."""

import functools
import io
import shutil
import subprocess
import tarfile
from pathlib import Path


def entry(name, content=b"", **fields):
    """A name that ends in a slash is a folder. `fields` are those of a TarInfo."""
    info = tarfile.TarInfo(name)
    info.size = len(content)
    if name.endswith("/"):
        info.type, info.mode = tarfile.DIRTYPE, 0o755
    for key, value in fields.items():
        setattr(info, key, value)
    return info, content


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


@functools.cache
def busybox_tar():
    """A root file system of nothing but Debian's static busybox."""
    program = shutil.which("busybox")
    applets = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = [symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"]
    return tar(entry("bin/"), entry("bin/busybox", Path(program).read_bytes(), mode=0o755), *links)
