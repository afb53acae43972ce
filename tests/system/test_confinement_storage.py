"""Root unpacks archives, mounts over images and removes trees that others made. None of them may redirect it."""

import contextlib
import io
import os
import stat
import subprocess
import tarfile

import pytest

from support import Client, RpcError, refused
from support.host import PATIENCE

# An emulated machine would take many minutes over the full depth.
DEPTH = 100_000 if PATIENCE == 1 else 3_000


def entry(name, kind=tarfile.REGTYPE, **attributes):
    member = tarfile.TarInfo(str(name))
    member.type = kind
    member.mode = 0o755
    for key, value in attributes.items():
        setattr(member, key, value)
    return member


def symlink(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=str(target))


@pytest.fixture
def canary(scratch):
    """A host folder that the test must leave exactly as it was."""
    folder = scratch / "canary"
    folder.mkdir()
    (folder / "file").write_text("untouched")

    def describe():
        return {
            path: (path.lstat().st_ctime_ns, path.lstat().st_nlink) for path in [scratch, folder, *folder.iterdir()]
        }

    before = describe()
    yield folder
    assert describe() == before
    assert (folder / "file").read_text() == "untouched"


@pytest.fixture
def import_entries(daemon, tmp_path):
    """Imports the image `hostile`, as root, and returns the result and the folder of its layer."""
    with Client(daemon.socket) as root:

        def run(*members):
            with tarfile.open(tmp_path / "image.tar", "w", format=tarfile.PAX_FORMAT) as archive:
                for member in members:
                    member.size = 7 if member.isreg() else 0
                    archive.addfile(member, io.BytesIO(b"planted"))
            result = root.import_image("hostile", tmp_path / "image.tar")
            return result, daemon.state / "layers" / result["digest"].removeprefix("sha256:")

        yield run
        with contextlib.suppress(RpcError):
            root.call("image_remove", name="hostile")


ESCAPES = {
    "an absolute name": lambda canary: [entry(canary / "file")],
    "dot-dot": lambda canary: [entry("../" * 16 + f"{canary}/file")],
    "a symlink to a folder": lambda canary: [symlink("out", canary), entry("out/file"), entry("out/new")],
    "a relative symlink": lambda canary: [symlink("up", "../" * 16), entry(f"up{canary}/file")],
    "a symlink to a file": lambda canary: [symlink("out", canary / "file"), entry("out")],
    "a hard link": lambda canary: [entry("out", tarfile.LNKTYPE, linkname=f"{canary}/file")],
    "a folder's mode": lambda canary: [symlink("out", canary), entry("out/.", tarfile.DIRTYPE, mode=0o777)],
}


@pytest.mark.parametrize("way", ESCAPES)
def test_an_archive_cannot_write_outside_its_layer(import_entries, canary, way):
    try:
        import_entries(*ESCAPES[way](canary))
    except RpcError as error:
        assert error.name == "invalid_params"
    assert os.listdir(canary) == ["file"]


def test_an_archive_cannot_plant_devices(import_entries):
    result, layer = import_entries(
        entry("kept"),
        entry("null", tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("disk", tarfile.BLKTYPE, devmajor=240, devminor=0),
        entry("whiteout", tarfile.CHRTYPE),
    )
    assert (result["skipped"], os.listdir(layer)) == (3, ["kept"])


def test_an_archive_cannot_plant_overlay_attributes(import_entries):
    names = ["trusted.overlay.redirect", "trusted.overlay.opaque", "user.overlay.redirect", "security.sbx", "user.kept"]
    attributes = {f"SCHILY.xattr.{name}": "y" for name in names}
    _, layer = import_entries(
        entry("folder", tarfile.DIRTYPE, pax_headers=attributes), entry("file", pax_headers=attributes)
    )
    for name in ["folder", "file"]:
        assert set(os.listxattr(layer / name)) & set(names) == {"user.kept"}


def test_an_images_setuid_files_are_out_of_the_hosts_users_reach(import_entries, daemon):
    _, layer = import_entries(entry("su", mode=0o4755), entry("far", uid=1 << 30, gid=1 << 30))
    assert (layer / "su").stat().st_mode & stat.S_ISUID
    assert (layer / "far").stat().st_uid == 65534
    for folder in ["layers", "drafts", "sandboxes"]:
        assert stat.S_IMODE((daemon.state / folder).stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["proc", "dev", "sys", "etc", "tmp", "testbed"])
@pytest.mark.parametrize("target", ["{canary}", "../../../../../../../..{canary}", "/decoy"])
def test_an_images_symlink_cannot_redirect_set_up(import_entries, client, canary, name, target):
    import_entries(entry("decoy", tarfile.DIRTYPE), symlink(name, target.format(canary=canary)))
    sandbox = client.create(image="hostile")

    for path, kind in {"/proc": "folder", "/proc/1": "folder", "/dev/null": "other", "/sys/fs": "folder"}.items():
        if path.startswith("/proc"):
            with refused("denied", "/proc"):
                sandbox.call("stat", path=path)
        else:
            assert sandbox.call("stat", path=path)["type"] == kind
    decoys = {item["name"] for item in sandbox.call("list_folder", path="/decoy")["entries"]}
    assert decoys <= {"hosts", "input", "output"}
    with refused("not_found"):
        sandbox.read(str(canary / "file"))


def test_an_images_symlink_cannot_redirect_a_host_folder(import_entries, client, canary, tmp_path):
    import_entries(symlink("out", canary), symlink("top", "/"))
    source = os.open(tmp_path, os.O_RDONLY)
    for target in ["/out/made", "/top"]:
        with pytest.raises(RpcError):
            client.create(image="hostile", profile="ci", mounts=[{"target": target}], fds=[source])
    os.close(source)


@pytest.fixture
def private(start_daemon, tmp_path):
    """A daemon whose state has a file system of its own: where the host's discards, each rmdir takes milliseconds."""
    daemon = start_daemon("--pool", "0", profiles={"plain": {"limits": {"disk_bytes": 0}}})
    daemon.stop()
    disk = tmp_path / "disk"
    subprocess.run(["mkfs.ext4", "-q", "-b", "1024", "-N", "200000", "-O", "^has_journal", disk, "1G"], check=True)
    subprocess.run(["mount", "-o", "loop", disk, daemon.state], check=True)
    try:
        daemon.start()
        yield daemon
        daemon.clean_up()
        daemon.stop()
    finally:
        subprocess.run(["umount", "--lazy", daemon.state], check=True)
        disk.unlink()


@pytest.mark.heavy
def test_teardown_follows_no_link_and_survives_a_deep_tree(private, canary):
    sandbox = private.connect().create(profile="plain")
    script = f"""
import os
for depth in range({DEPTH}):
    if depth < 3 or depth % 10000 == 9999:
        os.symlink("{canary}", "folder")
        os.symlink("{canary}/file", "file")
        os.symlink("../" * 16 + "{canary}", "relative")
        os.mkdir("closed", 0)
    os.mkdir("1")
    os.chdir("1")"""
    assert sandbox.exec("python3", "-c", script)["exit_code"] == 0
    folder = private.state / "sandboxes" / sandbox.id
    assert (folder / "files/root/upper/testbed/1/folder/file").exists()
    sandbox.destroy()
    assert not folder.exists()
