"""Turns a run of messages into rows to predict and learn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.conversion import convert
from kernelmesh.schema.encoding import Encoder, Rejection
from kernelmesh.schema.schema import SAMPLE_ID, Job, Schema
from kernelmesh_node.mqtt.config import MAX_SITES, Subscription
from kernelmesh_node.mqtt.extract import Content, extract
from kernelmesh_node.mqtt.join import Joiner, Label, Moment, Readings, Report, Row
from kernelmesh_node.mqtt.message import Message
from kernelmesh_node.mqtt.repeats import Repeats
from kernelmesh_node.mqtt.topics import overlap

_SITE_KEY, _SCHEMA_KEY = "site/", "schema"


@dataclass
class Assembly:
    rows: list[tuple[str, Row]] = field(default_factory=list)  # each with its site
    heard: set[str] = field(default_factory=set)  # the subscriptions' topics
    unreadable: list[tuple[str, str]] = field(default_factory=list)  # such a topic, and why
    rejections: list[Rejection] = field(default_factory=list)
    unknown_categories: int = 0
    repeats: int = 0


class _Parsed(NamedTuple):
    message: Message
    subscription: Subscription
    content: Content
    names: frozenset[str]  # those of the model's that it gives


class Assembler:
    def __init__(
        self, encoder: Encoder, subscriptions: Sequence[Subscription], saved: Mapping[str, bytes]
    ) -> None:
        self._subscriptions = subscriptions
        self._repeats = Repeats(saved)
        self._sites = {  # least recently heard first
            key.removeprefix(_SITE_KEY): msgspec.msgpack.decode(value, type=Joiner)
            for key, value in saved.items()
            if key.startswith(_SITE_KEY)
        }
        self._unsaved: set[str] = set()
        self._in_round = {site for site, joiner in self._sites.items() if joiner.open_round}
        self._schema = encoder.schema
        self._saved_schema: Schema | None = None
        if _SCHEMA_KEY in saved:
            self._schema = self._saved_schema = msgspec.json.decode(saved[_SCHEMA_KEY], type=Schema)
        self.use(encoder)

    def use(self, encoder: Encoder) -> None:
        """Go over to another schema, and take the half-joined rows along."""
        old, schema = self._schema, encoder.schema
        self._encoder, self._schema = encoder, schema
        self._slots = {name: slot for slot, name in enumerate((*schema.names, schema.target))}
        # A sensor sends the same keys each time.
        self._names_in = lru_cache(maxsize=8)(lambda keys: frozenset(encoder.match(keys)))
        if old != schema:
            for joiner in self._sites.values():
                joiner.convert(lambda values: _convert(values, old, schema))
            self._unsaved.update(self._sites)

    @property
    def next_round_closes_at(self) -> float:
        rounds = (self._sites[site].open_round for site in self._in_round)
        return min((each.closes_at for each in rounds if each), default=math.inf)

    def assemble(self, messages: Sequence[Message], now: float = -math.inf) -> Assembly:
        """`now` is a time by which all that was published has come."""
        assembly = Assembly()
        parsed = [each for message in messages if (each := self._parse(message, assembly))]
        encoded = self._encoder.records([each.content.values for each in parsed])
        assembly.rejections += encoded.rejections
        assembly.unknown_categories = encoded.unknown_categories
        assembly.unreadable += [
            (parsed[row].subscription.topic, reason) for row, _, reason in encoded.rejections
        ]
        for place, row in enumerate(encoded.rows.tolist()):
            self._join(parsed[row], encoded.batch[place : place + 1], assembly)
        for site in sorted(self._in_round):
            if (this := self._sites[site].open_round) and this.closes_at <= now:
                self._collect(site, self._sites[site].close_round(), assembly)
        return assembly

    def note_gap(self, since: float, was_kept: bool) -> Assembly:
        assembly = Assembly()
        if not was_kept:
            self._repeats.start_session()
        for site, joiner in self._sites.items():
            self._collect(site, joiner.note_gap(since, was_kept), assembly)
        return assembly

    def take_unsaved(self) -> dict[str, bytes]:
        """What has changed of the state that `saved` restores. An empty value removes its key."""
        sites, self._unsaved = self._unsaved, set()
        state = self._repeats.take_unsaved()
        if self._saved_schema != self._schema:
            state[_SCHEMA_KEY], self._saved_schema = msgspec.json.encode(self._schema), self._schema
        return state | {
            _SITE_KEY + site: msgspec.msgpack.encode(self._sites[site])
            if site in self._sites
            else b""
            for site in sites
        }

    def _parse(self, message: Message, assembly: Assembly) -> _Parsed | None:
        # There may be none, since a persistent session keeps an earlier config's topics.
        matching = (each for each in self._subscriptions if overlap(each.filter, message.topic))
        if not (subscription := next(matching, None)):
            return None
        assembly.heard.add(subscription.topic)
        # A retained message is of unknown age, which matters unless it can never go stale.
        if message.is_retained and subscription.stale_after_s != math.inf:
            return None
        try:
            content = extract(subscription, message.payload)
        except InputError as error:
            assembly.unreadable.append((subscription.topic, str(error)))
            return None
        values = {**self._encoder.with_paths(content.values)}
        names = self._names_in(tuple(values))
        if subscription.changes_only and names <= {self._schema.time, self._schema.site}:
            return None
        # A config may name an input that a revision has removed, or has yet to add.
        if (subscription.field or subscription.fields) and names.isdisjoint(self._slots):
            return None
        if self._schema.target in names and SAMPLE_ID not in names:
            values[SAMPLE_ID] = None  # which makes a label on its own acceptable
        if site := subscription.site_in(message.topic):
            values[self._schema.site] = site
        return _Parsed(message, subscription, content._replace(values=values), names)

    def _join(self, parsed: _Parsed, row: Batch, assembly: Assembly) -> None:
        message = parsed.message
        sensor_time = parsed.content.time
        if row.times is not None and not math.isnan(row.times[0]):
            sensor_time = float(row.times[0])
        is_unique = bool(row.ids and row.ids[0]) or sensor_time is not None
        if not message.is_retained and self._repeats.is_repeat(message, is_unique):
            assembly.repeats += 1
            return
        site = row.sites[0] if row.sites else ""
        joiner = self._joiner_for(site)
        is_queued, in_backlog = bool(message.packet_id), message.backlog_since is not None
        earliest = message.backlog_since if is_queued else None
        earliest = message.arrived_at if earliest is None else earliest
        moment = Moment(earliest, message.arrived_at, is_queued, in_backlog)
        if message.is_retained:
            joiner.update(self._report(parsed, row, moment))
            return
        if sensor_time is not None:
            moment = joiner.published_at(message.topic, moment, sensor_time)
        self._collect(site, joiner.add(self._report(parsed, row, moment)), assembly)

    def _report(self, parsed: _Parsed, row: Batch, moment: Moment) -> Report:
        message, subscription, content, names = parsed
        lasts_s, round_s = subscription.timing(content.is_zigbee)
        cells = [*row.inputs[0].tolist(), row.labels.item(0)]
        inputs = {name: cells[self._slots[name]] for name in names if name in self._slots}
        targets = {name: inputs.pop(name) for name in self._schema.targets if name in inputs}
        labels = {name: value for name, value in targets.items() if not math.isnan(value)}
        sample_id = row.ids[0] if row.ids else ""
        # What a fleet forecasts is itself a reading.
        is_reading = self._schema.job == Job.FORECAST and bool(targets)
        makes_sample = is_reading or (
            subscription.trigger and bool(inputs.keys() - {self._schema.time})
        )
        is_own = makes_sample and (not subscription.label_delay_s or bool(sample_id))
        label = Label(labels, is_own, subscription.label_delay_s, subscription.stale_after_s)
        return Report(
            message.topic,
            Readings(inputs, moment, lasts_s),
            label if labels else None,
            makes_sample,
            subscription.changes_only,
            round_s,
            sample_id,
            math.nan if row.times is None else float(row.times[0]),
        )

    def _joiner_for(self, site: str) -> Joiner:
        joiner = self._sites[site] = self._sites.pop(site) if site in self._sites else Joiner()
        self._unsaved.add(site)
        if len(self._sites) > MAX_SITES:
            del self._sites[oldest := next(iter(self._sites))]
            self._in_round.discard(oldest)
            self._unsaved.add(oldest)
        return joiner

    def _collect(self, site: str, rows: list[Row], assembly: Assembly) -> None:
        assembly.rows += [(site, row) for row in rows]
        self._unsaved.add(site)
        (self._in_round.add if self._sites[site].open_round else self._in_round.discard)(site)


def _convert(values: dict[str, float], old: Schema, new: Schema) -> dict[str, float]:
    cells = np.array([[values.get(name, math.nan) for name in (*old.names, old.target)]])
    row = convert(Batch(cells[:, :-1], cells[:, -1]), old, new)
    named = zip(
        (*new.names, new.target), [*row.inputs[0].tolist(), row.labels.item(0)], strict=True
    )
    return {name: value for name, value in named if name in values}
