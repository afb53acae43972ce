"""OCI layouts and Docker archives, as umoci and skopeo write them."""

import gzip
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from support import refused
from support.layers import ARCHITECTURE, Layout, busybox_tar, entry, stored_layers, tar

ENV = ["GREETING=two\n\tlines: and 'quotes'", "PATH=/app/bin:/bin"]


def tool(*argv, cwd):
    subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The layout `layout` with the images `base` and `app`, and `app` in other forms."""
    folder = tmp_path_factory.mktemp("oci")

    def change(source, tag, script):
        tool("umoci", "unpack", "--image", f"layout:{source}", "bundle", cwd=folder)
        tool("sh", "-ec", script, cwd=folder / "bundle/rootfs")
        tool("umoci", "repack", "--image", f"layout:{tag}", "bundle", cwd=folder)
        shutil.rmtree(folder / "bundle")

    tool("umoci", "init", "--layout", "layout", cwd=folder)
    tool("umoci", "new", "--image", "layout:base", cwd=folder)
    change(
        "base",
        "base",
        f"""mkdir -p bin etc gone/deep replaced; cp {shutil.which("busybox")} bin
        for name in sh cat ls id pwd env; do ln -s busybox bin/$name; done
        echo old | tee etc/removed etc/changed gone/deep/file >replaced/old
        echo web:x:33:44::/home/web:/bin/sh >etc/passwd""",
    )
    change("base", "app", "rm -r etc/removed gone; echo new >etc/changed; ln etc/changed etc/twin")
    (folder / "fresh").mkdir()
    (folder / "fresh/new").write_text("new\n")
    tool("umoci", "insert", "--image", "layout:app", "--opaque", "fresh", "/replaced", cwd=folder)
    settings = [f"--config.env={variable}" for variable in ENV]
    settings += ["--config.workingdir=/app/work", "--config.user=web"]
    tool("umoci", "config", "--image", "layout:app", *settings, cwd=folder)
    copy = ["skopeo", "copy", "--quiet"]
    tool(*copy, "oci:layout:app", "oci-archive:oci.tar:app", cwd=folder)
    tool(*copy, "oci:layout:app", "docker-archive:docker.tar:app:1", cwd=folder)
    tool(*copy, "--dest-compress-format=zstd", "docker-archive:docker.tar", "oci:zstd:app", cwd=folder)
    return folder


@pytest.fixture
def empty(start_daemon):
    return start_daemon(own_images=True)


@pytest.fixture
def ctl(sbxctl, empty):
    def run(*arguments, **options):
        return json.loads(sbxctl(*arguments, "--json", daemon=empty, check=True, **options).stdout)

    def refusal(*arguments, **options):
        result = sbxctl(*arguments, daemon=empty, **options)
        assert result.returncode == 1, result
        return result.stderr

    run.refusal = refusal
    return run


def sh(sandbox, script, **params):
    result = sandbox.call("exec", argv=["sh", "-c", script], **params)
    assert (result["exit_code"], result["stderr"]) == (0, "")
    return result["stdout"]


def as_docker_25_saves(made, path):
    """An OCI layout of plain layers, with Docker's list beside the index."""
    folder = path.with_suffix("")
    options = ["--quiet", "--dest-oci-accept-uncompressed-layers"]
    tool("skopeo", "copy", *options, "docker-archive:docker.tar", f"oci:{folder}:1", cwd=made)

    def place(descriptor):
        return "blobs/" + descriptor["digest"].replace(":", "/")

    manifest = json.loads((folder / place(json.loads((folder / "index.json").read_text())["manifests"][0])).read_text())
    saved = {"Config": place(manifest["config"]), "RepoTags": ["app:1"], "Layers": list(map(place, manifest["layers"]))}
    (folder / "manifest.json").write_text(json.dumps([saved]))
    tool("tar", "-cf", path, ".", cwd=folder)
    return path


def test_layers_whiteouts_and_settings_take_effect(made, ctl, empty):
    ctl("image", "import", "app", made / "layout", "--ref", "app")
    sandbox = empty.connect().create("app")
    assert sh(sandbox, "ls /replaced; cat /etc/changed /etc/twin") == "new\nnew\nnew\n"
    assert sh(sandbox, "ls -d /etc/removed /gone /etc/.wh* 2>/dev/null; true") == ""
    assert sh(sandbox, 'id -u; id -g; pwd; echo "$HOME $PATH"') == "33\n44\n/app/work\n/home/web /app/bin:/bin\n"
    assert sh(sandbox, 'printf %s "$GREETING"') == ENV[0].removeprefix("GREETING=")
    assert sh(sandbox, "id -u; pwd; echo $GREETING", user="0", cwd="/", env={"GREETING": "x"}) == "0\n/\nx\n"
    assert sh(empty.connect().create("app", env={"GREETING": "mine"}), "echo $GREETING") == "mine\n"


