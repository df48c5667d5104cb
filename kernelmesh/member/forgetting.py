"""Which of a node's samples fall between two times."""

import numpy as np
from msgspec.structs import replace

from kernelmesh.arrays import Floats
from kernelmesh.member.journal import Entry
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Kind, Schema


class Forgetting:
    """Give it entries in order, so that a late label goes with its sample."""

    def __init__(self, since: float, until: float) -> None:
        self.since, self.until = since, until
        self.rows = 0
        self.ids: set[str] = set()
        self.earliest, self.latest = np.inf, -np.inf  # of all the rows that it was given

    def without(self, entry: Entry, schema: Schema, arrived: float) -> Entry:
        """The entry itself, if none of its rows is to go."""
        batch = entry.batch
        times = _times(batch, schema, arrived)
        self.earliest = times.min(initial=self.earliest)
        self.latest = times.max(initial=self.latest)
        goes = (self.since <= times) & (times < self.until)
        is_label = np.count_nonzero(~np.isnan(batch.inputs), axis=1) == 0
        for row, sample_id in enumerate(batch.ids):
            goes[row] |= is_label[row] and sample_id in self.ids
            if goes[row] and sample_id and not is_label[row]:
                self.ids.add(sample_id)
            elif not is_label[row]:
                self.ids.discard(sample_id)  # the id now belongs to a sample that stays
        if not goes.any():
            return entry
        self.rows += int(goes.sum())
        kept = np.flatnonzero(~goes)
        windows = None if entry.windows is None else entry.windows[kept]
        return replace(entry, batch=batch[kept], windows=windows)


def _times(batch: Batch, schema: Schema, arrived: float) -> Floats:
    """Each row's own time, or else that of its arrival."""
    clocks = [at for at, each in enumerate(schema.inputs) if each.kind == Kind.TIME]
    times = batch.times
    if times is None:
        times = batch.inputs[:, clocks[0]] if clocks else np.full(len(batch), np.nan)
    return np.where(np.isnan(times), arrived, times)
