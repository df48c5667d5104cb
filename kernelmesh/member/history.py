"""What a learner went through between its rows, so that a replay can put it through the same.

Rows alone do not give its state: it also matters which of its peers' updates it had by each row,
and when it took a step.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from kernelmesh.errors import PeerError
from kernelmesh.replication.ledger.ledger import NOTHING, Key, Version
from kernelmesh.replication.replica import Replica

_EVENT_BYTES = 128  # in memory, besides its updates


class Followed(Struct, array_like=True, tag=0):
    after_rows: int
    updates: list[tuple[str, int, bytes]]  # origin, incarnation and body


class Proposed(Struct, array_like=True, tag=1):
    after_rows: int
    paused: bool


class Events(Struct, array_like=True):
    up_to_rows: int  # the record is complete this far
    events: list[Followed | Proposed]


class History:
    """It does nothing until a service tells it to `replay` or to `record`."""

    def __init__(self, replica: Replica, stream: int) -> None:
        self.rows = 0  # that the learner has seen in its life, labelled or not
        self.untaken_bytes = 0
        self._replica = replica
        self._stream = stream
        self._recorded: list[Followed | Proposed] | None = None
        self._versions: dict[str, Version] = {}  # that the record has reached
        self._to_replay: deque[Followed | Proposed] = deque()
        self._replays_up_to = -1

    def record(self) -> None:
        """End any replay, and start to record."""
        self._recorded, self._replays_up_to = [], -1
        self._versions = self._peers_versions()

    def note_followed(self) -> None:
        if self._recorded is None:
            return
        ledger, versions = self._replica.ledger, self._peers_versions()
        updates = [
            (origin, version.incarnation, body)
            for origin, version in versions.items()
            if version != (held := self._versions.get(origin, NOTHING))
            for body in ledger.since(Key(self._stream, origin), held)
        ]
        if updates:
            self._versions = versions
            self._recorded.append(Followed(self.rows, updates))
            self.untaken_bytes += sum(_EVENT_BYTES + len(body) for _, _, body in updates)

    def note_proposed(self, paused: bool) -> None:
        if self._recorded is not None:
            self._recorded.append(Proposed(self.rows, paused))
            self.untaken_bytes += _EVENT_BYTES

    def take(self) -> Events:
        """Hand over what has been recorded since the last call."""
        events = Events(self.rows, self._recorded or [])
        if self._recorded:
            self._recorded, self.untaken_bytes = [], 0
        return events

    def replay(self, records: Iterable[Events]) -> None:
        for record in records:
            self._to_replay += record.events
            self._replays_up_to = record.up_to_rows

    @property
    def is_replaying(self) -> bool:
        """Whether the record, and not the clock, says when the learner takes a step."""
        return self.rows <= self._replays_up_to

    def due(self) -> Iterator[Followed | Proposed]:
        """Yield the events before the next row, with their updates already in the ledger."""
        while self._to_replay and self._to_replay[0].after_rows <= self.rows:
            event = self._to_replay.popleft()
            for origin, incarnation, body in event.updates if isinstance(event, Followed) else ():
                # A failed write leaves a gap in the record, which peers will fill.
                with suppress(PeerError):
                    self._replica.ledger.merge(Key(self._stream, origin), incarnation, body)
            yield event

    def _peers_versions(self) -> dict[str, Version]:
        ledger, name = self._replica.ledger, self._replica.name
        origins = [origin for origin in ledger.contributors(self._stream) if origin != name]
        return {origin: ledger.version(Key(self._stream, origin)) for origin in origins}
