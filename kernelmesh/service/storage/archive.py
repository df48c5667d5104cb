"""The journal, which is also the archive: every message of samples, up to a size and an age."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec

from kernelmesh.errors import InputError
from kernelmesh.member.journal import Entry
from kernelmesh.schema.schema import Schema
from kernelmesh.service.storage.database import DamagedError, Database, pack

# Of a row's other columns, and of the room that it leaves unused in a page.
_OVERHEAD_BYTES = 64
_SOME_ROWS = 2000


class Record(NamedTuple):
    entry: Entry
    schema: Schema  # that it was written in
    arrived: float
    size: int


class Archive:
    """Entries are numbered from 1 without a gap. Each names the schema that names its columns."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def schema_id(self, schema: Schema) -> int:
        """Call within a transaction, since a schema that is new is added."""
        run, json = self._database.run, msgspec.json.encode(schema).decode()
        if not (found := run("SELECT id FROM schemas WHERE json = ?", json)):
            found = run("INSERT INTO schemas (json) VALUES (?) RETURNING id", json)
        return int(found[0][0])

    def schema(self, id: int) -> Schema:
        [(json,)] = self._database.run("SELECT json FROM schemas WHERE id = ?", id) or [("",)]
        try:
            return _decode_schema(json)
        except (msgspec.DecodeError, InputError, TypeError):
            raise DamagedError(self._database.path, "a schema cannot be read") from None

    def schemas(self) -> list[Schema]:
        """Every one that the member has run."""
        return [self.schema(id) for (id,) in self._database.run("SELECT id FROM schemas")]

    def end(self) -> tuple[int, float, int]:
        """The last entry's number and uptime, and the bytes of all entries up to it."""
        query = "SELECT id, uptime, total_bytes FROM archive ORDER BY id DESC LIMIT 1"
        return next(iter(self._database.run(query)), (0, 0.0, 0))

    def add(self, number: int, entry: Entry, schema_id: int, uptime: float) -> int:
        """Returns its size."""
        value = pack(entry)
        total_bytes = self.end()[2] + len(value) + _OVERHEAD_BYTES
        self._database.run(
            "INSERT INTO archive VALUES (?, ?, ?, ?, ?, ?)",
            *(number, time.time(), uptime, total_bytes, schema_id, value),
        )
        return len(value)

    def read(self, first: int, last: int, schema: Schema) -> Iterator[tuple[Entry, int]]:
        """Yield entries in a schema's terms, with their sizes, holding one at a time."""
        for number in range(first, last + 1):
            entry, its_schema, _, size = self.record(number)
            yield entry.converted(its_schema, schema), size

    def read_some(self, after: int, last: int) -> tuple[list[tuple[Entry, Schema]], int]:
        """The next few that are still there and whole, and the number that they reach."""
        entries, rows = [], 0
        number = min(max(after, (self.first() or last + 1) - 1), last)
        while number < last and rows < _SOME_ROWS:
            number += 1
            with suppress(DamagedError):
                entry, schema, _, _ = self.record(number)
                entries.append((entry, schema))
                rows += 1 + len(entry.batch)
        return entries, number

    def rewrite(self, number: int, entry: Entry) -> None:
        self._database.run("UPDATE archive SET value = ? WHERE id = ?", pack(entry), number)

    def numbers(self, after: int = 0) -> range:
        """Of the entries that are still there."""
        return range(max(after + 1, self.first() or 0), self.end()[0] + 1)

    def first(self) -> int | None:
        return self._database.run("SELECT min(id) FROM archive")[0][0]

    def trim(self, up_to: int, most_bytes: float, since_uptime: float) -> None:
        """Delete the oldest entries that are past either bound, but none after `up_to`."""
        kept = self._database.run(
            "SELECT id FROM archive WHERE id > ? OR (total_bytes > ? AND uptime > ?) LIMIT 1",
            *(up_to, self.end()[2] - most_bytes, since_uptime),
        )
        self._database.run("DELETE FROM archive WHERE id < ?", kept[0][0] if kept else up_to + 1)

    def record(self, number: int) -> Record:
        database, what = self._database, f"message {number:,} of its archive"
        query = "SELECT value, schema, arrived FROM archive WHERE id = ?"
        if not (found := database.run(query, number)):
            raise DamagedError(database.path, f"{what} is gone")
        value, schema, arrived = found[0]
        return Record(database.unpack(value, Entry, what), self.schema(schema), arrived, len(value))


@lru_cache(4)
def _decode_schema(json: str) -> Schema:
    return msgspec.json.decode(json, type=Schema)
