"""The demo's fleet of real processes."""

import asyncio

import pytest

from kernelmesh.sim import fleet
from tests.support.fleet import make_model


@pytest.mark.parametrize("topology", ["broadcast", "fusion-udp"])
def test_a_fleet_is_spawned_before_any_channel_opens_and_then_agrees(topology, monkeypatch):
    """Where Python forks to spawn, gRPC's threads would abort the child."""
    calls = []

    def noting(name, function):
        return lambda *arguments: calls.append(name) or function(*arguments)

    for name in ("_spawn", "open_channel"):
        monkeypatch.setattr(fleet, name, noting(name, getattr(fleet, name)))

    async def run():
        async with fleet.local_fleet(make_model(), 2, topology) as running:
            while not all(status.peers_connected for status in await running.statuses()):
                await asyncio.sleep(0.1)
            return await running.wait_until_settled()

    statuses = asyncio.run(run())
    assert calls == ["_spawn"] * len(statuses) + ["open_channel"] * len(statuses)
    assert len({status.shared_digest for status in statuses}) == 1
