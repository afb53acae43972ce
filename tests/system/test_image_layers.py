"""What a layer does to those below it."""

import os
import random
import shutil
import tarfile

import pytest

import sbx_client
from support import refused
from support.layers import digest_of, entry, hard_link, send_layers, stored_layers, symlink, tar

pytest_plugins = ["support.small_disk"]


@pytest.fixture
def empty(start_daemon):
    return start_daemon("--pool", "0", own_images=True)


def files_of(client, *layers):
    """Each path, with a file's content or its kind, as a sandbox sees them."""
    send_layers(client, "app", [tar(*layer) for layer in layers])
    sandbox = client.create("app")

    def walk(folder):
        for each in sandbox.call("list_folder", path=folder)["entries"]:
            path = f"{folder}/{each['name']}"
            yield path[1:], sandbox.read(path) if each["type"] == "file" else each["type"]
            if each["type"] == "folder":
                yield from walk(path)

    return dict(walk("/d"))


BASE = [entry("d/a", b"a"), entry("d/sub/b", b"b"), entry("d/sub/deep/c", b"c"), symlink("d/link", "sub")]
KEPT = {
    "d/a": b"a",
    "d/link": "symlink",
    "d/sub": "folder",
    "d/sub/b": b"b",
    "d/sub/deep": "folder",
    "d/sub/deep/c": b"c",
}
NO_SUB = {"d/a": b"a", "d/link": "symlink"}
OVERLAY = {f"SCHILY.xattr.{space}.overlay.opaque": "y" for space in ["trusted", "user"]}
CASES = {
    "a whiteout of a folder": ([entry("d/.wh.sub")], NO_SUB),
    "a whiteout of a symlink": ([entry("d/.wh.link")], {k: v for k, v in KEPT.items() if k != "d/link"}),
    "a whiteout of nothing": ([entry("d/.wh.nothing"), entry("d/no/.wh..wh..opq"), entry("d/a/.wh.x")], KEPT),
    "a whiteout spares its own layer": ([entry("d/a", b"new"), entry("./d//.wh.a")], KEPT | {"d/a": b"new"}),
    "an opaque mark after its siblings": (
        [entry("d/sub/deep/new", b"n"), entry("d/sub/.wh..wh..opq")],
        NO_SUB | {"d/sub": "folder", "d/sub/deep": "folder", "d/sub/deep/new": b"n"},
    ),
    "an opaque root": ([entry(".wh..wh..opq"), entry("d/only", b"o")], {"d/only": b"o"}),
    "a file over a folder": ([entry("d/sub", b"file")], NO_SUB | {"d/sub": b"file"}),
    "a folder over a symlink": (
        [entry("d/link/"), entry("d/link/x", b"x")],
        KEPT | {"d/link": "folder", "d/link/x": b"x"},
    ),
    "a file through a symlink": ([entry("d/link/x", b"x")], KEPT | {"d/sub/x": b"x"}),
    "a link to a lower file that then goes": (
        [hard_link("d/twin", "d/a"), entry("d/.wh.a")],
        {k.replace("d/a", "d/twin"): v for k, v in KEPT.items()},
    ),
    "overlayfs's own marks": (
        [
            entry("d/sub/", pax_headers=OVERLAY),
            entry("d/sub/deep/", pax_headers={"SCHILY.xattr.trusted.overlay.redirect": "/d"}),
            entry("d/a", type=tarfile.CHRTYPE),
        ],
        KEPT,
    ),
    "aufs's bookkeeping": ([entry(".wh..wh.plnk/"), entry("d/.wh..wh.orph/x")], KEPT),
    "nothing": ([], KEPT),
}


def test_a_layer_changes_what_is_below_as_the_oci_format_says(empty):
    client = empty.connect()
    found = {name: files_of(client, BASE, layer) for name, (layer, _) in CASES.items()}
    assert found == {name: expected for name, (_, expected) in CASES.items()}


