"""The fusion centre: a replica, and an aggregator for each stream."""

from collections.abc import Sequence
from random import Random
from typing import Any

from kernelmesh.learners.base import Pooling
from kernelmesh.learners.settings import Settings, settings_of
from kernelmesh.member.aggregator import Aggregator
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.replica import Replica
from kernelmesh.v1.link_pb2 import ROLE_CENTRE


class Centre:
    def __init__(
        self, model: Model, poolings: Sequence[Pooling[Any]], timing: Timing, rng: Random
    ) -> None:
        self.name = CENTRE
        self.model = model
        self.pooling = poolings[0]
        bytes_per_hour = settings_of(model, Settings).bytes_per_hour
        self.replica = Replica(CENTRE, ROLE_CENTRE, model.digest, timing, rng, bytes_per_hour)
        self.ledger = self.replica.ledger
        self.aggregators = [Aggregator(each, self.replica, at) for at, each in enumerate(poolings)]

    @property
    def problems(self) -> list[str]:
        return self.replica.problems
