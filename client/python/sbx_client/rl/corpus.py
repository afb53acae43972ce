"""A data set's contexts and questions, in a nameless database on disk, so that memory does not grow with them."""

import hashlib
import json
import random
import sqlite3
import unicodedata
from collections.abc import Iterator
from dataclasses import asdict

from .contexts import Document, Question, normal, sections

SHARED_SECTION_CHARACTERS = 200  # a shorter section, such as a licence line, may be in both sets

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA temp_store = FILE;
CREATE TABLE contexts (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, single INTEGER, documents TEXT);
CREATE TABLE passages (context INTEGER, digest BLOB, PRIMARY KEY (context, digest)) WITHOUT ROWID;
CREATE TABLE questions (id INTEGER PRIMARY KEY, context INTEGER, digest BLOB UNIQUE, question TEXT);
CREATE INDEX questions_of_context ON questions (context, id);
CREATE TABLE splits (context INTEGER PRIMARY KEY, split TEXT);
CREATE TABLE held_out (digest BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE distractors (split TEXT, position INTEGER, context INTEGER, PRIMARY KEY (split, position)) WITHOUT ROWID;
"""

Files = list[list[str]]  # the sections of each document


class Corpus:
    def __init__(self, seed: int, section_size: int) -> None:
        self._seed = seed
        self._section_size = section_size
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._last: tuple[list[Document], int] = ([], 0)
        self._distractors = {"train": 0, "test": 0}

    def close(self) -> None:
        self._db.close()

    def add(self, documents: list[Document], question: Question) -> bool:
        """Returns False if this context has that question already."""
        if documents != self._last[0]:
            self._last = documents, self._add_context(documents)
        context = self._last[1]
        digest = self._digest(json.dumps([context, question.text.casefold().split(), sorted(question.choices)]))
        values = (context, digest, json.dumps(asdict(question)))
        return self._db.execute("INSERT OR IGNORE INTO questions VALUES (NULL, ?, ?, ?)", values).rowcount > 0

    def divide(self, test_fraction: float) -> None:
        """Holds contexts out in a seeded order. One that shares only some passages with those is in neither set."""
        (count,) = self._db.execute("SELECT count(*) FROM contexts").fetchone()
        held = round(count * test_fraction)
        if 0 < test_fraction < 1 and count > 1:
            held = min(max(held, 1), count - 1)
        self._db.execute("INSERT INTO splits SELECT id, 'test' FROM contexts ORDER BY digest LIMIT ?", (held,))
        self._db.executescript("""
            INSERT OR IGNORE INTO held_out SELECT digest FROM passages JOIN splits USING (context);
            INSERT OR IGNORE INTO splits SELECT id, 'test' FROM contexts
                WHERE NOT EXISTS (SELECT 1 FROM passages WHERE context = contexts.id AND digest NOT IN held_out);
            INSERT OR IGNORE INTO splits SELECT id, 'train' FROM contexts
                WHERE NOT EXISTS (SELECT 1 FROM passages JOIN held_out USING (digest) WHERE context = contexts.id);
        """)
        for split in self._distractors:
            singles = self._db.execute(
                "SELECT id FROM contexts JOIN splits ON context = id WHERE single AND split = ? ORDER BY id", (split,)
            )
            rows = ((split, position, context) for position, (context,) in enumerate(singles))
            self._distractors[split] = self._db.executemany("INSERT INTO distractors VALUES (?, ?, ?)", rows).rowcount

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM questions").fetchone()[0])

    def questions(self, split: str) -> Iterator[tuple[int, int, Question]]:
        """Each with its number and its context, in the order of the source."""
        query = "SELECT id, context, question FROM questions CROSS JOIN splits USING (context) WHERE split = ?"
        for number, context, question in self._db.execute(query + " ORDER BY id", (split,)):
            yield number, context, Question(**json.loads(question))

    def earlier(self, context: int, number: int, limit: int) -> Iterator[Question]:
        """The nearest first."""
        query = "SELECT question FROM questions WHERE context = ? AND id < ? ORDER BY id DESC LIMIT ?"
        return (Question(**json.loads(text)) for (text,) in self._db.execute(query, (context, number, limit)))

    def files(self, context: int) -> Files:
        (documents,) = self._db.execute("SELECT documents FROM contexts WHERE id = ?", (context,)).fetchone()
        return list(json.loads(documents))

    def others(self, split: str, context: int, limit: int, chance: random.Random) -> Iterator[str]:
        """Up to `limit` other contexts of the same set that are one file each."""
        size = self._distractors[split]
        query = "SELECT context FROM distractors WHERE split = ? AND position = ?"
        for position in chance.sample(range(size), min(limit, size)):
            (other,) = self._db.execute(query, (split, position)).fetchone()
            if other != context:
                yield self.files(other)[0][0]

    def _digest(self, text: str) -> bytes:
        return hashlib.blake2b(f"{self._seed} {text}".encode(), digest_size=16).digest()

    def _add_context(self, documents: list[Document]) -> int:
        # Texts that differ in punctuation alone may have different answers, so they are two contexts, but one passage.
        texts = [[unicodedata.normalize("NFKC", text) for text in (each.title, each.text)] for each in documents]
        digest = self._digest(json.dumps(sorted(texts)))
        if known := self._db.execute("SELECT id FROM contexts WHERE digest = ?", (digest,)).fetchone():
            return int(known[0])
        files = [sections(document, self._section_size) for document in documents]
        values = (digest, sum(map(len, files)) == 1, json.dumps(files))
        context = self._db.execute("INSERT INTO contexts VALUES (NULL, ?, ?, ?)", values).lastrowid or 0

        passages = [document.text for document in documents]
        for document, parts in zip(documents, files, strict=True):
            if len(parts) > 1:
                bodies = (part.removeprefix(document.title) for part in parts)
                passages += [text for text in bodies if len(text) >= SHARED_SECTION_CHARACTERS]
        rows = ((context, self._digest(normal(text))) for text in passages)
        self._db.executemany("INSERT OR IGNORE INTO passages VALUES (?, ?)", rows)
        return context
