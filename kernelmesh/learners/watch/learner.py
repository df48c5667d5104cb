"""A node's watch over its sites, and its word to the fleet about them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from kernelmesh import stored
from kernelmesh.arrays import ArrayGroup, Arrays, Floats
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
from kernelmesh.learners.watch.gaussian import Regression
from kernelmesh.learners.watch.pooling import Figures, Summary, WatchPooling, is_event, mixture
from kernelmesh.learners.watch.site import WARM_UP, Site, Verdicts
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
_WARMING_UP, _EVENT = (Doubt("warming_up"),), (Doubt("event"),)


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
    sites: dict[str, Site]
    readings: int
    report_at: int
    report: Summary
    published: Figures


class Watch(Learner):
    """An estimate's values are scores, and a score above 1 is an alarm. Labels are ignored."""

    def __init__(self, model: Model, context: NodeContext) -> None:
        self._names = model.schema.names
        self._units = Units.from_arrays(model.arrays)
        reach = _LARGEST_READING * self._units.spreads
        self._lowest, self._highest = self._units.centres - reach, self._units.centres + reach
        self._pooling = WatchPooling(model)
        self._sites = SiteTable(lambda: Site.empty(len(self._names)))
        self._alarming = 0  # how many of the sites are
        self._readings, self._report_at = 0, WARM_UP
        self._report = Summary()  # of this node's sites, when last made
        self._fleet = Figures()
        self._fleet_normal: Regression | None = None
        self._published = Figures()  # this node's part of the fleet's figures

    def predict(self, inputs: Floats) -> Estimate:
        return self.score(Batch(inputs, np.full(len(inputs), np.nan)))

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        return self.watch(Batch(inputs, labels))

    def stride(self) -> int:
        return self._report_at - self._readings

    def score(self, batch: Batch) -> Estimate:
        """Score each row as if it were its site's next reading, and change nothing."""
        rows = self._standardise(batch.inputs)
        readings = zip(batch.row_sites(), _times(batch), strict=True)
        parts = [
            self._sites.peek(site).judge(rows[at : at + 1], time_s, self._fleet_normal)
            for at, (site, time_s) in enumerate(readings)
        ]
        nothing = Verdicts.of(np.empty(0), np.empty(0, np.int64))
        return self._estimate(batch.inputs, Verdicts.join(parts or [nothing]))

    def watch(self, batch: Batch) -> Estimate:
        """Score and learn from 1 to `stride()` readings."""
        rows, times = self._standardise(batch.inputs), _times(batch)
        evictions = self._sites.evictions
        if len(sites := set(batch.sites) or {""}) == 1:
            verdicts = self._sites.touch(*sites).watch(rows, times, self._fleet_normal)
        else:
            verdicts = self._watch_each_site(rows, times, batch.sites)
        estimate = self._estimate(batch.inputs, verdicts)
        self._alarming += sum(verdicts.turns.tolist())
        if self._sites.evictions > evictions:
            self._alarming = len(self._alarming_sites())
        self._readings += len(rows)
        if self._readings >= self._report_at:
            self._make_report()
        return estimate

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
        normal = shared.normal if shared.figures.described > 1 else None
        self._fleet, self._fleet_normal = shared.figures, normal and Regression.of(normal)

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        figures = self._report.figures._replace(
            sites=len(self._sites.states), alarming=self._alarming
        )
        self._published = figures
        if figures == published.figures:  # which count the readings as of the report
            return None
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
            f"{site or 'this device'} ({self._names[state.culprit]})"
            for site, state in sorted(alarming.items())[:_MOST_SITES_NAMED]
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
        tamed = np.minimum(np.maximum(inputs, self._lowest), self._highest)
        return (tamed - self._units.centres) / self._units.spreads

    def _watch_each_site(self, rows: Floats, times: list[float], sites: Sequence[str]) -> Verdicts:
        places: dict[str, list[int]] = {}
        for row, site in enumerate(sites):
            places.setdefault(site, []).append(row)
        parts = [
            self._sites.touch(site).watch(rows[its], [times[at] for at in its], self._fleet_normal)
            for site, its in places.items()
        ]
        order = np.argsort([at for its in places.values() for at in its])
        return Verdicts._make(each[order] for each in Verdicts.join(parts))

    def _alarming_sites(self) -> dict[str, Site]:
        return {site: each for site, each in self._sites.states.items() if each.is_alarming}

    def _is_event(self, alarming_here: int) -> bool:
        fleet, own = self._fleet, self._published
        sites = fleet.sites - own.sites + len(self._sites.states)
        return is_event(fleet.alarming - own.alarming + alarming_here, sites)

    def _make_report(self) -> None:
        states = sorted(self._sites.states.items())
        parts = [each.normal.levels for _, each in states if each.normal]
        figures = Figures(self._readings, described=len(parts))
        self._report = Summary(figures, mixture(parts, [1.0] * len(parts)))
        self._report_at = self._readings + int(_GROWTH_BETWEEN_REPORTS * self._readings)

    def _estimate(self, inputs: Floats, verdicts: Verdicts) -> Estimate:
        """Call before the verdicts' turns are counted."""
        scores, gaps = verdicts.scores, np.isnan(inputs)
        doubts = no_doubts(len(scores))
        if np.count_nonzero(gaps):
            for row, at in np.argwhere(gaps).tolist():
                doubts[row] += (Doubt("missing", self._names[at]),)
        for row in verdicts.is_blind.nonzero()[0].tolist():
            doubts[row] += _WARMING_UP
        if self._is_event(len(self._sites.states)):  # it would be, if every site here alarmed
            alarming = (self._alarming + verdicts.turns.cumsum()).tolist()
            for row in np.flatnonzero(scores > ALARM_SCORE).tolist():
                if self._is_event(alarming[row]):
                    doubts[row] += _EVENT
        return Estimate(scores, scores, doubts=doubts, culprits=verdicts.culprits)


def _times(batch: Batch) -> list[float]:
    return [math.nan] * len(batch) if batch.times is None else batch.times.tolist()
