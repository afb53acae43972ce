"""How an image reaches a node that lacks it.

A copy is named after its contents, so it never replaces an image of the node's own, and it is looked for by digest, so
one that was cut short or damaged is never used.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .._connection import Json
from ..client import Client
from ..errors import Denied, IoError, NotFound, SbxError, Unavailable
from . import _cluster
from ._link import Link

_NAME_CHARACTERS = 40
_DIGEST_CHARACTERS = 12

_content_digests: dict[str, str] = {}  # by digest, since each takes a read of the whole image
_reading: dict[str, threading.Lock] = {}


@dataclass(frozen=True)
class Original:
    """The image that a name means."""

    name: str
    digest: str
    daemon: str | None
    on_this_machine: bool

    @contextlib.contextmanager
    def source(self) -> Iterator[tuple[Client, str]]:
        """A daemon that has the image, and its name there. A copy will do, since the first node may have gone."""
        with contextlib.ExitStack() as stack:
            path, name = self.daemon, self.name
            if not self.on_this_machine:
                digests = (self.digest, _content_digests.get(self.digest))
                found = [(node, image["name"]) for node, image in _on_nodes(self.daemon) if image["digest"] in digests]
                if not found:
                    raise NotFound(f"no node has the image {name!r} any more")
                node, name = found[0]
                link = stack.enter_context(Link(self.daemon, node=node))
                _cluster.wait_for(link.placed())
                path = link.path
            yield stack.enter_context(Client(path)), name

    def content_digest(self) -> str:
        with _reading.setdefault(self.digest, threading.Lock()):
            if self.digest not in _content_digests:
                with self.source() as (client, name):
                    exported = client.call("image_export", name=name)
                if exported["digest"] != self.digest:
                    raise IoError(f"the image {self.name!r} has been replaced since it was first used")
                _content_digests[self.digest] = exported["content_digest"]
        return _content_digests[self.digest]


def _on_nodes(daemon: str | None) -> list[tuple[str, Json]]:
    answers = _cluster.wait_for(_cluster.survey(daemon, "image_list")).items()
    return [(node, image) for node, answer in answers if not isinstance(answer, SbxError) for image in answer["images"]]


def _digests(client: Client) -> dict[str, str]:
    return {image.name: image.digest for image in client.images()}


def on_this_machine(name: str, daemon: str | None) -> Original | None:
    with contextlib.suppress(Unavailable, Denied), Client(daemon) as client:
        if digest := _digests(client).get(name):
            return Original(name, digest, daemon, on_this_machine=True)
    return None


def on_any_node(name: str, daemon: str | None) -> Original:
    digests = [image["digest"] for _, image in _on_nodes(daemon) if image["name"] == name]
    if not digests:
        raise NotFound(f"neither this machine nor any node has an image {name!r}; see 'sbxctl image list'")
    return Original(name, min(digests), daemon, on_this_machine=False)


def _name_of(client: Client, wanted: str, preferred: str) -> str | None:
    names = [name for name, digest in _digests(client).items() if digest == wanted]
    return preferred if preferred in names else min(names, default=None)


def _copy(original: Original, target: Client) -> str:
    wanted = original.content_digest()
    name = f"{original.name[:_NAME_CHARACTERS]}-{wanted.rpartition(':')[2][:_DIGEST_CHARACTERS]}"
    out_of, into = os.pipe()

    def export() -> None:
        with open(into, "wb") as sink, original.source() as (source, its_name):
            source.export_image(its_name, sink)

    with ThreadPoolExecutor(1) as pool, open(out_of, "rb") as tar:
        exporting = pool.submit(export)
        try:
            arrived = target.import_image(name, tar).digest
        except SbxError:
            tar.close()
            # The export's own failure is the cause, unless it only found that nobody reads.
            if (failure := exporting.exception()) and not isinstance(failure, BrokenPipeError | IoError):
                raise failure from None
            raise
    if arrived != wanted:
        target.remove_image(name)
        exporting.result()
        raise IoError(f"the image {original.name!r} arrived with the digest {arrived}, not {wanted}", retry=True)
    return name


def deliver(original: Original, link: Link) -> str:
    """Returns the name under which the link's node has the image."""
    with Client(link.path) as target:
        if name := _name_of(target, original.digest, original.name):
            return name
        turn = link.ask("take_turn", original.digest)
        try:
            return _name_of(target, original.content_digest(), original.name) or _copy(original, target)
        finally:
            link.ask("close", turn)


def provide(name: str, daemon: str | None, link: Link) -> str:
    """A name means this machine's image, or else the node's own, or else another node's."""
    original = on_this_machine(name, daemon)
    if not original:
        with Client(link.path) as target:
            if name in _digests(target):
                return name
    return deliver(original or on_any_node(name, daemon), link)
