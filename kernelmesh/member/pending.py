"""Samples that were predicted, and whose labels may still come."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Doubt, Estimate, no_doubts
from kernelmesh.limits import MAX_WAITING_BYTES
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.conversion import convert_inputs
from kernelmesh.schema.schema import Schema

# A sample waits under its id until its label comes. It may also wait under its site and time, and
# there it stays for any number of labels.
Key = str | tuple[str, float]
# Each row's first and last time, or NaN. A sample waits under the last, and a label is for the
# latest sample between the two.
Windows = Floats  # (rows, 2)


class Waiting(Struct, array_like=True, gc=False):
    """A sample's inputs, and the prediction that was served for it. Bytes hold float64."""

    inputs: bytes
    value: float
    shared_value: float
    interval: bytes
    probabilities: bytes
    doubts: tuple[Doubt, ...]
    site: str = ""

    @classmethod
    def of(cls, inputs: Floats, served: Estimate, row: int, site: str = "") -> "Waiting":
        interval, probabilities = (
            b"" if part is None else part[row].astype(float).tobytes()
            for part in (served.interval, served.probabilities)
        )
        values = served.values.item(row), served.shared_values.item(row)
        doubts = () if served.doubts is None else served.doubts[row]
        return cls(inputs[row].tobytes(), *values, interval, probabilities, doubts, site)

    def converted(self, source: Schema, target: Schema) -> "Waiting":
        inputs, served = self.unpack()
        inputs = convert_inputs(inputs, source, target)
        return Waiting.of(inputs, served.converted(source, target), 0, self.site)

    def unpack(self) -> tuple[Floats, Estimate]:
        """As a batch of one row."""
        interval, probabilities = (
            np.frombuffer(part)[None] if part else None
            for part in (self.interval, self.probabilities)
        )
        doubts = None
        if self.doubts:
            doubts = no_doubts(1)
            doubts[0] = self.doubts
        values = np.array([self.value], float), np.array([self.shared_value], float)
        return np.frombuffer(self.inputs)[None], Estimate(*values, interval, probabilities, doubts)


def waiting_bytes(schema: Schema) -> int:
    """About what one waiting sample takes, in memory or on disk."""
    return 8 * (len(schema.inputs) + len(schema.classes)) + 256


class Pending:
    """Alone, it holds every sample, and past its limit the oldest gives way.

    A service instead moves `changes` to disk at each snapshot, long before the limit, and lets it
    `recall` the samples that a batch names.
    """

    def __init__(self, schema: Schema, most_bytes: int | None = None) -> None:
        self.changes: OrderedDict[Key, Waiting | None] = OrderedDict()  # None: the label came
        self.count = 0  # of those that wait under an id, on disk too
        self.expired = 0  # and of those that gave way before their labels came
        self._limit = (most_bytes or MAX_WAITING_BYTES) // waiting_bytes(schema)
        self._recalled: dict[Key, Waiting] = {}
        self._times: list[tuple[str, float]] = []  # the keys in memory that are not ids, in order

    def __len__(self) -> int:
        return self.count

    @property
    def in_memory(self) -> int:
        return len(self.changes) + len(self._recalled)

    def get(self, key: Key) -> Waiting | None:
        return self.changes[key] if key in self.changes else self._recalled.get(key)

    def latest(self, site: str, since: float, until: float) -> Waiting | None:
        end = bisect_right(self._times, (site, until))
        is_found = end and self._times[end - 1] >= (site, since)
        return self.get(self._times[end - 1]) if is_found else None

    def sites_of(self, batch: Batch) -> tuple[str, ...]:
        """Each row's site. A label that comes by id need not name that of its sample."""
        sites, by_id = [*batch.row_sites()], dict[str, str]()
        for row, sample_id in enumerate(batch.ids):
            if sample_id:
                sample = self.get(sample_id)
                sites[row] = sites[row] or by_id.get(sample_id, sample.site if sample else "")
                by_id[sample_id] = sites[row]
        return tuple(sites)

    def rows_to_join(self, batch: Batch, windows: Windows | None) -> list[int]:
        """The rows that may refer to an earlier sample, be it in this batch."""
        is_bare = ~np.isnan(batch.labels) & np.isnan(batch.inputs).all(axis=1)
        is_timed = np.zeros(len(batch), bool) if windows is None else ~np.isnan(windows[:, 1])
        rows, earlier = np.flatnonzero(is_bare & is_timed).tolist(), set()
        for row, sample_id in enumerate(batch.ids):
            if sample_id and (is_bare[row] or sample_id in earlier or self.get(sample_id)):
                rows.append(row)
            earlier.add(sample_id)
        return rows

    def add(self, batch: Batch, windows: Windows | None, served: Estimate) -> None:
        """Keep new samples: by id if they have no label, and by time if they have a window."""
        sites = batch.row_sites()
        for row, (sample_id, label) in enumerate(zip(batch.ids, batch.labels, strict=False)):
            if sample_id and math.isnan(label):
                self.put(sample_id, Waiting.of(batch.inputs, served, row, sites[row]))
        for row, until in enumerate(() if windows is None else windows[:, 1].tolist()):
            if not math.isnan(until):
                self.put((sites[row], until), Waiting.of(batch.inputs, served, row))

    def put(self, key: Key, sample: Waiting) -> None:
        self._index(key)
        self.count += isinstance(key, str)
        self.changes[key] = sample
        if len(self.changes) > self._limit:
            oldest, _ = self.changes.popitem(last=False)
            if isinstance(oldest, str):
                self.note_expired(1)
            elif oldest not in self._recalled:
                del self._times[bisect_left(self._times, oldest)]

    def remove(self, sample_id: str) -> None:
        self.count -= 1
        if sample_id in self._recalled:
            self.changes[sample_id] = None
        else:
            del self.changes[sample_id]

    def recall(self, samples: Mapping[Key, Waiting]) -> None:
        for key, sample in samples.items():
            self._index(key)
            self._recalled[key] = sample

    def convert(self, source: Schema, target: Schema) -> None:
        """The fleet's schema has changed."""
        for samples in (self.changes, self._recalled) if source != target else ():
            samples |= {
                key: each.converted(source, target) for key, each in samples.items() if each
            }

    def note_saved(self) -> None:
        self.changes, self._recalled, self._times = OrderedDict(), {}, []

    def note_expired(self, count: int) -> None:
        self.count -= count
        self.expired += count

    def _index(self, key: Key) -> None:
        if not isinstance(key, str) and not self.get(key):
            insort(self._times, key)
