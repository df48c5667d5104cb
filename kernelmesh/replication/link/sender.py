"""Fills a link's next frame, as far as the budget allows."""

import math
from collections.abc import Callable

from kernelmesh.replication.link.budget import CONNECTION_BYTES, SLOT_S, Budget, wire_cost
from kernelmesh.replication.link.link import Link, State
from kernelmesh.v1.link_pb2 import Frame

_QUESTION_AND_ANSWER_BYTES = 16


class Sender:
    def __init__(self, budget: Budget, write_hello: Callable[[Link, Frame], None]) -> None:
        # Links with more to send than the budget allows now. They take turns, which keeps a run
        # of small frames from starving a large one.
        self.held_back: dict[Link, None] = {}
        self._budget = budget
        self._write_hello = write_hello

    def next_frame(self, link: Link, hello_bytes: Callable[[], int], now: float) -> Frame | None:
        """Returns None when there is nothing to send for now."""
        budget, frame = self._budget, Frame()
        if link.closed:
            refusal = link.take_refusal()
            # Before our Hello it is free, or callers that we turn away could use the budget up.
            if refusal is None or not link.frames_sent:
                return refusal
            return self._count(link, refusal, now) if budget.has(refusal.ByteSize, now) else None
        if not link.frames_sent:
            if not link.dialled and link.state is State.GREETING:
                return None
            if not budget.has(hello_bytes, now, CONNECTION_BYTES):
                link.wake_by(now + SLOT_S)
                return None
            budget.spend(CONNECTION_BYTES, now)
            self._write_hello(link, frame)
        if link.state is State.OPEN and budget.bytes_per_hour:
            self._write_metered(link, frame, now)
        elif link.state is State.OPEN:
            self._write(link, frame, math.inf, now)
        return self._count(link, frame, now)

    def release(self, link: Link, now: float) -> None:
        if link in self.held_back:
            del self.held_back[link]
            if self.held_back:
                next(iter(self.held_back)).wake_by(now)

    def _write_metered(self, link: Link, frame: Frame, now: float) -> None:
        budget = self._budget
        size = frame.ByteSize() + _QUESTION_AND_ANSWER_BYTES
        room = budget.room(now) - size - link.outbox.routing_bytes()
        had_room = False
        if room >= 0 and self._has_turn(link):
            had_room = self._write(link, frame, room, now)
            if frame.updates or had_room:
                self.release(link, now)
        elif link.is_at_stake and budget.has(lambda: size, now):
            link.write_question_and_answer(frame)
        if not had_room:
            self.held_back[link] = None
            if self._has_turn(link):
                link.wake_by(now + SLOT_S)

    def _write(self, link: Link, frame: Frame, room: float, now: float) -> bool:
        """Returns whether `room` bytes were enough."""
        outbox = link.outbox
        had_room = outbox.write_updates(frame, link.frames_sent + 1, room, self._could_ever_fit)
        outbox.write_notes(frame, room)
        if had_room and not outbox.is_empty and (frame.updates or frame.notes):
            link.wake(now)
        outbox.write_routing(frame)
        link.write_question_and_answer(frame)
        return had_room

    def _could_ever_fit(self, update_bytes: int) -> bool:
        return self._budget.could_ever_afford(update_bytes + _QUESTION_AND_ANSWER_BYTES)

    def _has_turn(self, link: Link) -> bool:
        return next(iter(self.held_back), link) is link

    def _count(self, link: Link, frame: Frame, now: float) -> Frame | None:
        if not (size := frame.ByteSize()):
            return None
        link.sent()
        if self._budget.bytes_per_hour:
            self._budget.spend(wire_cost(size), now)
        return frame
