"""Joins one site's readings into samples, and works out which sample a label is for.

A message from a backlog was published at some time in a span. It is joined with another only if
the two would belong together wherever in their spans they lie.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from kernelmesh_node.mqtt.config import STALE_AFTER_S

_MAX_CLOCKS = _MAX_GAPS = 64
# A sensor's clock may have drifted this far ahead since it was last compared with the node's.
_DRIFT_S = 60.0


class Moment(Struct, frozen=True, array_like=True):
    """When a message was published, on the node's clock, and how it travelled."""

    earliest: float
    latest: float
    is_queued: bool  # QoS 1: the broker keeps such messages, in order, while the node is away
    in_backlog: bool

    def is_within(self, seconds: float, other: "Moment") -> bool:
        # QoS 0 messages overtake a backlog, and are missing from it.
        if self.in_backlog and self.is_queued != other.is_queued:
            return False
        return max(self.latest - other.earliest, other.latest - self.earliest) <= seconds


class Label(Struct, array_like=True):
    values: dict[str, float]  # by target
    is_own: bool  # it came with the inputs that it describes
    delay_s: float
    max_age_s: float | None  # of its sample; None for as long as the sample's readings last


class Readings(Struct, array_like=True):
    """What a topic has said."""

    values: dict[str, float]
    moment: Moment
    lasts_s: float


class Report(NamedTuple):
    """A message, read."""

    topic: str
    readings: Readings
    label: Label | None
    makes_sample: bool
    changes_only: bool
    round_s: float
    sample_id: str
    own_time: float  # under the model's key for it, or NaN

    @property
    def values(self) -> dict[str, float]:
        return self.readings.values | (self.label.values if self.label else {})


class Row(NamedTuple):
    """A sample, a label for an earlier one, or both."""

    moment: Moment
    inputs: dict[str, float] | None  # None for a label alone
    labels: dict[str, float]
    sample_id: str = ""
    own_time: float = math.nan
    # When a label's sample was made. With no id and no window, there is no such sample.
    window: tuple[float, float] | None = None


class _Round(Struct, array_like=True):
    """Messages that together make one sample."""

    moment: Moment
    closes_at: float
    topics: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    makes_sample: bool = False
    label: Label | None = None
    sample_id: str = ""
    own_time: float = math.nan


