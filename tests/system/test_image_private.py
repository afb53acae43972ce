"""Members' own images: who sees them, what they cost, and what they cannot get round."""

import json
import lzma
import select
import signal
import tarfile
import zlib

import pytest

from support import User, refused, wait_until
from support.layers import Layout, digest_of, entry, hard_link, send_layers, stored_layers, symlink, tar

ANN, BOB, ROOT = 4301, 4302, User(0, 0)
MIB = 1 << 20


def layer(text, size=0):
    return tar(entry("which", text.encode()), entry(f"ballast-{text}", b"x" * size))


def which(client, image):
    sandbox = client.create(image)
    text = sandbox.read("/which").decode()
    sandbox.destroy()
    return text


def listed(client, **params):
    return [(image["name"], image["owner"]) for image in client.call("image_list", **params)["images"]]


def used(client):
    return client.call("df")["snapshot_bytes"]


@pytest.fixture
def host(start_daemon):
    config = {"per_user": {"snapshot_bytes": 3 * MIB, "images": 3}}
    return start_daemon("--pool", "2", own_images=True, config=config)


def test_a_members_name_hides_a_shared_image_from_that_member_alone(host, sbxctl):
    root, ann, bob = (host.connect(user) for user in [ROOT, ANN, BOB])
    send_layers(root, "app", [layer("shared")])
    assert [which(client, "app") for client in [root, ann, bob]] == ["shared"] * 3
    running = ann.create("app")
    wait_until(lambda: host.info()["pooled"] == 6, "full pools")
    send_layers(ann, "app", [layer("ann")])
    send_layers(ann, "secret", [layer("secret")])
    assert host.info()["pooled"] == 4
    assert [which(client, "app") for client in [root, ann, bob]] == ["shared", "ann", "shared"]
    assert running.read("/which") == b"shared"

    assert listed(root) == listed(bob) == [("app", 0)]
    assert listed(ann) == [("app", ANN), ("secret", ANN)]
    assert listed(root, all=True) == [("app", 0), ("app", ANN), ("secret", ANN)]
    for client in [root, bob]:
        for method, key in [("create", "image"), ("image_export", "name"), ("image_remove", "name")]:
            with refused("not_found", "no image 'secret'"):
                client.call(method, **{key: "secret"})
    for method, params in [("image_list", {"all": True}), ("image_remove", {"name": "secret", "owner": ANN})]:
        with refused("denied", "only root"):
            bob.call(method, **params)

    ann.call("image_remove", name="app")
    assert which(ann, "app") == "shared"
    with refused("denied", "only root"):
        ann.call("image_remove", name="app")
    sbxctl("image", "remove", "secret", "--owner", ANN, daemon=host, check=True)
    assert listed(root, all=True) == [("app", 0)]


def test_a_digest_neither_wins_a_layer_nor_spoils_one(host):
    ann, bob = host.connect(ANN), host.connect(BOB)
    real, fake = layer("real"), layer("fake")
    with refused("invalid_params", "its diff_id is"):
        send_layers(bob, "spoiled", [fake], diff_id=digest_of(real))
    image = send_layers(ann, "app", [real])
    for client in [bob, ann]:
        for data in [fake, b""]:
            with refused("invalid_params", "its diff_id is"):
                send_layers(client, "stolen", [data], diff_id=digest_of(real))
    assert which(ann, "app") == "real" and listed(bob) == []

    assert send_layers(bob, "app", [real])["layers"] == image["layers"]
    assert stored_layers(host) == set(image["layers"]) and used(ann) == used(bob) > 0
    ann.call("image_remove", name="app")
    wait_until(lambda: used(ann) == 0, "the refund")
    assert which(bob, "app") == "real"


