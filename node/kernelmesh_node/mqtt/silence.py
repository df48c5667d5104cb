"""Notices topics that say nothing, since a broker may accept a subscription and withhold it."""

import math
from collections.abc import Iterable, Sequence

from kernelmesh.schema.values import show_all
from kernelmesh_node.mqtt.config import STALE_AFTER_S, Subscription


class Silence:
    """A topic is silent once its readings are stale, and it has doubled its longest pause."""

    def __init__(self, subscriptions: Sequence[Subscription]) -> None:
        self._patience_s = {
            each.topic: each.silent_after_s or each.timing()[0] for each in subscriptions
        }
        self._optional = {each.topic for each in subscriptions if each.silent_after_s == math.inf}
        self._heard_at: dict[str, float] = {}
        self._listening_since = math.inf

    def start(self, now: float) -> None:
        self._listening_since = now

    def note_heard(self, topics: Iterable[str], now: float) -> None:
        for topic in topics:
            pause_s = now - max(self._heard_at.get(topic, now), self._listening_since)
            self._patience_s[topic] = max(self._patience_s[topic], 2 * pause_s)
            self._heard_at[topic] = now

    def topics(self, now: float) -> list[str]:
        return [topic for topic in self._patience_s if self._is_silent(topic, now)]

    def problem(self, now: float) -> str:
        if not (silent := self.topics(now)):
            return ""
        return (
            f"nothing is coming on the MQTT topic {show_all(silent, 5)}; check the sensor, the "
            "topic's spelling and the broker's access list, or raise `silent_after_s`"
        )

    def _is_silent(self, topic: str, now: float) -> bool:
        patience_s = self._patience_s[topic]
        if patience_s == math.inf and topic not in self._heard_at and topic not in self._optional:
            patience_s = STALE_AFTER_S
        return now - max(self._heard_at.get(topic, -math.inf), self._listening_since) > patience_s