class Joiner(Struct):
    """All of it is saved with the samples that it made."""

    readings: dict[str, Readings] = field(default_factory=dict)  # by topic; no input is in two
    open_round: _Round | None = None
    last_sample: tuple[Moment, float] | None = None  # and how long its readings last
    last_labels: dict[str, float] = field(default_factory=dict)
    own_time_offset: float = 0.0  # of the last sample's own time from the node's clock
    gaps: list[float] = field(default_factory=list)  # when each of the last outages began
    clock_offsets: dict[str, float] = field(default_factory=dict)  # by topic

    def published_at(self, topic: str, moment: Moment, sensor_time: float) -> Moment:
        """Date a message in a backlog by its sensor's clock, as set against earlier arrivals."""
        if moment.earliest == moment.latest:
            self.clock_offsets[topic] = moment.latest - sensor_time
            if len(self.clock_offsets) > _MAX_CLOCKS:
                del self.clock_offsets[next(iter(self.clock_offsets))]
            return moment
        time = sensor_time + self.clock_offsets.get(topic, 0.0)
        if time > moment.latest + _DRIFT_S:
            return moment
        time = min(time, moment.latest)
        return Moment(time, time, moment.is_queued, moment.in_backlog)

    def add(self, report: Report) -> list[Row]:
        changed, moment = self._changes(report), report.readings.moment
        rows = [] if self._continues_round(report, changed) else self.close_round()
        stands_alone = self.open_round is None and (not report.round_s or bool(report.sample_id))
        this = self.open_round = self.open_round or _Round(moment, moment.latest + report.round_s)
        self.update(report)
        this.moment, this.sample_id = moment, report.sample_id
        this.topics.add(report.topic)
        this.changed |= changed
        this.makes_sample |= report.makes_sample
        if not math.isnan(report.own_time):
            this.own_time = report.own_time
        if report.label:
            earlier = this.label.values if this.label else {}
            this.label = replace(report.label, values=earlier | report.label.values)
            self.last_labels |= report.label.values
        return rows + self.close_round() if stands_alone else rows

    def update(self, report: Report) -> None:
        """Take a message's readings, in place of all that its topic said before."""
        new, earlier = report.readings, self.readings.get(report.topic)
        if not new.values:
            return
        if report.changes_only and earlier and new.moment.is_within(new.lasts_s, earlier.moment):
            new = Readings(earlier.values | new.values, new.moment, new.lasts_s)
        self.readings.pop(report.topic, None)
        for other in self.readings.values():
            for name in other.values.keys() & new.values.keys():
                del other.values[name]
        self.readings = {topic: each for topic, each in self.readings.items() if each.values}
        self.readings[report.topic] = new

    def close_round(self) -> list[Row]:
        this, self.open_round = self.open_round, None
        if this is None:
            return []
        rows, label = [], this.label
        if this.makes_sample:
            fresh = [
                each
                for topic, each in self.readings.items()
                if topic in this.topics or this.moment.is_within(each.lasts_s, each.moment)
            ]
            inputs = {name: value for each in fresh for name, value in each.values.items()}
            self.last_sample = this.moment, min((each.lasts_s for each in fresh), default=0.0)
            if not math.isnan(this.own_time):
                self.own_time_offset = this.own_time - this.moment.latest
            rows.append(Row(this.moment, inputs, {}, this.sample_id, this.own_time))
            if label and label.is_own:
                return [rows[0]._replace(labels=label.values)]
        if label:
            window = None if this.sample_id else self._window_for(label, this.moment)
            own_time = this.own_time
            if window and math.isnan(own_time):
                own_time = window[1] + self.own_time_offset
            rows.append(Row(this.moment, None, label.values, this.sample_id, own_time, window))
        return rows

    def note_gap(self, since: float, was_kept: bool) -> list[Row]:
        """The node was away. Forget whatever a message that it missed may have replaced."""

        def survives(moment: Moment) -> bool:
            return was_kept and moment.is_queued

        rows = [] if self.open_round and survives(self.open_round.moment) else self.close_round()
        self.readings = {t: each for t, each in self.readings.items() if survives(each.moment)}
        if self.last_sample and not survives(self.last_sample[0]):
            self.last_sample = None
        self.gaps = sorted({*self.gaps, since})[-_MAX_GAPS:]
        return rows

    def convert(self, by_name: Callable[[dict[str, float]], dict[str, float]]) -> None:
        """Put every value that is held through a change of schema."""
        for each in (*self.readings.values(), self.open_round and self.open_round.label):
            if each:
                each.values = by_name(each.values)
        self.last_labels = by_name(self.last_labels)

    def _changes(self, report: Report) -> set[str]:
        """The names that a message brings news of."""
        values = report.values
        if not report.round_s:
            return {*values}
        earlier = self.readings.get(report.topic)
        known = (earlier.values if earlier else {}) | self.last_labels
        # False where either is NaN.
        return {name for name in values if abs(values[name] - known.get(name, math.nan)) > 0}

    def _continues_round(self, report: Report, changed: set[str]) -> bool:
        this, moment = self.open_round, report.readings.moment
        if this is None or report.sample_id or not changed.isdisjoint(this.changed):
            return False
        is_all_new = len(changed) == len(report.values) > 1
        if is_all_new and report.topic in this.topics and not report.changes_only:
            return False
        if moment.earliest < moment.latest or this.moment.earliest < this.moment.latest:
            return moment.in_backlog and report.topic in this.topics
        return moment.latest <= this.closes_at

    def _window_for(self, label: Label, moment: Moment) -> tuple[float, float] | None:
        made, lasts_s = self.last_sample or (None, 0.0)
        max_age_s = label.max_age_s or max(lasts_s, STALE_AFTER_S)
        if not label.delay_s:
            return (made.latest,) * 2 if made and moment.is_within(max_age_s, made) else None
        if moment.earliest < moment.latest:
            return None
        described = moment.latest - label.delay_s
        # A sample from before an outage may not be the last one that the sensor took.
        return max([described - max_age_s, *(at for at in self.gaps if at <= described)]), described