def test_settings_travel_with_snapshots_commits_and_exports(made, ctl, empty, sbxctl, scratch):
    ctl("image", "import", "app", made / "oci.tar")
    client = empty.connect()
    sandbox = client.create("app")
    sandbox.call("commit", name="committed")
    exported = ctl("image", "export", "committed", "app.tar")
    assert ctl("image", "import", "copy", "app.tar")["digest"] == exported["content_digest"]
    assert ctl("image", "digest", "copy")["content_digest"] == exported["content_digest"]
    snapshot = sandbox.call("snapshot", temporary=True)["snapshot"]
    for copy in [client.create("copy"), client.create(None, snapshot=snapshot)]:
        assert sh(copy, "id -u; pwd; echo $PATH; ls /replaced") == "33\n/app/work\n/app/bin:/bin\nnew\n"


def test_every_form_of_an_image_is_the_same_image_and_is_stored_once(made, ctl, empty, scratch):
    image = ctl("image", "import", "app", made / "layout", "--ref", "app")
    assert b"\x28\xb5\x2f\xfd" in [path.read_bytes()[:4] for path in (made / "zstd/blobs/sha256").iterdir()]
    saved = (made / "docker.tar").read_bytes()
    (scratch / "docker.tar.gz").write_bytes(gzip.compress(saved, 1))
    forms = [made / "oci.tar", made / "docker.tar", made / "zstd", "docker.tar.gz"]
    results = [ctl("image", "import", "form", path) for path in [*forms, as_docker_25_saves(made, scratch / "new.tar")]]
    results += [ctl("image", "import", "form", "-", input=saved)]
    results += [
        ctl("image", "pull", source) for source in [f"oci:{made}/layout:app", f"docker-archive:{made}/docker.tar"]
    ]
    assert {(each["digest"], each["size_bytes"]) for each in results} == {(image["digest"], image["size_bytes"])}
    assert [each["name"] for each in results[-2:]] == ["layout:app", "docker.tar"]

    base = ctl("image", "import", "base", made / "layout", "--ref", "base")
    assert base["layers"] == image["layers"][:1]
    assert stored_layers(empty) == set(image["layers"])


def test_a_failed_pull_says_why_and_leaves_nothing(ctl, empty, scratch):
    (scratch / "tmp").mkdir()
    said = ctl.refusal("pull", "oci:missing:app", env={"TMPDIR": str(scratch / "tmp")})
    assert "index.json" in said and "could not fetch" in said
    assert "install skopeo" in ctl.refusal("pull", "oci:missing:app", env={"PATH": "/nowhere"})
    assert os.listdir(scratch / "tmp") == []


def test_one_of_several_images_must_be_chosen(made, ctl):
    assert "--ref from: 'base' 'app'" in ctl.refusal("image", "import", "x", made / "layout")
    assert "'base' 'app'" in ctl.refusal("image", "import", "x", made / "layout", "--ref", "nope")
    assert "library/app:1'" in ctl.refusal("image", "import", "x", made / "docker.tar", "--ref", "pp:1")
    ctl("image", "import", "x", made / "docker.tar", "--ref", "app:1")


def test_an_index_of_platforms_gives_the_hosts(ctl, empty, scratch):
    layout = Layout(scratch / "layout")

    def image(name, architecture=ARCHITECTURE):
        return layout.image(tar(entry("which", name.encode())), architecture=architecture)

    newer, foreign = image("newer"), image("foreign", "s390x")
    newer["platform"]["variant"] = "v9"
    manifests = [foreign, image("attestation", "unknown"), newer, image("ours")]
    layout.index(layout.blob("index.v1+json", {"schemaVersion": 2, "manifests": manifests}))
    for flags, expected in [([], b"ours"), (["--platform", "linux/s390x"], b"foreign")]:
        ctl("image", "import", "x", "layout", *flags)
        assert empty.connect().create("x").read("/which") == expected

    layout.index(foreign)
    assert "only for: 'linux/s390x'" in ctl.refusal("image", "import", "x", "layout")
    layout.index({key: value for key, value in foreign.items() if key != "platform"})
    assert "is for linux/s390x" in ctl.refusal("image", "import", "x", "layout")


