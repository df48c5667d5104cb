"""When a node looks for better features for its fleet."""

import math
from random import Random

from kernelmesh.learners.base import Search
from kernelmesh.member.node import Node

_FEWEST_ROWS = 64
# As its samples double, a node has this many chances, and the whole fleet takes about this many.
_CHANCES, _SEARCHES = 4, 2


class Adviser:
    """A node's odds are its share of the samples, so an odd site seldom speaks for the fleet."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._chances = self._count_chances()

    def due_search(self) -> Search | None:
        node, participant = self._node, self._node.participant
        chances = range(self._chances, self._count_chances())
        self._chances = chances.stop
        if not (chances and participant.recent and node.model.schema.has_one_prediction):
            return None
        if node.needs_refit or participant.incumbent or node.replica.origin.silenced:
            return None
        participant.follow()
        progress = node.learner.progress()
        share = progress.own_samples / max(progress.samples, progress.own_samples)
        if all(
            Random(f"{node.name} {n}").random() >= share * _SEARCHES / _CHANCES for n in chances
        ):
            return None
        rows = participant.recent.batch()
        return node.learner.search(rows) if len(rows) >= _FEWEST_ROWS else None

    def _count_chances(self) -> int:
        samples = self._node.learner.progress().own_samples
        return max(0, 1 + math.floor(_CHANCES * math.log2(max(samples, 1) / _FEWEST_ROWS)))
