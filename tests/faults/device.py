"""One machine: a disk, and the process that runs on it, which does what a service does."""

import math
from contextlib import suppress
from random import Random
from typing import TYPE_CHECKING

from kernelmesh.errors import StorageError
from kernelmesh.learners.base import NodeContext
from kernelmesh.member.centre import Centre
from kernelmesh.member.journal import Entry
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.member.participant import Participant
from kernelmesh.member.revision import Revision
from kernelmesh.replication.datagram.endpoint import Endpoint
from kernelmesh.replication.datagram.joining import join
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.link.link import Link
from kernelmesh.schema.conversion import convert
from kernelmesh.service.storage.store import Checkpoint, StaleMemberError, Store
from tests.faults.disk import Disk
from tests.faults.refitting import Refitting
from tests.faults.samples import SAMPLES, SCHEMA, WitnessedNode

if TYPE_CHECKING:
    from tests.faults.connection import End
    from tests.faults.world import World


class Device:
    member: Member  # of the latest process, even if that has stopped
    store: Store

    def __init__(self, world: "World", name: str, disk: Disk) -> None:
        self.world = world
        self.name = name
        self.disk = disk
        self.running = False
        self.frozen = False
        self.ends: dict[Link, End] = {}
        self.sent: list[tuple[float, int]] = []  # when, and how many wire bytes, with this disk
        self.endpoint: Endpoint | None = None
        self.ticks = 0
        self._second: Participant | None = None
        self._sent_with = disk
        self._submissions: list[range] = []
        self._booted_at: float | None = None
        self._timer_at = math.inf

    def __repr__(self) -> str:
        return f"{self.name}#{self.world.devices.index(self)}"

    @property
    def now(self) -> float:
        """No two devices share a clock, and a power cut sets it back."""
        return self.world.now - (self._booted_at or 0.0)

    @property
    def awake(self) -> bool:
        return self.running and not self.frozen

    @property
    def silenced(self) -> str:
        return self.member.replica.origin.silenced

    def start(self) -> None:
        world = self.world
        rng = Random(world.random.getrandbits(64))
        if self.name == CENTRE:
            self.member = Centre(world.model, world.method, world.timing, rng, world.derive)
        else:
            context = NodeContext(self.name, rng)
            self.member = node = WitnessedNode(
                world.model, world.method, context, world.timing, world.has_centre, world.derive
            )
            node.generations.observers.append(lambda: Refitting(self, node))
            if world.has_second_stream:
                learner = world.method.learner(world.model, context)
                self._second = Participant(world.model, learner, world.pooling, node.replica, 1)
                node.replica.subscribe(1, self._second)
        self._timer_at = math.inf
        if self._booted_at is None:
            self._booted_at = world.now
        if self._sent_with is not self.disk:
            self.sent, self._sent_with = [], self.disk
        self.store = self.disk.recover(self.member, self.now)
        if world.ether:
            self.endpoint = join(self.member.replica, world.ether.medium, rng, self.now)
        self.running = True
        self.checkpoint()
        world.audit.check_samples(self)
        self.pump()

    def stop(self, power_cut: bool = False) -> None:
        """As `kill -9`. After a power cut the peers are not told either."""
        self.running = self.frozen = False
        for end in list(self.ends.values()):
            end.close(tell=not power_cut)
        if power_cut:
            self._booted_at = None

    def thaw(self) -> None:
        self.frozen = False
        self._tick(self._timer_at)
        for end in list(self.ends.values()):
            end.read()

    def checkpoint(self) -> bool:
        with suppress(StorageError):
            self.store.note_saved(self.store.checkpoint(Checkpoint.of(self.member)))
            return True
        return False

    def count_sent(self, wire_bytes: int) -> None:
        budget = self.member.replica.budget
        if budget.renew_advance():
            # A budget is promised to hold only while the disk works.
            fate, self.disk.next_write = self.disk.next_write, None
            self.store.save_spent(budget.save())
            self.disk.next_write = fate
        self.sent.append((self.world.now, wire_bytes))

    def feed(self, rows: int = 1) -> None:
        self._submissions.append(self.world.take_samples(rows))
        self.submit_again(0)

    def submit_again(self, age: int) -> None:
        """Send the latest batch, or the one that came `age` batches before it."""
        node, sequence = self.member, len(self._submissions) - age
        if sequence < 1 or not isinstance(node, Node):
            return
        if self.store.is_full and not self.checkpoint():
            return
        rows = self._submissions[sequence - 1]
        batch = convert(SAMPLES[rows.start : rows.stop], SCHEMA, node.model.schema)
        entry = Entry(batch, repr(self), sequence)
        try:
            [admission], _ = self.store.append([entry], node.take_history())
        except StaleMemberError:
            self.stop()
            self.start()
            self.submit_again(age)
            return
        except StorageError:
            return
        if admission.verdict.is_taken:
            list(entry.learn(node, lambda: self.now))
            if self._second and sequence % 2:
                self._second.learn(entry.batch.inputs, entry.batch.labels, self.now)
        self.disk.acknowledged |= set(rows)
        self.world.audit.check_samples(self)
        self.pump()

    def retire(self, name: str) -> None:
        self.member.replica.retire(name, self.now)
        self.checkpoint()
        self.pump()

    def revise(self, revision: Revision) -> None:
        self.member.generations.revise(revision, self.now)
        self.pump()
        if self.checkpoint():
            self.disk.added_inputs |= {each.name for each in revision.add}

    def pump(self) -> None:
        if not self.awake:
            return
        replica, now, due = self.member.replica, self.now, math.inf
        if (ether := self.world.ether) and (endpoint := self.endpoint):
            while (due := endpoint.deadline) <= now and (sent := endpoint.next_frame(now)):
                self.count_sent(ether.medium.wire_bytes(len(sent[0])))
                ether.send(self, *sent)
            if due <= now:
                due = endpoint.deadline
        self.world.audit.check_ledger(self)
        while replica.ready and (
            ends := [self.ends[link] for link in replica.ready if self.ends[link].can_write]
        ):
            for end in ends:
                end.write()
        if (due := min(due, replica.deadline)) < self._timer_at:
            self._timer_at = due
            self.world.after(max(0.001, due - now + 1e-6), self._tick, due)

    def _tick(self, due: float) -> None:
        if self.awake and due == self._timer_at:
            self._timer_at = math.inf
            self.ticks += 1
            self.member.replica.tick(self.now)
            self.pump()
