"""What a node made of some rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelmesh.learners.base import Estimate
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Rejection


class Outcome(NamedTuple):
    estimate: Estimate  # for each row that was not rejected, made before its label was seen
    learned: int = 0
    rejections: tuple[Rejection, ...] = ()
    served_earlier: tuple[int, ...] = ()  # places in `estimate`, of samples that had been waiting

    def accepted(self, batch: Batch) -> Batch:
        """The rows that `estimate` is for, out of those given."""
        rejected = [each.row for each in self.rejections]
        return batch[np.delete(np.arange(len(batch)), rejected)] if rejected else batch

    @staticmethod
    def join(outcomes: Sequence["Outcome"]) -> "Outcome":
        if len(outcomes) == 1:
            return outcomes[0]
        rejections, earlier, accepted = list[Rejection](), list[int](), 0
        for each in outcomes:
            start = accepted + len(rejections)
            rejections += [one._replace(row=start + one.row) for one in each.rejections]
            earlier += [accepted + place for place in each.served_earlier]
            accepted += len(each.estimate.values)
        estimate = Estimate.join([each.estimate for each in outcomes])
        learned = sum(each.learned for each in outcomes)
        return Outcome(estimate, learned, tuple(rejections), tuple(earlier))
