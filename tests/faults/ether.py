"""Datagrams as radios and UDP give them: lost, repeated, reordered, replayed, or heard one way."""

from collections import defaultdict, deque
from typing import TYPE_CHECKING

from kernelmesh.replication.datagram.medium import SEAL_BYTES, Medium
from tests.faults.audit import require

if TYPE_CHECKING:
    from tests.faults.device import Device
    from tests.faults.world import World


class Ether:
    def __init__(self, world: "World", medium: Medium, share: float = 1.0) -> None:
        """`share` of the links are datagram links, and the rest connections."""
        self.medium = medium
        self.share = share
        self.loss = self.repeat_chance = 0.0
        self.pairs: list[tuple[Device, Device]] = []  # in range of each other
        self.has_one_way = False
        self.recorded: deque[tuple[Device, Device, bytes]] = deque(maxlen=200)
        self._world = world
        self._in_range: dict[Device, dict[Device, None]] = defaultdict(dict)  # who hears each

    def join(self, one: "Device", other: "Device") -> None:
        self.pairs.append((one, other))
        self._in_range[one][other] = self._in_range[other][one] = None

    def join_one_way(self, sender: "Device", receiver: "Device") -> None:
        self.has_one_way = True
        self._in_range[sender][receiver] = None

    def send(self, sender: "Device", frame: bytes, address: "Device | None") -> None:
        world = self._world
        require(len(frame) + SEAL_BYTES <= self.medium.frame_bytes, "a frame is too long")
        for receiver in self._in_range[sender]:
            if address not in (None, receiver):
                continue
            self.recorded.append((sender, receiver, frame))
            for _ in range(1 + (world.random.random() < self.repeat_chance)):
                if world.random.random() >= self.loss:
                    world.after(world.delay_s(), self.deliver, sender, receiver, frame)

    def deliver(self, sender: "Device", receiver: "Device", frame: bytes) -> None:
        if receiver.awake and receiver.endpoint and (sender, receiver) not in self._world.cut:
            receiver.endpoint.receive(frame, receiver.now, sender)
            require(not receiver.endpoint.rejected["malformed"], f"{receiver} saw a bad frame")
            receiver.pump()