def test_a_hard_link_reaches_a_lower_layer_and_leaves_it_alone(empty):
    client = empty.connect()
    base = tar(entry("d/", mode=0o711, uid=5), entry("d/a", b"a", mode=0o4750, uid=7))
    image = send_layers(client, "app", [base, tar(hard_link("d/twin", "d/a"))])
    lower, upper = (empty.state / "layers" / name for name in image["layers"])
    assert os.path.samefile(upper / "d/a", upper / "d/twin") and (lower / "d/a").stat().st_nlink == 1
    sandbox = client.create("app")
    found = [sandbox.call("stat", path=path) for path in ["/d", "/d/twin"]]
    assert [(each["mode"], each["uid"]) for each in found] == [(0o711, 5), (0o4750, 7)]


def test_a_link_that_would_copy_a_file_into_the_disks_reserve_is_refused(start_small_daemon, small_disk):
    client = start_small_daemon(reserve_bytes=shutil.disk_usage(small_disk).free - (12 << 20)).connect()
    with refused("unavailable", "layer 2: the image would leave"):
        send_layers(client, "app", [tar(entry("big", b"x" * (8 << 20))), tar(hard_link("twin", "big"))])


def test_an_image_may_have_more_layers_than_a_sandbox(empty):
    generator, expected, layers = random.Random(1), {}, []
    for number in range(70):
        name, gone = (f"d/{generator.randrange(12)}" for _ in range(2))
        layers.append([entry(gone.replace("/", "/.wh.")), entry(name, b"%d" % number)])
        expected.pop(gone, None)
        expected[name] = b"%d" % number
    client = empty.connect()
    assert files_of(client, *layers) == expected
    assert len(client.call("image_list")["images"][0]["layers"]) == 48
    assert files_of(client, *layers, [entry("d/more", b"m")]) == expected | {"d/more": b"m"}


def test_a_bad_layer_is_refused_and_leaves_nothing(empty, scratch):
    client = empty.connect()
    (scratch / "canary").write_text("untouched")
    whole = tar(entry("f", b"x" * 700))
    for layer, claims, mentioning in [
        (tar(entry("d/.wh...")), {}, "leads out"),
        (tar(entry("d/.wh.")), {}, "leads out"),
        (tar(entry("../.wh.0")), {}, "leads out"),
        (tar(hard_link("x", str(scratch / "canary"))), {}, "layer 2: cannot unpack x"),
        (whole[:1100], {}, "truncated"),
        (whole, {"size_bytes": len(whole) + 1}, "truncated"),
        (whole, {"digest": digest_of(b"")}, "its digest is"),
    ]:
        with refused("invalid_params", mentioning):
            send_layers(client, "app", [tar(*BASE), layer], **claims)
    with refused("invalid_params", "64 hex digits"):
        client.call("image_import", name="app", stream="json", layers=[{"size_bytes": 1, "diff_id": "../x"}])
    assert stored_layers(empty) == set()

    send_layers(client, "app", [tar(symlink("out", str(scratch))), tar(entry("out/.wh.canary"))])
    assert (scratch / "canary").read_text() == "untouched"


def test_a_tar_means_one_thing_as_a_layer_and_another_as_a_root(empty, scratch):
    paths = [scratch / "0.tar", scratch / "1.tar"]
    paths[0].write_bytes(tar(entry("d/.wh.a", b"kept"), entry("d/b", b"b")))
    paths[1].write_bytes(tar(entry("d/.wh.b")))
    with sbx_client.Client(empty.socket) as client:
        client.import_image("root", paths[0])
        client.import_layers("one", paths[:1])
        client.import_layers("two", paths)
    for image, names in [("root", [".wh.a", "b"]), ("one", ["b"]), ("two", [])]:
        listed = empty.connect().create(image).call("list_folder", path="/d")["entries"]
        assert [each["name"] for each in listed] == names
