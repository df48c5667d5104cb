"""A fleet's shared model, taken out of its ledger."""

from random import Random
from typing import Any

from msgspec import Struct

from kernelmesh.learners.base import Examples, Learner, Method, NodeContext, Pooling, Standing
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.ledger import Ledger
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.wire.update import Contribution, Increment


class SharedModel(Struct, frozen=True):
    contributions: tuple[Contribution, ...]
    is_total: bool  # the one contribution is a fusion centre's sum of all

    @classmethod
    def of(cls, ledger: Ledger, stream: int | None = None) -> "SharedModel":
        origins = ledger.contributors(stream)
        is_total = CENTRE in origins
        return cls(ledger.contributions([CENTRE] if is_total else origins, stream), is_total)

    def pooled(self, pooling: Pooling[Any], added: tuple[Contribution, ...] = ()) -> Any:
        """A total cannot be added to."""
        if self.is_total:
            return pooling.read_total(self.contributions[0])
        return pooling.pool(self.contributions + added)

    def predictor(self, model: Model, method: Method) -> Learner:
        """A learner with no samples of its own, whose answers are this model's."""
        learner = method.learner(model, NodeContext("predictor", Random(0)))
        learner.follow(self.pooled(method.pooling_for_centre()(model)))
        return learner


class ForwardingPooling(Pooling[Any]):
    """Does what another pooling does. A subclass changes part of that."""

    def __init__(self, pooling: Pooling[Any]) -> None:
        self.layout, self.total_layout = pooling.layout, pooling.total_layout
        self.rules = pooling.rules
        self._pooling = pooling

    def pool(self, contributions: tuple[Contribution, ...]) -> Any:
        return self._pooling.pool(contributions)

    def standings(self, contributions: tuple[Contribution, ...]) -> list[Standing]:
        return self._pooling.standings(contributions)

    def summarise(
        self, contributions: tuple[Contribution, ...], published: Contribution
    ) -> Increment | None:
        return self._pooling.summarise(contributions, published)

    def read_total(self, total: Contribution) -> Any:
        return self._pooling.read_total(total)

    def imitate(self, examples: Examples) -> Contribution:
        return self._pooling.imitate(examples)


class PoolingWithFleet(ForwardingPooling):
    """For a learner with no links, to which a fleet seems to stand still."""

    def __init__(self, pooling: Pooling[Any], fleet: SharedModel) -> None:
        super().__init__(pooling)
        self._fleet = fleet

    def pool(self, contributions: tuple[Contribution, ...]) -> Any:
        return self._fleet.pooled(self._pooling, contributions)
