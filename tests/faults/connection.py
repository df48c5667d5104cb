"""Connections as TCP gives them: in order and complete, or stalled, or broken."""

from collections import deque
from dataclasses import dataclass

from kernelmesh.errors import PeerError
from kernelmesh.replication.link.budget import CONNECTION_BYTES, wire_cost
from kernelmesh.replication.link.heartbeat import Heartbeat
from kernelmesh.v1.link_pb2 import Frame
from tests.faults.device import Device

# With this many frames unread, a writer blocks.
_WINDOW = 4
_FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 60.0


@dataclass(eq=False)
class Dial:
    """One `--peer` or `--fusion` option: the dialler keeps a connection open."""

    dialler: Device
    acceptor: Device
    end: "End | None" = None  # the dialler's
    connections: int = 0
    was_refused: bool = False
    _retry_s: float = _FIRST_RETRY_S
    _heartbeat: tuple[object, Heartbeat] | None = None

    def heartbeat(self) -> Heartbeat:
        """One for each process."""
        member = self.dialler.member
        if self._heartbeat is None or self._heartbeat[0] is not member:
            self._heartbeat = member, Heartbeat(member.replica.timing.heartbeat_s)
        return self._heartbeat[1]

    def attempt(self) -> None:
        near, far = self.dialler, self.acceptor
        cut = near.world.cut
        is_reachable = near.awake and far.awake and not {(near, far), (far, near)} & cut
        may_dial = is_reachable and not near.silenced
        if not may_dial or not near.member.replica.can_afford_link(near.now, self.was_refused):
            self.retry()
            return
        self.connections += 1
        self.was_refused = False
        self.end, accepted = End(near, self), End(far, None)
        self.end.far, accepted.far = accepted, self.end
        near.pump()
        far.pump()

    def retry(self, afresh: bool = False) -> None:
        world, self.end = self.dialler.world, None
        self._retry_s = _FIRST_RETRY_S if afresh else min(2 * self._retry_s, _LONGEST_RETRY_S)
        world.after(self._retry_s * world.random.uniform(0.5, 1), self.attempt)


class End:
    far: "End"

    def __init__(self, device: Device, dial: Dial | None) -> None:
        self.device = device
        heartbeat = dial and dial.heartbeat()
        self.link = device.member.replica.connect(device.now, bool(dial), heartbeat=heartbeat)
        self._used_at = device.world.now
        self.deaf = False  # all that is sent to this end vanishes
        self._dial = dial
        self._inbox: deque[tuple[float, Frame | None]] = deque()  # None is the end of the stream
        device.ends[self.link] = self

    @property
    def is_open(self) -> bool:
        return self.link in self.device.ends

    @property
    def can_write(self) -> bool:
        return self.link.closed or len(self.far._inbox) < _WINDOW

    def write(self) -> None:
        device = self.device
        frame = device.member.replica.next_frame(self.link, device.now)
        if frame is not None:
            device.world.on_frame(device, self.far.device, frame)
            if self.link.frames_sent:
                connection = CONNECTION_BYTES if frame.HasField("hello") else 0
                device.count_sent(connection + wire_cost(frame.ByteSize()))
            self.far._post(frame)
        if self.link.closed:
            self.close(tell=True)

    def read(self) -> None:
        device, world = self.device, self.device.world
        while self._inbox and self._inbox[0][0] <= world.now and self.is_open:
            if not device.awake or (self.far.device, device) in world.cut:
                return
            _, frame = self._inbox.popleft()
            if frame is None:
                self.reset()
                return
            try:
                device.member.replica.receive(self.link, frame, device.now)
            except PeerError:
                world.audit.check_refusal(device, self.link.closure)
                if self._dial:
                    self._dial.was_refused = True
            device.pump()
            if len(self._inbox) == _WINDOW - 1:
                self.far.device.pump()

    def reset(self) -> None:
        """Break the connection at this end alone."""
        device = self.device
        if self.is_open and device.awake:
            device.member.replica.disconnect(self.link, device.now)
            device.member.replica.next_frame(self.link, device.now)
            self.close(tell=False)
            device.pump()

    def close(self, tell: bool) -> None:
        del self.device.ends[self.link]
        if tell:
            self.far._post(None)
        if self._dial:
            self._dial.retry(afresh=bool(self.link.name) and not self._has_refused())

    def _has_refused(self) -> bool:
        return bool(self.link.closure.words) and not self.link.closure.by_peer

    def _post(self, frame: Frame | None) -> None:
        world = self.device.world
        if world.now - self._used_at > world.nat_idle_s:
            self.deaf = self.far.deaf = True
        self._used_at = self.far._used_at = world.now
        if not self.deaf:
            delay_s = world.delay_s()
            self._inbox.append((world.now + delay_s, frame))
            world.after(delay_s, self.read)
