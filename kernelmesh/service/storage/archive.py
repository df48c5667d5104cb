"""The journal, which is also the archive: every message of samples, up to a size and an age."""

import time
from collections.abc import Iterator

import msgspec

from kernelmesh.member.journal import Entry
from kernelmesh.schema.schema import Schema
from kernelmesh.service.storage.database import DamagedError, Database, pack

# Of a row's other columns, and of the room that it leaves unused in a page.
_OVERHEAD_BYTES = 64


class Archive:
    """Entries are numbered from 1 without a gap. Each names the schema that names its columns."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_schema(self, schema: Schema) -> None:
        json = msgspec.json.encode(schema).decode()
        self._database.run("INSERT INTO schemas (json) VALUES (?)", json)

    def end(self) -> tuple[int, float, int]:
        """The last entry's number and uptime, and the bytes of all entries up to it."""
        query = "SELECT id, uptime, total_bytes FROM archive ORDER BY id DESC LIMIT 1"
        return next(iter(self._database.run(query)), (0, 0.0, 0))

    def add(self, number: int, entry: Entry, uptime: float) -> int:
        """Returns its size."""
        value = pack(entry)
        total_bytes = self.end()[2] + len(value) + _OVERHEAD_BYTES
        self._database.run(
            "INSERT INTO archive VALUES (?, ?, ?, ?, (SELECT max(id) FROM schemas), ?)",
            *(number, time.time(), uptime, total_bytes, value),
        )
        return len(value)

    def read(self, first: int, last: int) -> Iterator[tuple[Entry, int]]:
        """Yield entries with their sizes, holding one at a time."""
        database = self._database
        for number in range(first, last + 1):
            what = f"message {number:,} of its archive"
            if not (found := database.run("SELECT value FROM archive WHERE id = ?", number)):
                raise DamagedError(database.path, f"{what} is gone")
            yield database.unpack(found[0][0], Entry, what), len(found[0][0])

    def first(self) -> int | None:
        return self._database.run("SELECT min(id) FROM archive")[0][0]

    def trim(self, up_to: int, most_bytes: float, since_uptime: float) -> None:
        """Delete the oldest entries that are past either bound, but none after `up_to`."""
        kept = self._database.run(
            "SELECT id FROM archive WHERE id > ? OR (total_bytes > ? AND uptime > ?) LIMIT 1",
            *(up_to, self.end()[2] - most_bytes, since_uptime),
        )
        self._database.run("DELETE FROM archive WHERE id < ?", kept[0][0] if kept else up_to + 1)
