"""The fusion centre: a replica, and an aggregator for each stream."""

from collections.abc import Callable
from random import Random

from kernelmesh.learners.base import Method
from kernelmesh.learners.settings import Settings, settings_of
from kernelmesh.member.aggregator import Aggregator
from kernelmesh.member.generation import Derived, Generation
from kernelmesh.member.generations import Generations
from kernelmesh.member.shared_model import SharedModel
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.replica import Replica
from kernelmesh.v1.link_pb2 import ROLE_CENTRE


class Centre:
    """It has nothing to refit, so it always runs the latest generation."""

    def __init__(
        self,
        model: Model,
        method: Method,
        timing: Timing,
        rng: Random,
        derive_from: Callable[[Generation], Derived] | None = None,
    ) -> None:
        method.pooling_for_centre()
        self.name, self.founding = CENTRE, model
        bytes_per_hour = settings_of(model, Settings).bytes_per_hour
        self.replica = Replica(CENTRE, ROLE_CENTRE, model.digest, timing, rng, bytes_per_hour)
        self.ledger = self.replica.ledger
        self.generations = Generations(model, method, self.replica, derive_from)
        self.generations.observers.append(self._start)
        self._start()

    @property
    def generation(self) -> int:
        return self.generations.latest.number

    @property
    def problems(self) -> list[str]:
        return self.replica.problems + self.generations.problems

    def shared_model(self) -> SharedModel:
        return SharedModel.of(self.ledger)

    def _start(self) -> None:
        self.model, poolings = self.generations.derive(self.generations.latest)
        self.pooling = poolings[0]
        for stream, pooling in enumerate(poolings, self.ledger.first_stream):
            self.replica.subscribe(stream, Aggregator(pooling, self.replica, stream))
