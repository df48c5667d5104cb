"""The sending half of the link protocol: fills a link's next frame, as far as the budget allows."""

import math

from kernelmesh.limits import MAX_MESSAGE_BYTES
from kernelmesh.replication.ledger.ledger import NOTHING, Version
from kernelmesh.replication.link.budget import CONNECTION_BYTES, SLOT_S, Budget, wire_cost
from kernelmesh.replication.link.link import ENVELOPE_BYTES, Link
from kernelmesh.replication.receiver import Receiver
from kernelmesh.v1.link_pb2 import ROLE_PEER, Frame

# A longer catch-up is spread over several frames.
_FULL_FRAME_BYTES = MAX_MESSAGE_BYTES // 16
_QUESTION_AND_ANSWER_BYTES = 16
_HELLO_BYTES = 128


class Sender:
    def __init__(self, replica: Receiver, budget: Budget) -> None:
        self._replica = replica
        self._ledger = replica.ledger
        self._links = replica.links
        self._budget = budget

    def next_frame(self, link: Link) -> Frame | None:
        """Returns None when there is nothing to send for now."""
        self._links.ready.pop(link, None)
        if link.closed:
            return self._farewell(link)
        frame = Frame()
        if not link.introduced:
            if not (link.dialled or link.name):
                return None
            if not self._budget.can_afford_vital(self.hello_bytes, CONNECTION_BYTES):
                self._links.wake_later(link, SLOT_S)
                return None
            self._write_hello(link, frame)
        if link.name and self._budget.bytes_per_hour:
            self._write_metered(link, frame)
        elif link.name:
            self._write_within(link, frame, math.inf)
        return self._count(link, frame)

    def hello_bytes(self) -> int:
        """At least the size of a Hello, with a version and a mute for each origin."""
        origins = self._ledger.entries.keys() | self._replica.routes.sources.keys()
        return _HELLO_BYTES + sum(len(origin) + ENVELOPE_BYTES + 8 for origin in origins)

    def _farewell(self, link: Link) -> Frame | None:
        frame = Frame(refusal=link.refusal, retired=link.is_retired and bool(link.refusal))
        link.refusal = ""
        if not link.introduced:
            # Not counted, or callers that we turn away could keep the budget used up.
            return frame if frame.refusal else None
        return self._count(link, frame) if self._budget.can_afford_vital(frame.ByteSize) else None

    def _write_hello(self, link: Link, frame: Frame) -> None:
        link.introduced = True
        self._budget.spend(CONNECTION_BYTES)
        frame.hello.CopyFrom(self._replica.hello())
        for origin in self._replica.shared_with(link):
            incarnation, sequence = self._ledger.version(origin)
            frame.versions.add(origin=origin, incarnation=incarnation, sequence=sequence)
        self._replica.routes.set_mutes(link)
        if frame.versions:
            link.mutes.write(frame)
        else:
            link.mutes.are_put_off = True

    def _write_metered(self, link: Link, frame: Frame) -> None:
        links, budget = self._links, self._budget
        room = budget.room() - frame.ByteSize() - link.routing_bytes() - _QUESTION_AND_ANSWER_BYTES
        if room >= 0 and links.has_turn(link):
            is_short = not self._write_within(link, frame, room)
            if frame.updates or not is_short:
                links.release(link)
        else:
            is_short = True
            is_vital = link.is_probed or (link.must_ask and link.expires_at < math.inf)
            if is_vital and budget.can_afford_vital(
                lambda: frame.ByteSize() + _QUESTION_AND_ANSWER_BYTES
            ):
                self._write_question_and_answer(link, frame)
        if is_short:
            links.hold_back(link, SLOT_S)

    def _write_within(self, link: Link, frame: Frame, room: float) -> bool:
        """Returns whether `room` bytes were enough for the updates."""
        had_room = self._write_updates(link, frame, room)
        if link.notes:
            self._write_notes(link, frame, room - frame.ByteSize())
        if link.lost:
            frame.lost.extend(sorted(link.lost))
            link.lost.clear()
        if link.frames_sent or not link.mutes.are_put_off:
            link.mutes.write(frame)
        if link.must_ask or link.must_answer:
            self._write_question_and_answer(link, frame)
        return had_room

    def _write_updates(self, link: Link, frame: Frame, room: float) -> bool:
        size = 0
        for origin in list(link.owed):
            version = self._ledger.entries[origin].version
            if link.wants(origin, version):
                bodies = self._ledger.since(origin, link.held.get(origin, NOTHING))
                # The name may be sent once more, as lost.
                cost = len(origin)
                for body in bodies:
                    cost += len(body) + len(origin) + ENVELOPE_BYTES
                if size + cost > room:
                    if self._budget.could_ever_afford(cost + _QUESTION_AND_ANSWER_BYTES):
                        return False
                    continue
                if size and size + cost > _FULL_FRAME_BYTES:
                    self._links.wake(link)
                    break
                size += cost
                self._write_origin(link, frame, origin, version, bodies)
            del link.owed[origin]
        return True

    def _write_origin(
        self, link: Link, frame: Frame, origin: str, version: Version, bodies: tuple[bytes, ...]
    ) -> None:
        replica = self._replica
        link.held[origin] = version
        is_own = origin == replica.name
        for body in bodies:
            link.write_update(frame, "" if is_own else origin, version.incarnation, body)
        if is_own:
            link.own_update = (link.frames_sent + 1, version)
            link.must_ask |= replica.acknowledgement.is_overdue
        elif replica.role == ROLE_PEER and origin not in replica.routes.sources:
            # Or the peer would now rely on us for an origin that we do not get.
            link.lost.add(origin)

    def _write_notes(self, link: Link, frame: Frame, room: float) -> None:
        size = 0
        while link.notes and size < _FULL_FRAME_BYTES:
            note = link.notes.popleft()
            size += len(note) + ENVELOPE_BYTES
            if size <= room:
                frame.notes.append(note)
        if link.notes:
            self._links.wake(link)

    def _write_question_and_answer(self, link: Link, frame: Frame) -> None:
        if link.must_ask and link.expires_at < math.inf:
            frame.probe = True
        elif link.must_ask:
            frame.acknowledge = True
        if link.must_answer:
            frame.acknowledged = link.frames_received
        link.must_ask = link.must_answer = link.is_probed = False

    def _count(self, link: Link, frame: Frame) -> Frame | None:
        if not (size := frame.ByteSize()):
            return None
        if link.frames_sent:
            link.mutes.are_put_off = False
        link.frames_sent += 1
        self._replica.frames_sent += 1
        if self._budget.bytes_per_hour:
            self._budget.spend(wire_cost(size))
        return frame
