"""The samples that were waiting for their labels at the last snapshot."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from kernelmesh.member.journal import Entry
from kernelmesh.member.pending import Key, Waiting
from kernelmesh.schema.schema import Schema
from kernelmesh.service.storage.database import Database, pack

_BY_IDS = "SELECT sample_id, value FROM waiting WHERE sample_id IN ({})"
# This reads the two indexes, and not the far larger table.
_COUNT = """
    SELECT (SELECT count(*) FROM waiting WHERE sample_id NOT NULL)
         + (SELECT count(*) FROM waiting WHERE site NOT NULL)
"""
_BY_KEY = "waiting WHERE sample_id = ? OR (site = ? AND time = ?)"
_LATEST = """
    SELECT time, value FROM waiting WHERE site = ? AND time BETWEEN ? AND ?
    ORDER BY time DESC LIMIT 1
"""


class WaitingTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def check(self) -> int:
        """Raise if any is damaged. Returns how many wait under an id."""
        count = 0
        for sample_id, value in self._database.rows("SELECT sample_id, value FROM waiting"):
            self._database.check(value, "a waiting sample")
            count += sample_id is not None
        return count

    def find(self, entry: Entry) -> dict[Key, Waiting]:
        """Those that an entry's rows may refer to."""
        database, batch, found = self._database, entry.batch, dict[Key, bytes]()
        if ids := list({*batch.ids} - {""}):
            found.update(database.run(_BY_IDS.format(",".join("?" * len(ids))), *ids))
        if entry.windows is not None:
            for row in np.flatnonzero(~np.isnan(batch.labels)).tolist():
                site = batch.sites[row] if batch.sites else ""
                for time, value in database.run(_LATEST, site, *entry.windows[row].tolist()):
                    found[site, time] = value
        return {key: database.unpack(found[key], Waiting, "a waiting sample") for key in found}

    def update(self, changes: Mapping[Key, Waiting | None], uptime: float) -> None:
        run = self._database.run
        for key, sample in changes.items():
            if sample is None:
                run("DELETE FROM waiting WHERE sample_id = ?", key)
            else:
                values = *_columns(key), uptime, pack(sample)
                run("REPLACE INTO waiting VALUES (?, ?, ?, ?, ?)", *values)

    def convert(self, source: Schema, target: Schema) -> None:
        database, last = self._database, 0
        some = "SELECT rowid, value FROM waiting WHERE rowid > ? ORDER BY rowid LIMIT 1000"
        while rows := database.run(some, last):
            for last, value in rows:
                sample = database.unpack(value, Waiting, "a waiting sample")
                converted = pack(sample.converted(source, target))
                database.run("UPDATE waiting SET value = ? WHERE rowid = ?", converted, last)

    def erase(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._database.run(f"DELETE FROM {_BY_KEY}", *_columns(key))

    def erase_before(self, entries: Iterable[Entry]) -> None:
        """Delete the samples that are older than any that these entries, in order, brought."""
        run = self._database.run
        if not run("SELECT 1 FROM waiting LIMIT 1"):
            return
        rows = (
            rowid
            for entry in entries
            for key in _keys_brought(entry)
            for (rowid,) in run(f"SELECT rowid FROM {_BY_KEY}", *_columns(key))
        )
        run("DELETE FROM waiting WHERE rowid < ?", next(rows, math.inf))

    def trim(self, most_rows: int, since_uptime: float) -> int:
        """Delete the oldest that are past either bound. Returns how many of them had an id."""
        run = self._database.run
        excess = max(0, run(_COUNT)[0][0] - most_rows)
        first = "SELECT rowid FROM waiting WHERE uptime >= ? ORDER BY rowid LIMIT 1 OFFSET ?"
        bounds = run(first, since_uptime, 0), run(first, -math.inf, excess)
        kept = max(found[0][0] if found else math.inf for found in bounds)
        with_ids = "SELECT count(*) FROM waiting WHERE rowid < ? AND sample_id NOT NULL"
        [(expired,)] = run(with_ids, kept)
        run("DELETE FROM waiting WHERE rowid < ?", kept)
        return expired


def _columns(key: Key) -> tuple[object, ...]:
    return (key, None, None) if isinstance(key, str) else (None, *key)


def _keys_brought(entry: Entry) -> list[Key]:
    times = [] if entry.windows is None else entry.windows[:, 1].tolist()
    return [*entry.batch.ids, *zip(entry.batch.row_sites(), times, strict=False)]
