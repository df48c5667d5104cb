"""The samples that were waiting for their labels at the last snapshot."""

import math
from collections.abc import Mapping

import numpy as np

from kernelmesh.member.journal import Entry
from kernelmesh.member.pending import Key, Waiting
from kernelmesh.service.storage.database import Database, pack


class WaitingTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def check(self) -> int:
        """Raise if any is damaged. Returns how many wait under an id."""
        count = 0
        for key, value in self._database.rows("SELECT key, value FROM waiting"):
            self._database.check(value, "a waiting sample")
            count += isinstance(key, str)
        return count

    def find(self, entry: Entry) -> dict[Key, Waiting]:
        """Those that an entry's rows may refer to."""
        database, found = self._database, []
        select = "SELECT key, value FROM waiting WHERE key"
        if ids := list({*entry.batch.ids} - {""}):
            found += database.run(f"{select} IN ({','.join('?' * len(ids))})", *ids)
        if entry.windows is not None:
            for window in entry.windows[~np.isnan(entry.batch.labels)].tolist():
                found += database.run(f"{select} BETWEEN ? AND ? ORDER BY 1 DESC LIMIT 1", *window)
        return {key: database.unpack(value, Waiting, "a waiting sample") for key, value in found}

    def update(self, changes: Mapping[Key, Waiting | None], uptime: float) -> None:
        run = self._database.run
        for key, sample in changes.items():
            if sample is None:
                run("DELETE FROM waiting WHERE key = ?", key)
            else:
                run("REPLACE INTO waiting VALUES (?, ?, ?)", key, uptime, pack(sample))

    def trim(self, most_rows: int, since_uptime: float) -> int:
        """Delete the oldest that are past either bound. Returns how many of them had an id."""
        run = self._database.run
        excess = max(0, run("SELECT count(*) FROM waiting")[0][0] - most_rows)
        first = "SELECT rowid FROM waiting WHERE uptime >= ? ORDER BY rowid LIMIT 1 OFFSET ?"
        bounds = run(first, since_uptime, 0), run(first, -math.inf, excess)
        kept = max(found[0][0] if found else math.inf for found in bounds)
        with_ids = "SELECT count(*) FROM waiting WHERE rowid < ? AND typeof(key) = 'text'"
        [(expired,)] = run(with_ids, kept)
        run("DELETE FROM waiting WHERE rowid < ?", kept)
        return expired
