"""Inputs that once broke a target, named for what must hold."""

from seeds import events, image, reply, saved

FINDINGS = {
    "a citation for a block that never started leaks nothing": (
        "model",
        reply(events({"type": "content_block_delta", "index": 7, "delta": {"citation": {}}}), anthropic=True),
    ),
    "a layer among the blobs claims no digest unless its name is one": (
        "image",
        image(("blobs/sha256/@0.tar", "layer"), saved("a", layer="blobs/sha256/@0.tar")),
    ),
}
