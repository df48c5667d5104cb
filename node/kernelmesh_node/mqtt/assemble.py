"""Turns a run of messages into samples to predict and labels to learn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.schema.encoding import Encoder, Rejection
from kernelmesh.schema.schema import SAMPLE_ID
from kernelmesh_node.mqtt.config import Subscription
from kernelmesh_node.mqtt.connection import Message
from kernelmesh_node.mqtt.extract import extract
from kernelmesh_node.mqtt.join import Joiner, Sample
from kernelmesh_node.mqtt.topics import overlap

MAX_PAYLOAD_BYTES = 256 << 10


class Event(NamedTuple):
    """A new sample, a label, or both."""

    sample: Sample | None  # None for a label that names its sample by id
    is_new: bool
    label: float  # NaN if there is none
    sample_id: str


@dataclass
class Assembly:
    events: list[Event] = field(default_factory=list)
    # Each is a subscription's topic, and why a message or a label on it was of no use.
    unreadable: list[tuple[str, str]] = field(default_factory=list)
    unmatched: list[tuple[str, str]] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    unknown_categories: int = 0


class _Reading(NamedTuple):
    message: Message
    subscription: Subscription
    slots: Integers  # the inputs that the message names


class Assembler:
    def __init__(self, encoder: Encoder, subscriptions: Sequence[Subscription]) -> None:
        self._encoder = encoder
        self._subscriptions = subscriptions
        self._by_topic = {each.topic: each for each in subscriptions}
        self._slots = {name: slot for slot, name in enumerate(encoder.schema.names)}
        # A sensor sends the same keys each time.
        self._named_by = lru_cache(maxsize=8)(self._match)
        self._joiner = Joiner(len(self._slots), max(each.label_delay_s for each in subscriptions))

    def assemble(self, messages: Sequence[Message]) -> Assembly:
        assembly = Assembly()
        readings, records = self._read(messages, assembly)
        batch, rows, rejections, assembly.unknown_categories = self._encoder.records(records)
        assembly.rejections += rejections
        assembly.unreadable += [
            (readings[row].subscription.topic, why) for row, _, why in rejections
        ]
        ids = batch.ids or [""] * len(batch)
        for row, inputs, label, sample_id in zip(
            rows.tolist(), batch.inputs, batch.labels.tolist(), ids, strict=True
        ):
            self._join(readings[row], inputs, label, sample_id, assembly)
        return assembly

    def _read(
        self, messages: Sequence[Message], assembly: Assembly
    ) -> tuple[list[_Reading], list[dict[str, object]]]:
        readings, records = [], []
        for message in messages:
            subscription = self._subscription_for(message.topic)
            # A retained message is of unknown age, which matters unless it can never go stale.
            if not subscription or (message.retained and subscription.stale_after_s < math.inf):
                continue
            try:
                if len(message.payload) > MAX_PAYLOAD_BYTES:
                    raise InputError(f"a payload has at most {MAX_PAYLOAD_BYTES >> 10} KiB")
                record = {**self._encoder.with_paths(extract(subscription, message.payload))}
            except InputError as error:
                assembly.unreadable.append((subscription.topic, str(error)))
                continue
            slots, lacks_id = self._named_by(tuple(record))
            if lacks_id:
                record[SAMPLE_ID] = None  # which makes a label on its own acceptable
            readings.append(_Reading(message, subscription, slots))
            records.append(record)
        return readings, records

    def _match(self, keys: tuple[str, ...]) -> tuple[Integers, bool]:
        """The inputs that the keys name, and whether they name the target but no id."""
        names = self._encoder.match(keys)
        slots = np.array([self._slots[name] for name in names if name in self._slots], np.int64)
        return slots, self._encoder.schema.target in names and SAMPLE_ID not in names

    def _subscription_for(self, topic: str) -> Subscription | None:
        """There may be none, since a persistent session keeps an earlier config's topics."""
        matching = (each for each in self._subscriptions if overlap(each.topic, topic))
        return self._by_topic.get(topic) or next(matching, None)

    def _join(
        self, reading: _Reading, inputs: Floats, label: float, sample_id: str, assembly: Assembly
    ) -> None:
        (topic, _, retained, now), subscription, slots = reading
        if len(slots):
            self._joiner.update(topic, slots, inputs, now + subscription.stale_after_s)
        if retained:
            return
        if len(slots) and subscription.trigger:
            sample = self._joiner.make_sample(now)
            is_own_label = not subscription.label_delay_s or bool(sample_id)
            assembly.events.append(
                Event(sample, True, label if is_own_label else math.nan, sample_id)
            )
            if is_own_label:
                return
        if math.isnan(label):
            return
        if sample_id:
            assembly.events.append(Event(None, False, label, sample_id))
        elif earlier := self._joiner.sample_at(
            now - subscription.label_delay_s, subscription.stale_after_s
        ):
            assembly.events.append(Event(earlier, False, label, ""))
        else:
            reason = "the label has no recent inputs to go with"
            assembly.unmatched.append((subscription.topic, reason))
            assembly.rejections.append(Rejection(0, self._encoder.schema.target, reason))
