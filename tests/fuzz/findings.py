"""Inputs that once broke a target, named for what must hold."""

from seeds import events, reply

FINDINGS = {
    "a citation for a block that never started leaks nothing": (
        "model",
        reply(events({"type": "content_block_delta", "index": 7, "delta": {"citation": {}}}), anthropic=True),
    ),
}
