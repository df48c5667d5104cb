"""Tells when the broker is sending old messages, which MQTT 3.1.1 does not mark.

A broker leaves at most a window of messages unacknowledged, and queues the rest. It also answers
requests in order. So if the window was not full when it answered a probe, its queue was empty.
"""

from collections.abc import Sequence

from kernelmesh_node.mqtt.message import Message

# A message that may have waited longer than this is not current.
CURRENT_S = 30.0
# Acknowledgements this many at a time, or this slow, may have let a queue form.
_MANY, _SLOW_S = 10, 1.0


class Backlog:
    def __init__(self, away_since: float | None) -> None:
        """`away_since` is when the node was last up to date, if the broker kept its session."""
        self.behind_since = away_since  # None while nothing is queued at the broker
        self._was_away = away_since is not None
        self._received = self._acknowledged = self._window = 0
        self._acknowledged_at_probe: int | None = None

    def since(self, now: float) -> float | None:
        """When the backlog began, if a message that comes now is part of one."""
        if self.behind_since is None:
            return None
        return self.behind_since if self._was_away or now - self.behind_since > CURRENT_S else None

    def note_received(self) -> None:
        self._received += 1

    def note_acknowledged(self, messages: Sequence[Message], now: float) -> None:
        self._acknowledged += len(messages)
        if messages and self.behind_since is None:
            first_at = messages[0].arrived_at
            if len(messages) >= _MANY or now - first_at > _SLOW_S:
                self.behind_since = first_at

    def start_probe(self) -> bool:
        """Whether to send a probe now."""
        if self.behind_since is None or self._acknowledged_at_probe is not None:
            return False
        self._acknowledged_at_probe = self._acknowledged
        return True

    def end_probe(self) -> None:
        in_flight = self._received - (self._acknowledged_at_probe or 0)
        self._acknowledged_at_probe = None
        if in_flight < max(self._window, 1):
            self.behind_since, self._was_away = None, False
        self._window = max(self._window, in_flight)

    @property
    def awaits_acknowledgement(self) -> bool:
        return self._acknowledged < self._received
