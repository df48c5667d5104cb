"""The fusion centre: holds its nodes' contributions, and publishes one stream of their total."""

import math
from random import Random
from typing import Any

from kernelmesh.learners.base import Pooling
from kernelmesh.member.member import Member
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.link.timing import Timing
from kernelmesh.v1.link_pb2 import ROLE_CENTRE


class Centre(Member):
    pooling: Pooling[Any]

    def __init__(self, model: Model, pooling: Pooling[Any], timing: Timing, rng: Random) -> None:
        super().__init__(model, pooling, CENTRE, ROLE_CENTRE, timing, rng)
        self._summarised_revision = 0

    def _act(self, now: float) -> None:
        changes = self.ledger.revision - self._summarised_revision
        if not changes or self.replica.origin.silenced:
            self._due_at = math.inf
            return
        self._due_at = min(self._due_at, now + self.timing.gather_s)
        # After one update per node, a round is complete and waiting would only add delay.
        if self._due_at <= now or changes == len(self.links.by_name):
            self._summarise()

    def _summarise(self) -> None:
        origins = [origin for origin in self.ledger.contributors() if origin != CENTRE]
        published = self.replica.origin.contribution
        increment = self.pooling.summarise(self.ledger.contributions(origins), published)
        if increment is not None:
            self.replica.publish(increment)
        for link in self.links:
            if link.must_answer:
                self.links.wake(link)
        self._summarised_revision = self.ledger.revision
        self._due_at = math.inf
