"""A node's refit as a service runs it: in steps, between which anything may happen."""

from typing import TYPE_CHECKING

from kernelmesh.member.node import Node
from kernelmesh.member.refit import Refit

if TYPE_CHECKING:
    from tests.faults.device import Device

_PAUSES_S = (0.001, 0.1, 10.0)


class Refitting:
    """Ends, unfinished, with its process or when a later generation comes."""

    def __init__(self, device: "Device", node: Node) -> None:
        self._device, self._node, self._generation = device, node, node.generations.latest
        self._refit: Refit | None = None
        self._last = 0  # the entry of the archive that has been reached
        self._wait()

    def _wait(self) -> None:
        world = self._device.world
        world.after(world.random.choice(_PAUSES_S), self._step)

    def _step(self) -> None:
        device, node = self._device, self._node
        is_alive = device.running and device.member is node
        if not (is_alive and node.needs_refit and node.generations.latest == self._generation):
            return
        if device.frozen:
            self._wait()
        elif self._refit is None:
            self._refit = Refit(node)
            self._read_archive(self._refit)
            self._wait()
        else:
            self._read_archive(self._refit)
            self._refit.finish(device.now)
            for participant in node.participants:
                participant.history.record()
            device.pump()
            device.checkpoint()

    def _read_archive(self, refit: Refit) -> None:
        store = self._device.store
        while refit.needs_archive and self._last < store.last_entry:
            entries, self._last = store.archive.read_some(self._last, store.last_entry)
            refit.learn(entries)
