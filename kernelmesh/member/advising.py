"""When a node looks for better features for its fleet."""

import math
from random import Random

from kernelmesh.learners.base import Search
from kernelmesh.member.generation import REVISABLE_METHODS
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
        if not (chances and participant.recent and self._may_propose()):
            return None
        participant.follow()
        progress = node.learner.progress()
        share = progress.own_samples / max(progress.samples, progress.own_samples)
        odds = share * _SEARCHES / _CHANCES
        if not any(Random(f"{node.name} {each}").random() < odds for each in chances):
            return None
        rows = participant.recent.batch()
        return node.learner.search(rows) if len(rows) >= _FEWEST_ROWS else None

    def _may_propose(self) -> bool:
        node = self._node
        is_changing = node.needs_refit or node.participant.incumbent
        return (
            node.model.method in REVISABLE_METHODS
            and node.model.schema.has_one_prediction
            and not (is_changing or node.replica.origin.silenced)
        )

    def _count_chances(self) -> int:
        samples = self._node.learner.progress().own_samples
        return max(0, 1 + math.floor(_CHANCES * math.log2(max(samples, 1) / _FEWEST_ROWS)))
