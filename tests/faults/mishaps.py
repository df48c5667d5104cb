"""The things that go wrong. Each strikes one device that is awake."""

from collections.abc import Callable
from itertools import product

from kernelmesh.member.revision import Revision
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.schema.schema import Input
from tests.faults.device import Device
from tests.faults.disk import Disk
from tests.faults.world import World

# Some mishaps end at once, some within the wait for an answer, and some outlast a heartbeat.
_DURATIONS_S = (0.01, 0.3, 3.0, 20.0, 100.0, 800.0)
_MOST_DEVICES = 9
_MOST_REVISIONS = 5


class Mishaps:
    def __init__(self, world: World) -> None:
        self.over_at = 0.0  # when the last of those so far will have ended
        self._world = world
        self._random = world.random
        self._backups: dict[Device, Disk] = {}
        self._revisions = 0

    def menu(self) -> list[Callable[[Device], None]]:
        return [
            *(self.retry, self.fail_write, self.back_up, self.crash, self.crash_while_writing),
            *(self.wipe, self.roll_back, self.clone, self.freeze),
            *(self.break_link, self.half_open, self.partition, self.dial_twice),
            *(self.join, self.depart, self.retire),
            *((self.replay, self.fade, self.overhear) if self._world.ether else ()),
        ]

    def revisions(self) -> list[Callable[[Device], None]]:
        return [self.revise, self.revise_on_both_sides, self.crash_halfway, self.revise_and_wipe]

    def revise(self, device: Device) -> None:
        """Each is unlike all the others, so that one that loses can always be applied again."""
        if device.awake and not device.silenced and self._revisions < _MOST_REVISIONS:
            self._revisions += 1
            new_input = Revision(add=(Input(f"z{self._revisions}"),))
            setting = Revision(settings={"detail": f"1.{self._revisions}"})
            device.revise(self._random.choice([new_input, new_input, setting]))

    def revise_on_both_sides(self, device: Device) -> None:
        world = self._world
        other = self._random.choice([each for each in world.devices if each is not device])
        near = [e for e in world.devices if e is not other and self._random.random() < 0.5]
        far = [each for each in world.devices if each not in (device, *near)]
        pairs = [*product([device, *near], far), *product(far, [device, *near])]
        world.cut.update(pairs)
        self._later(lambda: [world.mend(*pair) for pair in pairs])
        self.revise(device)
        self.revise(other)

    def crash_halfway(self, device: Device) -> None:
        """While the revision is saved or spreads, or a node refits or saves its refit."""
        victim = self._random.choice(self._world.devices)
        victim.disk.next_write = self._random.choice([None, "kept", "lost"])
        self.revise(device)
        self._world.run_for(self._random.choice([0.0, 0.05, 0.15, 5.0]))
        if victim.awake:
            self.crash(victim)

    def revise_and_wipe(self, device: Device) -> None:
        """The centre loses its disk, or else the node that made the revision does."""
        self.revise(device)
        self._world.run_for(self._random.choice([0.0, 0.05, 5.0, 30.0]))
        victim = next((each for each in self._world.devices if each.name == CENTRE), device)
        if victim.awake:
            self.wipe(victim)

    def retry(self, device: Device) -> None:
        device.submit_again(self._random.randrange(4))

    def fail_write(self, device: Device) -> None:
        self._cut_write_short(device)
        device.submit_again(0)

    def back_up(self, device: Device) -> None:
        self._backups[device] = device.disk.copy()
        device.checkpoint()

    def crash(self, device: Device) -> None:
        self._backups.setdefault(device, device.disk.copy())
        device.stop(power_cut=self._random.random() < 0.5)
        self._later(self._restart, device)

    def crash_while_writing(self, device: Device) -> None:
        self._cut_write_short(device)
        self.crash(device)

    def wipe(self, device: Device) -> None:
        self.crash(device)
        device.disk = Disk()

    def roll_back(self, device: Device) -> None:
        self.crash(device)
        device.disk = self._backups[device].copy()

    def clone(self, device: Device) -> None:
        disk = self._random.choice([device.disk, self._backups.get(device, Disk())])
        if device.name != CENTRE:
            self._add(device.name, disk.copy())

    def freeze(self, device: Device) -> None:
        device.frozen = True
        self._later(device.thaw)

    def break_link(self, device: Device) -> None:
        if device.ends:
            end = self._random.choice(list(device.ends.values()))
            end.reset()
            self._later(end.far.reset)

    def half_open(self, device: Device) -> None:
        if device.ends:
            self._random.choice(list(device.ends.values())).deaf = True

    def partition(self, device: Device) -> None:
        """Cut the device off from some of the others, one way or both."""
        world = self._world
        for other in world.devices:
            for pair in ((device, other), (other, device)):
                if self._random.random() < 0.6:
                    world.cut.add(pair)
                    self._later(world.mend, *pair)

    def replay(self, device: Device) -> None:
        if (ether := self._world.ether) and ether.recorded:
            for each in self._random.choices(ether.recorded, k=10):
                self._later(ether.deliver, *each)

    def fade(self, device: Device) -> None:
        if ether := self._world.ether:
            ether.loss = self._random.choice([0.3, 0.6, 0.9])

    def overhear(self, device: Device) -> None:
        """For good, the device hears one that cannot hear it."""
        world, other = self._world, self._random.choice(self._world.devices)
        if world.ether and not world.has_centre and other.name != device.name:
            world.ether.join_one_way(other, device)

    def dial_twice(self, device: Device) -> None:
        world = self._world
        if dials := [dial for dial in world.dials if device in (dial.dialler, dial.acceptor)]:
            dial = self._random.choice(dials)
            pair = dial.dialler, dial.acceptor
            world.link(*(pair if world.has_centre else reversed(pair)))

    def join(self, device: Device) -> None:
        self._add(f"n{len(self._world.devices)}", Disk())

    def depart(self, device: Device) -> None:
        if device.name != CENTRE:
            device.stop(power_cut=self._random.random() < 0.5)

    def retire(self, device: Device) -> None:
        name = self._random.choice(self._world.devices).name
        if name not in (device.name, CENTRE):
            device.retire(name)

    def _add(self, name: str, disk: Disk) -> None:
        world = self._world
        if len(world.devices) < _MOST_DEVICES:
            others = [each for each in world.devices if world.has_centre == (each.name == CENTRE)]
            device = world.add(name, disk)
            for other in self._random.sample(others, min(len(others), self._random.randint(1, 2))):
                world.link(device, other)

    def _cut_write_short(self, device: Device) -> None:
        device.disk.next_write = "kept" if self._random.random() < 0.5 else "lost"
        if device.name == CENTRE or self._random.random() < 0.3:
            device.checkpoint()
        else:
            device.feed(2)

    def _restart(self, device: Device) -> None:
        if self._random.random() < 0.1:
            device.disk.next_write = "lost"  # so the new incarnation is never saved
        device.start()
        device.submit_again(0)

    def _later(self, action: Callable[..., None], *arguments: object) -> None:
        delay_s = self._random.choice(_DURATIONS_S) * self._random.uniform(0.5, 1)
        self.over_at = max(self.over_at, self._world.now + delay_s)
        self._world.after(delay_s, action, *arguments)
