"""Importing, replacing and removing images."""

import base64
import gzip
import hashlib
import io
import tarfile
import time

import pytest

from support import image_tar, layers, refused, wait_until


def tar_of(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def import_bytes(client, name, data):
    call = client.start("image_import", name=name, stream="json")
    client.start("input", call=call, data=base64.b64encode(data).decode(), end=True)
    return client.wait(call)


def stored(daemon):
    wait_until(lambda: daemon.info()["busy"] == 0)
    return sorted(path.name for folder in ["layers", "drafts"] for path in (daemon.state / folder).iterdir())


@pytest.fixture
def empty(start_daemon):
    return start_daemon("--pool", "2", own_images=True)


def test_an_image_of_one_file_gets_the_usual_folders_and_keeps_odd_names(empty):
    client = empty.connect()
    data = gzip.compress(tar_of({"./Főtanúsítvány 日本": b"hi"}))
    image = import_bytes(client, "tiny", data)
    assert (image["digest"], image["size_bytes"]) == (f"sha256:{hashlib.sha256(data).hexdigest()}", 2)

    sandbox = client.create("tiny")
    assert sandbox.read("/Főtanúsítvány 日本") == b"hi"
    assert [entry["name"] for entry in sandbox.call("list_folder", path="/testbed")["entries"]] == ["input", "output"]
    assert b"localhost" in sandbox.read("/etc/hosts")


def test_a_replaced_or_removed_image_stays_for_its_sandboxes_and_then_goes(empty):
    client = empty.connect()
    import_bytes(client, "app", tar_of({"version": b"1"}))
    old = client.create("app")
    second = import_bytes(client, "app", tar_of({"version": b"2"}))["digest"].removeprefix("sha256:")
    new = client.create("app")
    assert (old.read("/version"), new.read("/version")) == (b"1", b"2")
    old.destroy()
    assert stored(empty) == [second]

    client.call("image_remove", name="app")
    with refused("not_found", "no image 'app'"):
        client.create("app")
    assert new.read("/version") == b"2"
    new.destroy()
    assert stored(empty) == []


def test_equal_archives_are_stored_once_and_listed_by_name(empty):
    client = empty.connect()
    for name in ["b", "c:1.0", "a"]:
        import_bytes(client, name, tar_of({"f": b"same"}))
    client.call("image_remove", name="b")
    assert [image["name"] for image in client.call("image_list")["images"]] == ["a", "c:1.0"]
    assert len(stored(empty)) == 1


@pytest.mark.parametrize("record", ['{"name": "ba', "{}"])
def test_a_damaged_record_is_named_and_costs_only_its_own_image(empty, sbxctl, record):
    client = empty.connect()
    for name in ["bad", "good"]:
        import_bytes(client, name, tar_of({"f": name.encode()}))
    for name in ["bad.json", "private@4001.json"]:
        (empty.state / "images" / name).write_text(record)

    def damaged(caller, method, **params):
        return sorted((each["name"], each["owner"]) for each in caller.call(method, **params)["damaged"])

    everyones = [("bad", 0), ("private", 4001)]
    assert damaged(client, "image_list", all=True) == damaged(client, "df") == everyones
    assert damaged(empty.connect(4001), "image_list") == everyones
    assert damaged(empty.connect(4002), "image_list") == damaged(empty.connect(4002), "df") == [("bad", 0)]
    assert client.call("df")["image_bytes"] == len("good")
    listed = sbxctl("image", "list", "-q", daemon=empty)
    assert listed.stdout == "good\n"
    for done in listed, sbxctl("df", daemon=empty):
        assert (done.returncode, "image 'bad' is damaged" in done.stderr) == (0, True)
    with refused("io_error", "image 'bad' is damaged"):
        client.create("bad")
    with refused("denied", "only root"):
        empty.connect(4002).call("image_remove", name="bad")

    layers.send_layers(client, "layered", [tar_of({"f": b"new"})])
    client.call("image_remove", name="private", owner=4001)
    assert len(stored(empty)) == 3
    client.call("image_remove", name="bad")
    assert (damaged(client, "df"), len(stored(empty))) == ([], 2)


@pytest.mark.parametrize(
    ("data", "mentioning"),
    [
        (b"", "the archive"),
        (b"not a tar" * 100, "Unrecognized archive format"),
        (tar_of({"f": bytes(5000)})[:3000], "runcated"),
        (tar_of({"f": bytes(512), "g": b"lost"})[:1024], "truncated"),
        (gzip.compress(tar_of({"f": bytes(range(256)) * 999}))[:-300], "runcated"),
    ],
    ids=["empty", "no tar", "cut in a file", "cut between files", "cut gzip"],
)
def test_a_bad_archive_is_named_and_the_old_image_stays(empty, data, mentioning):
    client = empty.connect()
    good = import_bytes(client, "app", tar_of({"version": b"1"}))
    with refused("invalid_params", mentioning):
        import_bytes(client, "app", data)
    assert [image["digest"] for image in client.call("image_list")["images"]] == [good["digest"]]
    assert len(stored(empty)) == 1


def test_a_stalled_import_can_be_cancelled_and_leaves_nothing(empty):
    client = empty.connect()
    call = client.start("image_import", name="half", stream="descriptors")
    with image_tar("minimal").open("rb") as tar:
        client.streams(call)["stdin"].sendall(tar.read(100_000))
    assert client.call("image_list")["images"] == []
    client.call("cancel", call=call)
    with refused("cancelled"):
        client.wait(call)
    assert stored(empty) == []


@pytest.mark.parametrize("owner", [-(2**31), -2, 65536, 2**32 + 70000])
def test_no_file_of_an_image_is_stored_under_an_id_beyond_a_sandboxs(empty, owner):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.GNU_FORMAT) as archive:
        entry = tarfile.TarInfo("file")
        entry.uid = entry.gid = owner
        archive.addfile(entry)
    client = empty.connect()
    digest = import_bytes(client, "odd", data.getvalue())["digest"]

    status = (empty.state / "layers" / digest.removeprefix("sha256:") / "file").stat()
    assert max(status.st_uid, status.st_gid) <= 65535
    assert client.call("audit", event="call")["records"][-1]["digest"] == digest


def test_a_record_that_changes_after_creates_have_read_it_is_read_again(empty):
    client = empty.connect()
    import_bytes(client, "one", tar_of({"f": b"old"}))
    record = empty.state / "images/one.json"
    wait_until(lambda: time.time() > record.stat().st_ctime + 2.1)
    assert [client.create("one").read("/f") for _ in range(2)] == [b"old", b"old"]
    import_bytes(client, "one", tar_of({"f": b"new"}))
    assert client.create("one").read("/f") == b"new"
