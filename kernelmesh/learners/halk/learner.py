"""HALK: each node keeps its function within a tolerance of each neighbour's."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from kernelmesh import stored
from kernelmesh.learners.base import Gauge, NodeContext
from kernelmesh.learners.halk.descent import Descent, DescentSettings, DescentState
from kernelmesh.learners.settings import settings_of
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.model.file import Model

# A constraint's violation is its plain mean up to this many answers, and then a moving one.
_VIOLATION_MEMORY = 1000


class HalkSettings(DescentSettings, frozen=True, kw_only=True):
    tolerance: Annotated[
        float,
        Meta(ge=0, le=1e30, description="the mean gap allowed between neighbours at distance 0"),
    ] = 0.1
    tolerance_growth: Annotated[
        float,
        Meta(ge=-20, le=20, description="a tolerance is tolerance * exp(this * distance / radius)"),
    ] = 1.0
    margin: Annotated[
        float, Meta(ge=0, le=1e30, description="nu: how far inside its tolerance a node aims")
    ] = 0.02
    dual_ridge: Annotated[
        float, Meta(ge=0, le=1e3, description="delta, which shrinks the dual variables")
    ] = 1e-5
    max_pull: Annotated[
        float,
        Meta(ge=0, le=1e30, description="caps each dual variable at this over the neighbour count"),
    ] = 0.5


class Constraint(Struct):
    dual: float = 0.0
    violation: float = 0.0  # the mean of gap - tolerance, so at most 0 if the constraint holds
    answers: int = 0


class HalkState(Struct):
    descent: DescentState
    constraints: dict[str, Constraint]  # by neighbour, the oldest first


class Halk(Descent):
    def __init__(self, model: Model, context: NodeContext) -> None:
        self.settings = settings_of(model, HalkSettings)
        super().__init__(model, context, self.settings)
        # They outlast a link, so that one that flaps does not start again from nothing.
        self.constraints: dict[str, Constraint] = {}

    def tolerance(self, neighbour: str) -> float:
        growth = self.settings.tolerance_growth * self.exchange.neighbours[neighbour]
        return self.settings.tolerance * math.exp(growth)

    def gauges(self) -> list[Gauge]:
        names = self.exchange.neighbours.keys() & self.constraints.keys()
        worst = max((self.constraints[name].violation for name in names), default=0.0)
        return [*super().gauges(), Gauge("constraint_violation", "", worst)]

    def save(self) -> bytes:
        return stored.encode(HalkState(self._save_descent(), self.constraints))

    def load(self, state: bytes) -> None:
        saved = stored.decode(state, HalkState)
        self._load_descent(saved.descent)
        self.constraints = saved.constraints

    def _budget(self, step: float) -> float:
        return self.settings.parsimony * step**2

    def _pull(self, value: float, answers: dict[str, float], step: float) -> float:
        settings, neighbours = self.settings, self.exchange.neighbours
        # Uncapped, a tolerance that cannot be met, or one broken neighbour, makes a dual diverge.
        largest = settings.max_pull / max(1, len(neighbours))
        kept = 1 - settings.dual_ridge * step**2
        pull = 0.0
        for name, theirs in answers.items():
            if name in neighbours:
                constraint = self.constraints.get(name) or self._new_constraint(name)
                pull += constraint.dual * ((value > theirs) - (value < theirs))
                excess = abs(value - theirs) - self.tolerance(name)
                dual = kept * constraint.dual + step * (excess + settings.margin)
                constraint.dual = min(max(dual, 0.0), largest)
                constraint.answers += 1
                memory = min(constraint.answers, _VIOLATION_MEMORY)
                constraint.violation += (excess - constraint.violation) / memory
        return pull

    def _new_constraint(self, name: str) -> Constraint:
        if len(self.constraints) >= MAX_ORIGINS:
            del self.constraints[next(iter(self.constraints))]
        return self.constraints.setdefault(name, Constraint())
