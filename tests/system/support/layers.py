"""Small tars for the tests of images."""

import contextlib
import functools
import gzip
import hashlib
import io
import json
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

from . import wait_until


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


ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def send_layers(client, name, layers, **claims):
    """Imports tars as layers. `claims` replace what is said of the last one."""
    described = [{"size_bytes": len(layer), "diff_id": digest_of(layer)} for layer in layers]
    described[-1] |= claims
    call = client.start("image_import", name=name, stream="descriptors", layers=described)
    with client.streams(call)["stdin"] as stream, contextlib.suppress(ConnectionError):
        stream.sendall(b"".join(layers))
    return client.wait(call)


def stored_layers(daemon):
    wait_until(lambda: not list((daemon.state / "drafts").iterdir()), "the removal of drafts")
    return {path.name for path in (daemon.state / "layers").iterdir()}


class Layout:
    """An OCI layout in shapes that no tool at hand writes."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "blobs/sha256").mkdir(parents=True)
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def path(self, descriptor):
        return self.folder / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest_of(data), "size": len(data)}
        self.path(descriptor).write_bytes(data)
        return descriptor

    def image(self, *layers, architecture=ARCHITECTURE, **settings):
        rootfs = {"type": "layers", "diff_ids": [digest_of(layer) for layer in layers]}
        config = {"os": "linux", "architecture": architecture, "config": settings, "rootfs": rootfs}
        self.config = self.blob("config.v1+json", config)
        self.layers = [self.blob("layer.v1.tar+gzip", gzip.compress(layer, 1)) for layer in layers]
        manifest = self.blob("manifest.v1+json", {"schemaVersion": 2, "config": self.config, "layers": self.layers})
        return manifest | {"platform": {"os": "linux", "architecture": architecture}}

    def index(self, *manifests):
        (self.folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))


@functools.cache
def busybox_tar():
    """A root file system of nothing but Debian's static busybox."""
    program = shutil.which("busybox")
    applets = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = [symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"]
    return tar(entry("bin/"), entry("bin/busybox", Path(program).read_bytes(), mode=0o755), *links)
