"""Five ways to learn every site's profile, measured alike as the rounds pass."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method
from kernelmesh.learners.halk import METHOD as HALK
from kernelmesh.learners.halk.exchange import distance_km
from kernelmesh.learners.halk.units import UnitArrays
from kernelmesh.learners.registry import DEFAULT_METHOD, live_method
from kernelmesh.sim.network import Network
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import Stream
from kernelmesh_research.baselines.gppm import METHOD as GPPM

CONTENDERS = ("halk", "penalty", "linear", "central", DEFAULT_METHOD)
DEFAULT_ROUNDS = 400
DEFAULT_STEP = 0.2
_CHECKPOINTS = 40
_RADIUS_KM = 1000.0
_PUBLISHED_STEP = 0.01
_KERNEL = {"bandwidth": 50.0, "scale_inputs": False, "decay": 0, "radius_km": _RADIUS_KM}
# What the published parsimony of 40 gives at the published step. It is kept at any other step.
_KOMP_BUDGET = 40 * _PUBLISHED_STEP**2
_CENTRAL = _KERNEL | {"step": _PUBLISHED_STEP, "parsimony": 0.001}


class Reading(NamedTuple):
    """The state of a fleet, in the target's own units."""

    round: int
    loss: float  # mean squared error on each site's own rows, averaged over sites
    disagreement: float  # the mean gap between neighbours, averaged over ordered pairs
    violation: float  # how far a pair's mean gap is beyond its tolerance, or 0, averaged likewise
    atoms: float | None  # per dictionary


@dataclass(frozen=True)
class Curve:
    name: str
    readings: list[Reading]
    bits_per_sample: float | None = None


class Study:
    """`survey` holds each site's rows once, with depth as the only input."""

    def __init__(self, survey: Stream, rounds: int, seed: int = 0) -> None:
        if np.isnan(survey.batch.inputs).any():
            raise InputError("every row of the study needs a depth")
        places = survey.positions
        distances = np.array([[distance_km(one, other) for other in places] for one in places])
        self.near = (distances <= _RADIUS_KM) & ~np.eye(survey.nodes, dtype=bool)
        if not self.near.any():
            raise InputError(f"the study needs two sites within {_RADIUS_KM:g} km of each other")
        self._tolerances = np.exp(-distances / _RADIUS_KM)
        self._depths, self._depth_of_row = np.unique(survey.batch.inputs[:, 0], return_inverse=True)
        self._survey = survey
        self._is_site = survey.owners == np.arange(survey.nodes)[:, None]  # (sites, rows)
        self._checkpoints = sorted(
            {-(-rounds * k // _CHECKPOINTS) for k in range(1, _CHECKPOINTS + 1)}
        )
        # In each round, each site draws one of its rows at random, with replacement.
        rng = np.random.default_rng(seed)
        rows = np.column_stack([rng.choice(np.flatnonzero(own), rounds) for own in self._is_site])
        self.stream = replace(
            survey, batch=survey.batch[rows.ravel()], owners=survey.owners[rows.ravel()]
        )

    def run(self, step: float, show: Callable[[int, str], None]) -> Iterator[Curve]:
        """Yield a curve for each of CONTENDERS. `show` is told each one's round and name."""
        stream = self.stream
        # Tolerances are published in the target's units, and HALK takes standard deviations.
        deviation = UnitArrays.from_arrays(stream.build_model(HALK, {}).arrays).label[1].item()
        halk = _KERNEL | {"step": step, "parsimony": _KOMP_BUDGET / step**2}
        halk |= {"tolerance": 1 / deviation, "tolerance_growth": -1}
        penalty = _KERNEL | {"step": step, "parsimony": _KOMP_BUDGET / step**1.5}
        pooled = replace(stream, owners=np.zeros_like(stream.owners), nodes=1, positions=())
        yield self._simulate("halk", stream, HALK, halk, show)
        yield self._simulate("penalty", stream, GPPM, penalty, show)
        yield Curve("linear", [self.measure(at, self._lines(at)) for at in self._checkpoints], 0)
        yield Curve("central", self._simulate("central", pooled, HALK, _CENTRAL, show).readings)
        yield self._simulate(DEFAULT_METHOD, stream, live_method(DEFAULT_METHOD), {}, show)

    def measure(self, at: int, profiles: Floats, atoms: float | None = None) -> Reading:
        """`profiles` is (sites, distinct depths), or one row for all sites."""
        survey = self._survey
        values = np.broadcast_to(profiles, (survey.nodes, len(self._depths)))[:, self._depth_of_row]
        own = values[survey.owners, np.arange(len(survey.owners))]
        site_means = self._is_site / self._is_site.sum(axis=1, keepdims=True)
        loss = (site_means @ (own - survey.batch.labels) ** 2).mean()
        gaps = (site_means @ np.abs(own - values).T)[self.near]  # at the first site's depths
        beyond = np.maximum(gaps - self._tolerances[self.near], 0)
        return Reading(at, float(loss), float(gaps.mean()), float(beyond.mean()), atoms)

    def _simulate(
        self,
        name: str,
        stream: Stream,
        method: Method,
        options: Mapping[str, object],
        show: Callable[[int, str], None],
    ) -> Curve:
        readings: list[Reading] = []
        waiting = self._checkpoints.copy()

        def after_round(dealt: int, network: Network) -> None:
            at = dealt // self._survey.nodes
            if waiting and at >= waiting[0]:
                waiting[:] = [later for later in waiting if later > at]
                profiles = [node.predict(self._depths[:, None]).values for node in network.nodes]
                gauges = (gauge for node in network.nodes for gauge in node.learner.gauges())
                sizes = [gauge.value for gauge in gauges if gauge.name == "dictionary_size"]
                atoms = float(np.mean(sizes)) if sizes else None
                readings.append(self.measure(at, np.array(profiles), atoms))
                show(at, name)

        result = simulate(stream, method, options, after_round=after_round)
        return Curve(name, readings, result.payload_bits / len(stream.batch))

    def _lines(self, rounds: int) -> Floats:
        """Each site's exact least-squares line through its rows so far: a linear model's best."""
        sites, batch = self._survey.nodes, self.stream.batch
        profiles = []
        for site in range(sites):
            rows = batch[site : rounds * sites : sites]
            depth, level = rows.inputs.mean(), rows.labels.mean()
            slope = np.linalg.lstsq(rows.inputs - depth, rows.labels - level)[0]
            profiles.append(level + slope * (self._depths - depth))
        return np.array(profiles)
