"""Devices and the network between them, on a virtual clock that one seed drives."""

import heapq
import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from random import Random
from typing import Any

from kernelmesh.learners.base import Method
from kernelmesh.member.generation import Derived, Generation, derive
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.link.timing import Timing
from kernelmesh.sim.topology import edges
from kernelmesh.v1.link_pb2 import Frame
from tests.faults.audit import Audit
from tests.faults.connection import Dial
from tests.faults.device import Device
from tests.faults.disk import Disk
from tests.faults.ether import Ether

TOPOLOGIES = ("mesh", "ring", "line", "sparse", "fusion")


class World:
    def __init__(self, model: Model, method: Method, seed: int = 0) -> None:
        assert method.pooling is not None
        self.model, self.method, self.pooling = model, method, method.pooling(model)
        self.timing = Timing()
        self.random = Random(seed)
        self.audit = Audit()
        self.now = 0.0
        self.has_centre = False
        self.has_second_stream = False  # with a learner of its own, which no disk keeps
        self.devices: list[Device] = []
        self.dials: list[Dial] = []
        self.ether: Ether | None = None
        self.cut: set[tuple[Device, Device]] = set()  # frames from the first to the second wait
        self.latency_s = 0.01
        self.stall_chance = 0.0  # that a frame is lost, and waits to be sent again
        self.nat_idle_s = math.inf  # a connection that is idle for longer is dropped unannounced
        self.on_frame: Callable[[Device, Device, Frame], None] = lambda *_: None
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._samples_taken = 0
        self._derive = cache(partial(derive, model, method))

    def derive(self, generation: Generation) -> Derived:
        if generation.number:
            return self._derive(generation)
        return Derived(self.model, [self.pooling] * (1 + self.has_second_stream))

    def build(self, topology: str, nodes: int) -> list[Device]:
        """Start and link a fleet. A fusion centre comes last."""
        self.has_centre = topology == "fusion"
        names = [f"n{index}" for index in range(nodes)] + [CENTRE] * self.has_centre
        devices = [self.add(name) for name in names]
        line = [(index + 1, index) for index in range(nodes - 1)]
        for dialler, acceptor in line if topology == "line" else edges(topology, nodes):
            self.link(devices[dialler], devices[acceptor])
        return devices

    def add(self, name: str, disk: Disk | None = None) -> Device:
        device = Device(self, name, disk or Disk())
        self.devices.append(device)
        device.start()
        return device

    def link(self, dialler: Device, acceptor: Device) -> Dial | None:
        if self.ether and self.random.random() < self.ether.share:
            self.ether.join(dialler, acceptor)
            return None
        dial = Dial(dialler, acceptor)
        self.dials.append(dial)
        self.after(self.delay_s(), dial.attempt)
        return dial

    def mend(self, sender: Device, receiver: Device) -> None:
        self.cut.discard((sender, receiver))
        for end in list(receiver.ends.values()):
            end.read()

    def take_samples(self, count: int) -> range:
        self._samples_taken += count
        return range(self._samples_taken - count, self._samples_taken)

    def delay_s(self) -> float:
        stalled = self.random.random() < self.stall_chance
        return self.random.uniform(0.1, 1) * (10.0 if stalled else self.latency_s)

    def after(self, delay_s: float, action: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), action, arguments))

    def run_for(self, seconds: float) -> None:
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = end
