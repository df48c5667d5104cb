"""Which numbered messages have been learned, so that a retry is not learned again."""

from collections.abc import Iterable

from kernelmesh.limits import MAX_PRODUCERS
from kernelmesh.v1.state_pb2 import ProducerState

# Concurrent calls may overtake each other by less than this.
_WINDOW = 64


class Producers:
    def __init__(self, states: Iterable[ProducerState] = ()) -> None:
        # Least recently heard first. Bit i of a window stands for the highest number less i.
        self._seen = {state.producer: (state.sequence, state.window) for state in states}

    def has(self, producer: str, sequence: int) -> bool:
        if producer not in self._seen:
            return False
        highest, window = self._seen[producer]
        age = highest - sequence
        return age >= _WINDOW or (age >= 0 and bool(window >> age & 1))

    def add(self, producer: str, sequence: int) -> None:
        if not producer or self.has(producer, sequence):
            return
        highest, window = self._seen.pop(producer, (sequence, 0))
        if sequence > highest:
            highest, window = sequence, window << min(sequence - highest, _WINDOW)
        self._seen[producer] = highest, (window | 1 << highest - sequence) % (1 << _WINDOW)
        if len(self._seen) > MAX_PRODUCERS:
            del self._seen[next(iter(self._seen))]

    def save(self) -> list[ProducerState]:
        return [
            ProducerState(producer=producer, sequence=highest, window=window)
            for producer, (highest, window) in self._seen.items()
        ]