def test_a_damaged_image_is_named_and_the_old_one_stays(ctl, empty, scratch):
    layout = Layout(scratch / "layout")
    manifest = layout.image(tar(entry("a", b"1")), tar(entry("b", b"2")))
    layout.index(manifest)
    good = ctl("image", "import", "x", "layout")
    layer, other = layout.layers[1], gzip.compress(tar(entry("b", b"3")))

    for descriptor, content, expected in [
        (layer, other, "layer 2: its digest is"),
        (layer, other[:-20], "layer 2: its digest is"),
        (layer, None, "lacks its file blobs/"),
        (layout.config, b"{}", "the image is damaged"),
        (manifest, b"{}", "the image is damaged"),
    ]:
        path = layout.path(descriptor)
        kept = path.read_bytes()
        path.unlink() if content is None else path.write_bytes(content)
        assert expected in ctl.refusal("image", "import", "x", "layout")
        path.write_bytes(kept)

    config = json.loads(layout.path(layout.config).read_text())
    for fields, expected in [
        ({"layers": [layout.layers[0], layout.blob("layer.v1.tar+gzip", other)]}, "layer 2: its diff_id is"),
        ({"layers": layout.layers[:1]}, "lists 1 layers, and its configuration 2"),
        ({"layers": [layer | {"digest": "sha256:../../oci-layout"}]}, "in place of a SHA-256 digest"),
        ({"layers": [layer | {"mediaType": "x.tar+gzip+encrypted"}]}, "cannot use a layer of type"),
        ({"config": layout.blob("config.v1+json", config | {"config": {"Env": ["BARE"]}})}, "Env has 'BARE'"),
    ]:
        layout.index(layout.blob("manifest.v1+json", {"config": layout.config, "layers": layout.layers} | fields))
        assert expected in ctl.refusal("image", "import", "x", "layout")
    (layout.folder / "index.json").write_text('{"manifests": [')
    assert "index.json" in ctl.refusal("image", "import", "x", "layout")

    assert [image["digest"] for image in ctl("image", "list")["images"]] == [good["digest"]]
    assert stored_layers(empty) == set(good["layers"])


def test_a_cut_archive_and_a_folder_that_is_no_layout_are_refused(made, ctl, scratch):
    data = (made / "docker.tar").read_bytes()
    (scratch / "cut.tar").write_bytes(data[: len(data) // 2])
    assert "runcated" in ctl.refusal("image", "import", "x", "cut.tar")
    assert b"runcated" in ctl.refusal("image", "import", "x", "-", input=data[: len(data) // 2])
    assert "no OCI layout" in ctl.refusal("image", "import", "x", scratch)


def test_links_in_a_layout_stay_inside_it(made, ctl, scratch):
    shutil.copytree(made / "zstd", scratch / "layout")
    (scratch / "layout/index.json").unlink()
    (scratch / "layout/index.json").symlink_to(made / "zstd/index.json")
    assert "no OCI layout" in ctl.refusal("image", "import", "x", "layout")


def test_docker_saves_a_repeated_layer_as_a_link(made, ctl, scratch):
    with tarfile.open(made / "docker.tar") as archive:
        members = [(each, archive.extractfile(each).read() if each.isreg() else b"") for each in archive]
    links = {os.path.basename(each.linkname): each.name for each, _ in members if each.issym()}
    listed = json.loads(next(data for each, data in members if each.name == "manifest.json"))
    listed[0]["Layers"] = [links[name] for name in listed[0]["Layers"]]
    (scratch / "linked.tar").write_bytes(tar(*members, entry("manifest.json", json.dumps(listed).encode())))
    digests = {ctl("image", "import", "x", path)["digest"] for path in ["linked.tar", made / "docker.tar"]}
    assert len(digests) == 1


def test_a_root_file_system_is_not_taken_for_an_image_nor_the_reverse(made, ctl, empty, scratch):
    (scratch / "root.tar").write_bytes(tar(entry("blobs/file", b"data")))
    ctl("image", "import", "x", "root.tar")
    assert empty.connect().create("x").read("/blobs/file") == b"data"
    piped = ctl("image", "import", "x", "-", input=gzip.compress(busybox_tar(), 1))
    assert piped["size_bytes"] == os.path.getsize(shutil.which("busybox"))
    with refused("invalid_params", "OCI or Docker archive"):
        empty.connect().import_image("x", made / "oci.tar")
