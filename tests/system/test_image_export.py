"""Images travel between daemons as one tar, and are the same there."""

import hashlib
import io
import json

import pytest

import sbx_client
from support import refused, wait_until
from support.layers import busybox_tar

CHANGES = r"""
set -e
cd /testbed
rm /etc/issue && mv /usr/share/base-files /moved && rm -r /etc/apt && mkdir /etc/apt
echo one >linked && ln linked /a-link && ln -s nowhere dangling && mkfifo fifo && echo $'\xff' >$'\xff ü'
mkdir -p shared/$(printf 'long-name/%.0s' {1..40}) && chown 12:34 linked && chmod 4751 linked && truncate -s 3M sparse
python3 - <<'END'
import os, socket, struct
for name in "zam":
    os.setxattr("linked", f"user.{name}", b"\0" + name.encode())
os.setxattr("sparse", "security.capability", struct.pack("<5I", 0x2000001, 1 << 10, 0, 0, 0))
entries = [(1, 7, -1), (2, 5, 77), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
for kind in ["access", "default"]:
    os.setxattr("shared", f"system.posix_acl_{kind}", b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in entries))
socket.socket(socket.AF_UNIX).bind("/tmp/socket")
END
"""
SURVEY = r"""
find /testbed /moved /etc/apt /etc/issue* /a-link ! -type d -printf '%p %y %m %U:%G %n %s %l %Ts\n' | sort | cat -v
python3 -c 'import os
print([(name, os.getxattr(p, name)) for p in ["linked", "sparse", "shared"] for name in sorted(os.listxattr(p))])'
"""


def test_a_committed_image_is_the_same_on_another_daemon(start_daemon, sbxctl, scratch):
    home, abroad = start_daemon(), start_daemon(own_images=True)
    sandbox = home.connect().create("minimal")
    sandbox.run(CHANGES)
    committed = sandbox.call("commit", name="work")

    exported = json.loads(sbxctl("image", "export", "work", "work.tar", "--json", daemon=home).stdout)
    data = (scratch / "work.tar").read_bytes()
    assert exported == {
        "name": "work",
        "digest": committed["digest"],
        "content_digest": f"sha256:{hashlib.sha256(data).hexdigest()}",
        "size_bytes": len(data),
    }
    assert b"xattr.trusted.overlay" not in data
    client = abroad.connect()
    assert client.import_image("copy", scratch / "work.tar")["digest"] == exported["content_digest"]
    assert sbxctl("image", "digest", "copy", daemon=abroad).stdout == exported["content_digest"] + "\n"
    survey = sandbox.run(SURVEY)
    assert "posix_acl_default" in survey and "/etc/issue " not in survey
    assert client.create("copy").run(SURVEY) == survey


@pytest.fixture
def small(start_daemon, scratch):
    daemon = start_daemon(own_images=True)
    (scratch / "busybox.tar").write_bytes(busybox_tar())
    daemon.connect().import_image("small", scratch / "busybox.tar")
    return daemon


def test_every_way_of_exporting_gives_the_same_bytes(small, sbxctl, scratch):
    piped = sbxctl("image", "export", "small", daemon=small, text=False).stdout
    with sbx_client.Client(small.socket) as client:
        held = io.BytesIO()
        exported = client.export_image("small", held)
        assert client.export_image("small", scratch / "file.tar") == exported
        assert piped == held.getvalue() == (scratch / "file.tar").read_bytes()
        held.seek(0)
        assert client.import_image("again", held).digest == exported.content_digest
        assert client.image_content_digest("again") == exported.content_digest

    client = small.connect()
    call = client.start("image_export", name="small", stream="json")
    assert client.wait(call)["size_bytes"] == len(piped)
    assert client.output(call) == piped


def test_a_failed_export_leaves_the_file_as_it_was(small, sbxctl, scratch):
    (scratch / "out").mkdir()
    (scratch / "out/kept.tar").write_text("kept")
    assert "no image 'nope'" in sbxctl("image", "export", "nope", "out/kept.tar", daemon=small, check=False).stderr
    with sbx_client.Client(small.socket) as client, pytest.raises(sbx_client.NotFound):
        client.export_image("nope", scratch / "out/kept.tar")
    assert [(path.name, path.read_text()) for path in (scratch / "out").iterdir()] == [("kept.tar", "kept")]


def test_an_export_outlasts_the_images_removal_and_can_be_cancelled(small):
    client = small.connect()
    whole, stalled = (client.start("image_export", name="small", stream="descriptors") for _ in range(2))
    output, unread = (client.streams(call)["stdout"] for call in (whole, stalled))
    client.call("image_remove", name="small")
    data = output.makefile("rb").read()
    assert client.wait(whole)["content_digest"] == f"sha256:{hashlib.sha256(data).hexdigest()}"
    client.call("cancel", call=stalled)
    with unread, refused("cancelled"):
        client.wait(stalled)
    wait_until(lambda: not list((small.state / "layers").iterdir()), "the layer's removal")
