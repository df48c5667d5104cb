"""What must hold once the faults have ended."""

import numpy as np

from kernelmesh.member.node import Node
from kernelmesh.replication.ledger.ledger import Key, Version
from kernelmesh.replication.ledger.names import CENTRE
from tests.faults.audit import require
from tests.faults.device import Device
from tests.faults.tally import Tally
from tests.faults.world import World


def check_agreement(world: World) -> None:
    for device in world.devices:
        if device.running and device.silenced and device.name not in device.member.ledger.retired:
            has_twin = sum(each.name == device.name for each in world.devices) > 1
            require(has_twin, f"{device} took itself for a clone")
    for group in _connected_groups(world):
        require(len({each.name for each in group}) == len(group), f"a clone runs on in {group}")
        _check_ledgers(group)
        _check_generations(group)
        for device in group:
            _check_published(world, device, has_link=len(group) > 1)


def check_quiet(world: World, seconds: float) -> None:
    """Run on, and expect nothing but heartbeats and beacons."""
    devices = [device for group in _connected_groups(world) for device in group]
    before = [(each.member.ledger.revision, len(each.sent), each.ticks) for each in devices]
    dialled = [dial.end.link for dial in world.dials if dial.end]
    beats = seconds // min((link.heartbeat.interval_s for link in dialled), default=seconds) + 1
    links = [set(each.member.replica.links.open) for each in devices]
    beacons = 2 * seconds // world.ether.medium.longest_s + 1 if world.ether else 0
    world.run_for(seconds)
    for device, (revision, frames, ticks), had in zip(devices, before, links, strict=True):
        member = device.member
        require(member.ledger.revision == revision, f"{device} is still getting updates")
        require(had <= set(member.replica.links.open), f"{device} lost a link while idle")
        dials = [dial for dial in world.dials if device in (dial.dialler, dial.acceptor)]
        # Dialling a member that turns it away is not chatter.
        if len(dials) == len(had) and not (world.ether and world.ether.has_one_way):
            most = 2 * beats * len(had) + beacons * (len(devices) if device.name == CENTRE else 1)
            require(len(device.sent) - frames <= most, f"{device} is not quiet")
            require(device.ticks - ticks <= 3 * most + 1, f"{device} is not at rest")


def busiest_hour(device: Device) -> int:
    """The most wire bytes that the device sent with its present disk in any 3,600 seconds."""
    times, costs = np.array(device.sent).reshape(-1, 2).T
    totals = np.concatenate([[0], np.cumsum(costs)])
    return int((totals[np.searchsorted(times, times + 3600, "right")] - totals[:-1]).max(initial=0))


def _connected_groups(world: World) -> list[list[Device]]:
    groups = {each: [each] for each in world.devices if each.running and not each.silenced}
    pairs = [(d.dialler, d.acceptor) for d in world.dials if d.dialler.name != d.acceptor.name]
    for one, other in pairs + (world.ether.pairs if world.ether else []):
        near, far = groups.get(one), groups.get(other)
        if near and far and near is not far:
            near += far
            groups |= dict.fromkeys(far, near)
    return [group for device, group in groups.items() if group[0] is device]


def _check_ledgers(group: list[Device]) -> None:
    first = group[0].member
    for device in group:
        member = device.member
        require(
            member.replica.shared_digest() == first.replica.shared_digest(), f"{group} do not agree"
        )
        require(member.ledger.retired == first.ledger.retired, f"{group} differ on retirements")
        for source in group:
            if not device.world.has_centre or CENTRE in (device.name, source.name):
                is_held = _versions(device, source.name) == _versions(source, source.name)
                require(is_held, f"{device} lacks the latest update of {source}")


def _check_generations(group: list[Device]) -> None:
    latest = group[0].member.generations.latest
    for device in group:
        member = device.member
        require(member.generations.latest == latest, f"{group} differ on the generation")
        inputs = {each.name for each in member.model.schema.inputs}
        require(device.disk.added_inputs <= inputs, f"a revision made at {device} was lost")
        if isinstance(member, Node) and latest.number:
            require(member.running == latest, f"{device} has not refitted")
            held = member.learner.progress().own_samples
            require(held >= len(device.disk.acknowledged), f"{device} lost samples in a refit")
            for other in group:
                if not device.world.has_centre or other.name == CENTRE:
                    shown = other.member.ledger.generation_of(device.name)
                    require(shown == latest.number, f"{other} has the wrong generation of {device}")


def _versions(device: Device, origin: str) -> dict[Key, Version]:
    ledger = device.member.ledger
    return {key: ledger.version(key) for key in ledger.keys_of(origin)}


def _check_published(world: World, device: Device, has_link: bool) -> None:
    member = device.member
    require(not has_link or not member.replica.awaits_acknowledgement(), f"{device} waits for ever")
    if isinstance(member, Node):
        if not isinstance(member.learner, Tally) or member.replica.awaits_acknowledgement():
            return
        expected = member.learner.sums
    elif world.method.learner is Tally:
        nodes = [name for name in member.ledger.contributors() if name != CENTRE]
        expected = world.pooling.pool(member.ledger.contributions(nodes))
    else:
        return
    require((member.replica.published().vector == expected).all(), f"{device} holds something back")
