"""GPPM (Koppel, Paternain, Richard and Ribeiro): a penalty pulls all nodes to one function."""

from typing import Annotated

from msgspec import Meta

from kernelmesh.learners.base import Method, NodeContext
from kernelmesh.learners.halk.descent import Descent, DescentSettings, prepare
from kernelmesh.learners.settings import settings_of
from kernelmesh.model.file import Model

_MOST_DOUBLINGS = 100


class GppmSettings(DescentSettings, frozen=True, kw_only=True):
    penalty: Annotated[
        float, Meta(ge=0, le=1e6, description="c at first, on the squared gap to each neighbour")
    ] = 0.01
    penalty_doubling: Annotated[
        int, Meta(ge=0, description="c doubles each time a node has this many samples; 0 is never")
    ] = 200
    penalty_cap: Annotated[
        float, Meta(gt=0, le=1, description="the most that step * c * neighbours may reach")
    ] = 0.9


class Gppm(Descent):
    def __init__(self, model: Model, context: NodeContext) -> None:
        self.settings = settings_of(model, GppmSettings)
        super().__init__(model, context, self.settings)

    def _budget(self, step: float) -> float:
        return self.settings.parsimony * step**1.5

    def _pull(self, value: float, answers: dict[str, float], step: float) -> float:
        settings = self.settings
        doublings = settings.penalty_doubling and (self.samples - 1) // settings.penalty_doubling
        penalty = min(
            settings.penalty * 2.0 ** min(doublings, _MOST_DOUBLINGS),
            settings.penalty_cap / (step * max(1, len(self.exchange.neighbours))),
        )
        return penalty * sum(value - theirs for theirs in answers.values())


METHOD = Method("gppm", GppmSettings, prepare, Gppm)
