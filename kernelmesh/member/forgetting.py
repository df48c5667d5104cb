"""Which of a node's rows to forget: those between two times, and the labels of such samples."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.member.journal import Entry
from kernelmesh.member.pending import Key, Windows
from kernelmesh.member.sites import are_readings
from kernelmesh.model.scaling import Mask
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Job, Kind, Schema
from kernelmesh.schema.times import DAY_SECONDS


class Span:
    """How many rows there were, and the first and last of their times."""

    def __init__(self) -> None:
        self.rows, self.first, self.last = 0, math.inf, -math.inf

    def add(self, times: Floats) -> None:
        self.rows += len(times)
        self.first, self.last = times.min(initial=self.first), times.max(initial=self.last)


class Forgetting:
    """Give it entries in order, so that a late label goes with its sample."""

    def __init__(self, since: float, until: float) -> None:
        self.since, self.until = since, until
        self.seen, self.picked = Span(), Span()
        # Of the picked samples: whether each id's label is yet to come, and each site's times.
        self._ids: dict[str, bool] = {}
        self._times = defaultdict[str, list[float]](list)

    def pick(self, entry: Entry, schema: Schema, arrived: float) -> Mask:
        """Whether each of the entry's rows is to go."""
        batch = entry.batch
        times = _times(batch, schema, arrived)
        goes = (self.since <= times) & (times < self.until)
        self.seen.add(times)
        if not (self.picked.rows or goes.any()):
            return goes
        if batch.ids and schema.job == Job.CALIBRATE:
            self._follow_ids(batch, schema, goes)
        if entry.windows is not None:
            self._follow_windows(batch, schema, entry.windows, goes)
        self.picked.add(times[goes])
        return goes

    def waiting_keys(self) -> Iterator[Key]:
        """Those under which a picked sample may be waiting for a label."""
        yield from self._ids
        for site, times in self._times.items():
            yield from ((site, time) for time in times)

    def _follow_ids(self, batch: Batch, schema: Schema, goes: Mask) -> None:
        is_reading, has_label = are_readings(batch, schema), ~np.isnan(batch.labels)
        for row, sample_id in enumerate(batch.ids):
            is_awaited = self._ids.get(sample_id)
            if is_awaited is not None and (not is_reading[row] or (is_awaited and has_label[row])):
                goes[row], self._ids[sample_id] = True, False
            elif sample_id and is_reading[row] and goes[row]:
                self._ids[sample_id] = not has_label[row]
            elif is_reading[row]:
                self._ids.pop(sample_id, None)  # the id now belongs to a sample that stays

    def _follow_windows(self, batch: Batch, schema: Schema, windows: Windows, goes: Mask) -> None:
        is_reading, sites = are_readings(batch, schema), batch.row_sites()
        for row, (first, last) in enumerate(windows.tolist()):
            times = self._times[sites[row]]
            if not is_reading[row]:
                at = bisect_left(times, first)
                goes[row] |= at < len(times) and times[at] <= last
            elif goes[row] and not math.isnan(last):
                insort(times, last)


def _times(batch: Batch, schema: Schema, arrived: float) -> Floats:
    """Each row's own time, or else that of its arrival."""
    times = batch.times
    if times is None:
        times = _dates(batch.inputs[:, [each.kind == Kind.TIME for each in schema.inputs]])
    return np.where(np.isnan(times), arrived, times)


def _dates(inputs: Floats) -> Floats:
    """Of time inputs, the first that has a date. If it has no more, another may have the clock."""
    dates, clocks = np.full(len(inputs), np.nan), np.zeros(len(inputs))
    for column in inputs.T[::-1]:
        dates = np.where(column > DAY_SECONDS, column, dates)
        clocks = np.where(column <= DAY_SECONDS, column, clocks)
    return dates + clocks * (dates % DAY_SECONDS == 0)