def test_layers_count_once_until_their_last_user_has_gone_and_shared_ones_never(host):
    shared, own = layer("shared", 4 * MIB), layer("own", 2 * MIB)
    send_layers(host.connect(ROOT), "base", [shared])
    ann = host.connect(ANN)
    send_layers(ann, "one", [shared, own])
    cost = used(ann)
    assert 2 * MIB < cost < 2.1 * MIB
    send_layers(ann, "two", [shared, own])
    with refused("limit_exceeded", "snapshot_bytes"):
        send_layers(ann, "three", [layer("more", 2 * MIB)])
    with refused("limit_exceeded", "snapshot_bytes"):
        send_layers(ann, "three", [shared, tar(hard_link("copy", "ballast-shared"))])
    with refused("limit_exceeded", "snapshot_bytes"):
        send_layers(ann, "three", [tar(entry("deep/" * 400 + "file"))])

    host.stop()
    host.start()
    ann = host.connect(ANN)
    assert used(ann) == cost
    ann.create("one", name="keeper")
    for name in ["one", "two"]:
        ann.call("image_remove", name=name)
    host.stop()
    host.start()
    ann = host.connect(ANN)
    assert used(ann) == cost
    ann.call("destroy", sandbox="keeper")
    wait_until(lambda: used(ann) == 0 and len(stored_layers(host)) == 1, "the refund")


def test_an_import_is_stopped_before_it_writes_more_than_the_quota(host):
    names = [f"name-{i}" for i in range(6)]
    shared = tar(entry("file", b"x" * MIB), *(hard_link(name, "file") for name in names), entry("big", b"x" * 4 * MIB))
    send_layers(host.connect(ROOT), "base", [shared])
    extents = ",".join(f"{i * 8192},1" for i in range(1000))
    holes = {"GNU.sparse.map": extents, "GNU.sparse.size": str(1000 * 8192)}
    ann = host.connect(ANN)
    for entries in [
        [hard_link(f"copy-of-{name}", name) for name in names],
        [entry("big", type=tarfile.CHRTYPE), hard_link("copy", "big")],
        [entry("sparse", b"x" * 1000, pax_headers=holes)],
        [entry(name, pax_headers={f"SCHILY.xattr.user.{i}": "x" * 60000 for i in range(12)}) for name in names],
    ]:
        with refused("limit_exceeded", "it needs more than"):
            send_layers(ann, "app", [shared, tar(*entries)])
    with refused("invalid_params", "cannot unpack new/copy"):
        send_layers(ann, "app", [shared, tar(symlink("up", "new/.."), hard_link("new/copy", "up/big"))])

    links = [hard_link(f"{name}-{target}", target) for name in names for target in ["own", "file"]]
    send_layers(ann, "app", [shared, tar(entry("own", b"x" * MIB), *links)])


def test_an_archive_cannot_make_the_unpacker_take_any_memory(host, sanitized):
    if sanitized:
        pytest.skip("AddressSanitizer cannot run under a limit on memory")
    data = bytearray(lzma.compress(layer("packed")))
    ann = host.connect(ANN)
    send_layers(ann, "app", [bytes(data)], diff_id=None)
    data[16] = 40  # a dictionary of 4 GiB, in the first block's header
    data[20:24] = zlib.crc32(data[12:20]).to_bytes(4, "little")
    with refused("invalid_params", "memory"):
        send_layers(ann, "app", [bytes(data)], diff_id=None)


def test_a_stalled_import_or_export_ends_with_a_daemon_that_is_killed(host):
    send_layers(host.connect(ROOT), "base", [layer("shared", 8 * MIB)])
    ann = host.connect(ANN)
    with (
        ann.streams(ann.start("image_export", name="base", stream="descriptors"))["stdout"] as outgoing,
        ann.streams(ann.start("image_import", name="app", stream="descriptors"))["stdin"] as incoming,
    ):
        outgoing.recv(1)
        wait_until(lambda: list(host.state.glob("drafts/*/0")), "the draft")
        host.stop(signal.SIGKILL)
        for stream in [incoming, outgoing]:
            poller = select.poll()
            poller.register(stream, select.POLLHUP)
            wait_until(lambda poller=poller: poller.poll(0), "the helper's end", timeout=5)
    host.start()
    assert len(stored_layers(host)) == 1


