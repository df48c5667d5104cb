"""A fusion centre's work on one stream: it publishes the total of its nodes' contributions."""

import math
from typing import Any

from kernelmesh.learners.base import Pooling
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.replica import Replica
from kernelmesh.replication.subscriber import Subscriber


class Aggregator(Subscriber):
    def __init__(self, pooling: Pooling[Any], replica: Replica, stream: int) -> None:
        self.pooling = pooling
        self.stream = stream
        self._replica = replica
        self._summarised_revision = 0

    def act(self, now: float) -> None:
        replica = self._replica
        changes = replica.ledger.revisions[self.stream] - self._summarised_revision
        if not changes or replica.origin.silenced:
            self.due_at = math.inf
            return
        self.due_at = min(self.due_at, now + replica.timing.gather_s)
        # After one update per node, a round is complete and waiting would only add delay.
        if self.due_at <= now or changes == len(replica.neighbours):
            self._summarise(now)

    def _summarise(self, now: float) -> None:
        replica, ledger = self._replica, self._replica.ledger
        nodes = [origin for origin in ledger.contributors(self.stream) if origin != CENTRE]
        contributions = ledger.contributions(nodes, self.stream)
        increment = self.pooling.summarise(contributions, replica.published(self.stream))
        if increment is not None:
            replica.publish(self.stream, increment, now)
        replica.send_answers(now)
        self._summarised_revision = ledger.revisions[self.stream]
        self.due_at = math.inf
