"""Samples that were predicted, and whose labels may still come."""

import json
import math
from collections import OrderedDict
from itertools import pairwise

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.learners.base import Estimate
from kernelmesh.limits import MAX_PENDING_LABELS
from kernelmesh.schema.batch import Batch
from kernelmesh.stateful import Stateful, pack_json

_PARTS = ("values", "shared_values", "interval", "probabilities")


class Pending(Stateful):
    """Past its limit the oldest sample gives way, since most samples may never get a label."""

    def __init__(self) -> None:
        self._rows: OrderedDict[str, tuple[Floats, Estimate]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, sample_id: str) -> bool:
        return sample_id in self._rows

    def split(self, batch: Batch) -> list[Batch]:
        """Cut a batch, in order, so that each row that may be a late label stands alone."""
        has_label = ~np.isnan(batch.labels)
        is_blank = np.count_nonzero(~np.isnan(batch.inputs), axis=1) == 0
        cuts, unlabelled = {0, len(batch)}, set()
        for row, sample_id in enumerate(batch.ids):
            if not has_label[row]:
                unlabelled.add(sample_id)
            elif sample_id and (is_blank[row] or sample_id in self or sample_id in unlabelled):
                cuts |= {row, row + 1}
        return [batch[start:end] for start, end in pairwise(sorted(cuts))]

    def add(self, batch: Batch, estimate: Estimate) -> None:
        """Keep the rows that have an id and no label."""
        for row, sample_id in enumerate(batch.ids):
            if sample_id and math.isnan(batch.labels[row]):
                # Indexing by array copies, so one row does not keep its whole batch alive.
                place = np.array([row])
                self._rows[sample_id] = batch.inputs[place], estimate[place]
                self._rows.move_to_end(sample_id)
        while len(self._rows) > MAX_PENDING_LABELS:
            self._rows.popitem(last=False)

    def take(self, sample_id: str) -> tuple[Floats, Estimate]:
        return self._rows.pop(sample_id)

    def snapshot(self) -> Arrays:
        if not self._rows:
            return {}
        inputs, estimates = zip(*self._rows.values(), strict=True)
        parts = zip(_PARTS, Estimate.join(estimates).parts(), strict=False)
        arrays = {name: part for name, part in parts if part is not None}
        return arrays | {"ids": pack_json(list(self._rows)), "inputs": np.concatenate(inputs)}

    def restore(self, arrays: Arrays) -> None:
        if arrays:
            ids = tuple(json.loads(arrays["ids"].tobytes()))
            estimate = Estimate(**{name: arrays[name] for name in _PARTS if name in arrays})
            self.add(Batch(arrays["inputs"], np.full(len(ids), np.nan), ids), estimate)