def test_a_commit_is_private_and_counts_against_both_quotas(host):
    send_layers(host.connect(ROOT), "base", [layer("shared")])
    ann = host.connect(ANN)
    sandbox = ann.create("base")
    sandbox.write("/which", "committed")
    for name in ["a", "b", "c", "a"]:
        assert sandbox.call("commit", name=name)["owner"] == ANN
    with refused("limit_exceeded", "3 images"):
        sandbox.call("commit", name="d")
    with refused("limit_exceeded", "3 images"):
        ann.call("image_import", name="d", stream="json")
    sandbox.write("/big", "x" * 4 * MIB)
    with refused("limit_exceeded", "snapshot_bytes"):
        sandbox.call("commit", name="a")
    assert which(ann, "a") == "committed" and listed(host.connect(BOB)) == [("base", 0)]


def test_a_commit_is_no_way_out_of_a_profile(start_daemon):
    profiles = {
        "ruled": {"users": ["*"], "rules": [{"tool": "read", "path": "/which", "action": "deny"}]},
        "narrow": {"users": ["*"], "tools": ["editor"]},
    }
    host = start_daemon("--pool", "0", own_images=True, profiles=profiles)
    send_layers(host.connect(ROOT), "base", [layer("shared")])
    ann = host.connect(ANN)
    for profile in profiles:
        ann.create("base", profile=profile).call("commit", name="first")
        ann.create("first", profile=profile).call("commit", name="second")
        for name in ["first", "second"]:
            with refused("denied", f"committed under profile '{profile}'"):
                ann.create(name)
            with refused("denied", f"committed under profile '{profile}'"):
                ann.call("image_export", name=name)
    ann.create("base").call("commit", name="free")
    ann.create("free", profile="ruled")
    assert ann.call("image_export", name="free")["size_bytes"] > 0


def test_a_member_with_only_guarded_profiles_exports_nothing(start_daemon, client):
    shipped = [profile["name"] for profile in client.call("policy_list")["profiles"]]
    closed = {name: {"users": [BOB]} for name in shipped}
    host = start_daemon(own_images=True, profiles=closed | {"narrow": {"users": ["*"], "tools": ["editor"]}})
    send_layers(host.connect(ROOT), "base", [layer("shared")])
    assert host.connect(BOB).call("image_export", name="base")["size_bytes"] > 0
    with refused("denied", "all tools and no rules"):
        host.connect(ANN).call("image_export", name="base")


def test_stalled_imports_hold_up_only_their_own_user(host):
    ann = host.connect(ANN)
    stalled = [ann.start("image_import", name="slow", stream="json") for _ in range(12)]
    ann.call("info")
    send_layers(host.connect(BOB), "app", [layer("bob")])
    for call in reversed(stalled):
        ann.call("cancel", call=call)
        with refused("cancelled"):
            ann.wait(call)
    send_layers(ann, "app", [layer("ann")])


def test_a_member_pulls_and_exports_with_sbxctl(host, sbxctl, scratch):
    layout = Layout(scratch / "layout")
    layout.index(layout.image(layer("pulled")))
    options = {"daemon": host, "user": host.member(ANN), "check": True, "env": {"XDG_RUNTIME_DIR": str(scratch)}}
    assert json.loads(sbxctl("pull", "oci:layout", "--name", "app", "--json", **options).stdout)["owner"] == ANN
    digest = sbxctl("image", "export", "app", "app.tar", **options).stdout.strip()
    assert digest in sbxctl("image", "import", "copy", "app.tar", **options).stdout
    assert which(host.connect(ANN), "copy") == "pulled"


def test_records_from_before_private_images_are_shared_ones(host):
    image = send_layers(host.connect(ROOT), "app", [layer("old")])
    host.stop()
    old = {key: image[key] for key in ["name", "digest", "size_bytes", "created", "layers"]}
    (host.state / "images/app.json").write_text(json.dumps(old))
    host.start()
    ann = host.connect(ANN)
    assert (which(ann, "app"), used(ann)) == ("old", 0)
