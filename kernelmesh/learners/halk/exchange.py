"""Finding neighbours among the linked nodes, and trading function values with them."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Note
from kernelmesh.learners.halk.notes import (
    QUERY_NUMBERS,
    Answers,
    Position,
    Query,
    Whereabouts,
    decode,
    encode_answers,
)

# The length of each queue here. The oldest entry gives way, as if its note had been lost.
MAX_QUEUED = 256
# A linked node that has not said where it is gets asked again after this many samples.
_SAMPLES_PER_REMINDER = 32
_EARTH_RADIUS_KM = 6371.0


def distance_km(one: Position, other: Position) -> float:
    """Along a great circle."""
    (lat1, lon1), (lat2, lon2) = (map(math.radians, place) for place in sorted((one, other)))
    across = math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    haversine = math.sin((lat2 - lat1) / 2) ** 2 + across
    return 2 * _EARTH_RADIUS_KM * math.asin(min(1.0, haversine**0.5))


@dataclass(slots=True, eq=False)
class Inquiry:
    """One of this node's own queries."""

    point: Floats
    awaited: set[str]
    answers: dict[str, float] = field(default_factory=dict)  # those not yet collected

    def collect(self) -> dict[str, float]:
        """Sorted by name, so that sums do not depend on the order of arrival."""
        answers, self.answers = dict(sorted(self.answers.items())), {}
        return answers


class Exchange:
    """It knows only of live links and notes in flight, so a restart has nothing to restore."""

    def __init__(self, width: int, position: Position | None, radius_km: float) -> None:
        # Each neighbour's distance as a share of the radius, or 0 if either end has no position.
        self.neighbours: dict[str, float] = {}
        self._width = width
        self._position = position
        self._radius_km = radius_km
        self._linked: set[str] = set()
        self._unplaced: set[str] = set()
        self._samples = 0
        self._open: dict[int, Inquiry] = {}
        self._answered: dict[int, Inquiry] = {}
        self._heard: deque[tuple[str, Query]] = deque(maxlen=MAX_QUEUED)
        self._unsent: deque[list[Note]] = deque(maxlen=MAX_QUEUED)
        self._introductions: dict[str, bool] = {}  # whom to tell, and whether to ask in return

    def greet(self, name: str) -> None:
        self._linked.add(name)
        if self._position is None:
            self.neighbours[name] = 0.0
        else:
            self._unplaced.add(name)
            self._introductions[name] = True

    def part(self, name: str) -> None:
        self._linked.discard(name)
        self._unplaced.discard(name)
        self._introductions.pop(name, None)
        self.neighbours.pop(name, None)
        for inquiry in self._open.values():
            inquiry.awaited.discard(name)

    def ask(self, point: Floats) -> Inquiry:
        """Send a point to every neighbour, and to no other node."""
        self._samples += 1
        if not self._samples % _SAMPLES_PER_REMINDER:
            self._introductions |= dict.fromkeys(sorted(self._unplaced), True)
        for inquiries in (self._open, self._answered):
            inquiries.pop((self._samples - MAX_QUEUED) % QUERY_NUMBERS, None)
        inquiry = Inquiry(point, set(self.neighbours))
        if inquiry.awaited:
            number = self._samples % QUERY_NUMBERS
            self._open[number] = inquiry
            body = Query(number, point).encode()
            to_all = len(self.neighbours) == len(self._linked)
            addressed = [Note(None, body)] if to_all else [Note(n, body) for n in self.neighbours]
            self._unsent.append(addressed)
        return inquiry

    def hear(self, name: str, note: bytes) -> None:
        message = decode(note, self._width)
        if name not in self._linked:
            return
        if isinstance(message, Query):
            self._heard.append((name, message))
        elif isinstance(message, Whereabouts):
            self._place(name, message)
        else:
            self._file(name, message)

    def speak(self, function: Callable[[Floats], Floats]) -> list[Note]:
        """Hand over our queries, then the answers to all those heard, worked out in one product.

        As a link keeps its order, a node in lock step has then answered each neighbour before it
        has that neighbour's answer: every answer comes from a function not yet updated.
        """
        notes = []
        while self._unsent:
            notes += self._unsent.popleft()
        if self._introductions:
            for name, wants_reply in self._introductions.items():
                notes.append(Note(name, Whereabouts(self._position, wants_reply).encode()))
            self._introductions.clear()
        if self._heard:
            values = function(np.array([query.point for _, query in self._heard])).tolist()
            by_name: dict[str, Answers] = {}
            for (name, query), value in zip(self._heard, values, strict=True):
                by_name.setdefault(name, []).append((query.number, value))
            self._heard.clear()
            notes += [Note(name, encode_answers(answers)) for name, answers in by_name.items()]
        return notes

    def take_answered(self) -> list[Inquiry]:
        """The inquiries that have had an answer since the last call."""
        answered = list(self._answered.values())
        self._answered.clear()
        return answered

    def _place(self, name: str, whereabouts: Whereabouts) -> None:
        self._unplaced.discard(name)
        if whereabouts.wants_reply:
            self._introductions.setdefault(name, False)
        share = 0.0
        if self._position and whereabouts.position:
            share = distance_km(self._position, whereabouts.position) / self._radius_km
        if share <= 1:
            self.neighbours[name] = share
        else:
            self.neighbours.pop(name, None)

    def _file(self, name: str, answers: Answers) -> None:
        for number, value in answers:
            inquiry = self._open.get(number)
            # Anything else is a repeat, or came too late to be of use.
            if inquiry and name in inquiry.awaited:
                inquiry.awaited.remove(name)
                inquiry.answers[name] = value
                self._answered[number] = inquiry
                if not inquiry.awaited:
                    del self._open[number]
