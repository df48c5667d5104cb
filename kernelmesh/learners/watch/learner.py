"""A node's watch over its sites, and its word to the fleet about them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from kernelmesh import stored
from kernelmesh.arrays import ArrayGroup, Arrays, Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.learners.base import (
    ALARM_SCORE,
    Doubt,
    Estimate,
    Gauge,
    Learner,
    NodeContext,
    no_doubts,
)
from kernelmesh.learners.settings import Settings
from kernelmesh.learners.watch.normal import WARM_UP, Gaussian, Normal
from kernelmesh.learners.watch.pooling import Figures, Summary, WatchPooling, is_event, mixture
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Spread
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.schema.values import show
from kernelmesh.series.sites import SiteTable
from kernelmesh.wire.update import Contribution, Increment

_LARGEST_READING = 1e9  # in spreads
# The fleet is told what is normal here each time that the readings have grown by this share.
_GROWTH_BETWEEN_REPORTS = 0.25
_MOST_SITES_NAMED = 10


@dataclass(frozen=True)
class Units(ArrayGroup):
    PREFIX = "watch."

    centres: Floats
    spreads: Floats


def prepare(schema: Schema, sample: Batch, settings: Settings) -> Arrays:
    spreads = [Spread.of(column) for column in sample.inputs.T]
    centres = np.array([each.median for each in spreads])
    return Units(centres, np.array([each.deviation for each in spreads])).to_arrays()


class _State(Struct):
    sites: dict[str, Normal]
    readings: int
    report_at: int
    report: Summary
    published: Figures


class Watch(Learner):
    """An estimate's values are scores, and a score above 1 is an alarm. Labels are ignored."""

    def __init__(self, model: Model, context: NodeContext) -> None:
        self._names = model.schema.names
        self._units = Units.from_arrays(model.arrays)
        self._pooling = WatchPooling(model)
        self._sites = SiteTable(lambda: Normal.empty(len(self._names)))
        self._alarming = 0  # how many of the sites are
        self._readings, self._report_at = 0, WARM_UP
        self._report = Summary()  # of this node's sites, when last made
        self._fleet = Summary()
        self._published = Figures()  # this node's part of the fleet's figures

    def predict(self, inputs: Floats) -> Estimate:
        return self.score(inputs, [""] * len(inputs))

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        return self.watch(inputs, [""] * len(inputs))

    def stride(self) -> int:
        return self._report_at - self._readings

    def score(self, inputs: Floats, sites: Sequence[str]) -> Estimate:
        """Score each row as if it were its site's next reading, and change nothing."""
        rows = self._standardise(inputs)
        scores, culprits = np.zeros(len(rows)), np.zeros(len(rows), np.int64)
        for row, site in enumerate(sites):
            verdicts = self._sites.peek(site).judge(rows[row : row + 1], self._fleet.normal)
            scores[row], culprits[row] = verdicts.scores.max(), verdicts.culprits[0]
        is_blind = [self._is_blind(self._sites.peek(site), 1)[0] for site in sites]
        alarming = np.full(len(rows), self._alarming)
        return self._estimate(inputs, scores, culprits, np.array(is_blind, bool), alarming)

    def watch(self, inputs: Floats, sites: Sequence[str]) -> Estimate:
        """Score and learn from 1 to `stride()` readings."""
        rows = self._standardise(inputs)
        scores, is_blind = np.zeros(len(rows)), np.zeros(len(rows), bool)
        culprits, changes = np.zeros((2, len(rows)), np.int64)
        evictions = self._sites.evictions
        for site, places in _by_site(sites).items():
            normal = self._sites.touch(site)
            is_blind[places], was_alarming = self._is_blind(normal, len(places)), normal.is_alarming
            scores[places], culprits[places], states = normal.watch(
                rows[places], self._fleet.normal
            )
            changes[places] = np.diff(states.astype(int), prepend=was_alarming)
        alarming = self._alarming + changes.cumsum()
        self._alarming = int(alarming[-1])
        if self._sites.evictions > evictions:
            self._alarming = len(self._alarming_sites())
        self._readings += len(rows)
        if self._readings >= self._report_at:
            self._make_report()
        return self._estimate(inputs, scores, culprits, is_blind, alarming)

    def sites_to_accept(self, site: str | None) -> tuple[str, ...]:
        if site is None:
            return tuple(self._alarming_sites())
        if site not in self._sites.states:
            raise InputError(f"this node has had no reading from the site {show(site)}")
        return (site,)

    def accept(self, sites: Sequence[str]) -> None:
        """A site may be unknown, in a replay of only part of the archive."""
        states = self._sites.states
        for site in states.keys() & sites:
            states[site] = states[site].accepted()
        self._alarming = len(self._alarming_sites())

    def follow(self, shared: Summary) -> None:
        # One site does not show how far sites differ, so it is no guide to another.
        self._fleet = shared if shared.figures.described > 1 else Summary(shared.figures)

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        figures = self._report.figures._replace(
            sites=len(self._sites.states), alarming=self._alarming
        )
        self._published = figures
        return self._pooling.change(published, Summary(figures, self._report.normal))

    def gauges(self) -> list[Gauge]:
        blamed = Counter(each.culprit for each in self._alarming_sites().values())
        return [
            Gauge("sites", "", len(self._sites.states)),
            *(Gauge("alarming_sites", name, blamed[at]) for at, name in enumerate(self._names)),
            Gauge("fleet_event", "", self._is_event(self._alarming)),
        ]

    def problems(self) -> list[str]:
        alarming, problems = self._alarming_sites(), self._sites.problems()
        if not alarming:
            return problems
        named = [
            f"{site or 'this device'} ({self._names[normal.culprit]})"
            for site, normal in sorted(alarming.items())[:_MOST_SITES_NAMED]
        ]
        others = f" and {len(alarming) - len(named):,} more" if len(alarming) > len(named) else ""
        kind = "an event that most sites see" if self._is_event(len(alarming)) else "a fault"
        return [
            f"{kind}: alarms at {', '.join(named)}{others}; if the change is normal, run "
            "`kernelmesh accept`",
            *problems,
        ]

    def save(self) -> bytes:
        counts = self._readings, self._report_at
        return stored.encode(_State(self._sites.states, *counts, self._report, self._published))

    def load(self, state: bytes) -> None:
        saved = stored.decode(state, _State)
        self._sites.states = saved.sites
        self._report, self._published = saved.report, saved.published
        self._readings, self._report_at = saved.readings, saved.report_at
        self._alarming = len(self._alarming_sites())

    def _standardise(self, inputs: Floats) -> Floats:
        with np.errstate(over="ignore"):
            rows = (inputs - self._units.centres) / self._units.spreads
        return rows.clip(-_LARGEST_READING, _LARGEST_READING)

    def _alarming_sites(self) -> dict[str, Normal]:
        return {site: each for site, each in self._sites.states.items() if each.is_alarming}

    def _is_blind(self, normal: Normal, rows: int) -> list[bool]:
        """For a site's next readings: whether there is no normal yet to judge them by."""
        has_fleet = self._fleet.normal is not None and not normal.is_accepted
        return [not has_fleet and normal.readings + row < WARM_UP for row in range(rows)]

    def _is_event(self, alarming_here: int) -> bool:
        fleet, own = self._fleet.figures, self._published
        sites = fleet.sites - own.sites + len(self._sites.states)
        return is_event(fleet.alarming - own.alarming + alarming_here, sites)

    def _make_report(self) -> None:
        states = sorted(self._sites.states.items())
        parts: list[Gaussian] = [each.gaussian() for _, each in states if each.readings >= WARM_UP]
        figures = Figures(self._readings, described=len(parts))
        self._report = Summary(figures, mixture(parts, [1.0] * len(parts)))
        self._report_at = self._readings + int(_GROWTH_BETWEEN_REPORTS * self._readings)

    def _estimate(
        self,
        inputs: Floats,
        scores: Floats,
        culprits: Integers,
        is_blind: np.typing.NDArray[np.bool_],
        alarming_here: Integers,
    ) -> Estimate:
        doubts, gaps = no_doubts(len(scores)), np.isnan(inputs)
        for row in np.flatnonzero(is_blind | gaps.any(axis=1) | (scores > ALARM_SCORE)).tolist():
            found = [Doubt("missing", self._names[at]) for at in np.flatnonzero(gaps[row])]
            if is_blind[row]:
                found.append(Doubt("warming_up"))
            if scores[row] > ALARM_SCORE and self._is_event(int(alarming_here[row])):
                found.append(Doubt("event"))
            doubts[row] = tuple(found)
        return Estimate(scores, scores, doubts=doubts, culprits=culprits)


def _by_site(sites: Sequence[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for row, site in enumerate(sites):
        places.setdefault(site, []).append(row)
    return places
