"""When a node looks for better features for its fleet, and whether it may propose what it finds."""

import math
from functools import lru_cache
from random import Random

import numpy as np

from kernelmesh.learners.base import Search
from kernelmesh.member.generation import REVISABLE_METHODS
from kernelmesh.member.node import Node
from kernelmesh.model.file import Model
from kernelmesh.model.recipe import Recipe
from kernelmesh.v1.link_pb2 import ROLE_SPOKE

_FEWEST_ROWS = 64
# As its samples double, a node has this many chances, and the whole fleet takes about this many.
_CHANCES, _SEARCHES = 4, 2


class Adviser:
    """A node's odds are its share of the samples, so an odd site seldom speaks for the fleet."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._chances = self._count_chances()
        self._searched = node.running  # the generation of the last search

    def due_search(self, now: float) -> Search | None:
        node, participant = self._node, self._node.participant
        chances = range(self._chances, self._count_chances())
        if chances and self._is_cut_off(now):
            return None  # and it keeps them for its return
        self._chances = chances.stop
        if not (chances and participant.recent and self._may_search()):
            return None
        participant.follow()
        progress = node.learner.progress()
        share = progress.own_samples / max(progress.samples, progress.own_samples, 1)
        odds = share * _SEARCHES / _CHANCES
        if not any(Random(f"{node.name} {each}").random() < odds for each in chances):
            return None
        rows, self._searched = participant.recent.batch(), node.running
        return node.learner.search(rows) if len(rows) >= _FEWEST_ROWS else None

    def propose(self, recipe: Recipe, now: float) -> bool:
        """What the last search found, unless the fleet was revised or rows forgotten since."""
        node = self._node
        if node.needs_refit or node.running != self._searched or node.replica.origin.silenced:
            return False
        node.generations.refit(recipe, now)
        return True

    def _may_search(self) -> bool:
        node = self._node
        # A successor that lacks an input's scale is not worth waiting for.
        is_handing_over = node.participant.incumbent and not self._count_unscaled_values()
        return (
            node.model.method in REVISABLE_METHODS
            and node.model.schema.has_one_prediction
            and not (node.needs_refit or is_handing_over or node.replica.origin.silenced)
        )

    def _is_cut_off(self, now: float) -> bool:
        """Its generation could then displace a revision of which it has not heard."""
        node, ledger = self._node, self._node.ledger
        others = ledger.names.keys() - ledger.retired - {node.name}
        has_fleet = bool(others) or node.replica.role == ROLE_SPOKE
        return has_fleet and not node.replica.last_heard(now)

    def _count_chances(self) -> int:
        # An input with no scale cannot wait for an old node's samples to double.
        samples = self._node.learner.progress().own_samples
        return _chances_in(samples) + _chances_in(self._count_unscaled_values())

    def _count_unscaled_values(self) -> int:
        """The most that any input with no scale has among the recent rows."""
        recent = self._node.participant.recent
        if not (recent and (unscaled := _unscaled(self._node.model))):
            return 0
        return int(np.count_nonzero(~np.isnan(recent.batch().inputs[:, unscaled]), axis=0).max())


def _chances_in(rows: int) -> int:
    return max(0, 1 + math.floor(_CHANCES * math.log2(max(rows, 1) / _FEWEST_ROWS)))


@lru_cache(1)
def _unscaled(model: Model) -> list[int]:
    return Recipe.of_model(model).unscaled if model.schema.has_one_prediction else []
