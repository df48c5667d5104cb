"""`bytes_per_hour` is a hard limit, and one that is too small is never silent."""

import numpy as np
import pytest

from kernelmesh.errors import InputError
from kernelmesh.replication.ledger.ledger import Key
from tests.faults.verdict import busiest_hour, check_agreement
from tests.replication.bench import FIRST, feed_all, fleet, make_member, samples_held, whole

HOUR_S = 3600


@pytest.mark.parametrize("method", ["tally", "omkl"])
@pytest.mark.parametrize(
    ("topology", "budget"), [("mesh", 25_000), ("line", 20_000), ("fusion", 11_000)]
)
def test_the_budget_holds_in_every_hour_while_learning_goes_on(topology, budget, method):
    world, devices = fleet(topology, 4, method, bytes_per_hour=budget)
    nodes = devices[:4]
    feed_all(world, rounds=80, gap_s=HOUR_S / 40)
    for _ in range(3):
        before = samples_held(devices[-1])
        feed_all(world, rounds=60, gap_s=HOUR_S / 40)
        assert all(samples_held(devices[-1])[node.name] > before[node.name] for node in nodes)
    assert budget / 3 < max(map(busiest_hour, nodes)) <= budget
    # An update for every sample would not have fitted.
    assert any(node.member.replica.origin.version(0).sequence < 200 for node in nodes)
    assert [dial.connections for dial in world.dials] == [1] * len(world.dials)
    assert not any(node.member.problems for node in nodes)
    world.run_for(3 * HOUR_S)
    check_agreement(world)


def test_a_link_that_keeps_breaking_cannot_overspend_at_either_end():
    world, devices = fleet("line", 2, bytes_per_hour=20_000)
    for _ in range(200):
        feed_all(world, gap_s=40)
        for device in devices:
            for end in list(device.ends.values()):
                end.reset()
    assert world.dials[0].connections > 5
    assert all(busiest_hour(device) <= 20_000 for device in devices)


def test_a_budget_that_is_set_later_also_spares_the_answers():
    world, (a, b) = fleet("line", 2)
    for device in a, b:
        device.member.replica.limit_bytes(100_000)
    world.run_for(HOUR_S)
    before = b.member.replica.frames_sent
    for _ in range(20):
        a.feed()
        world.run_for(90)
    assert samples_held(b)[a.name] == 20
    assert b.member.replica.frames_sent - before < 10


def test_a_budget_too_small_for_any_link_is_refused():
    with pytest.raises(InputError, match=r"bytes_per_hour=3000.*at least 10000"):
        make_member(bytes_per_hour=3000)


def test_a_budget_too_small_for_every_link_is_reported_and_keeps_the_others_up():
    world, (hub,) = fleet("line", 1, bytes_per_hour=10_000)
    dials = [world.link(world.add(f"p{index}"), hub) for index in range(6)]
    world.run_for(5 * HOUR_S)
    links = set(hub.member.replica.links.open)
    world.run_for(2 * HOUR_S)
    assert 0 < len(links) < len(dials) and links <= set(hub.member.replica.links.open)
    assert "no room for another connection" in hub.member.problems[0]
    assert busiest_hour(hub) <= 10_000


@pytest.mark.parametrize("stranger_dials", [False, True])
def test_a_link_that_is_always_refused_does_not_use_up_the_budget(stranger_dials):
    world, (a, b) = fleet("line", 2, bytes_per_hour=40_000)
    namesake = world.add(a.name)
    world.link(*((namesake, a) if stranger_dials else (a, namesake)))
    for _ in range(4):
        before = samples_held(b).get(a.name, 0)
        for _ in range(30):
            a.feed()
            world.run_for(120)
        assert samples_held(b)[a.name] >= before + 29


def with_large_origin(size):
    world, (a,) = fleet("line", 1, bytes_per_hour=20_000, size=size)
    values = np.random.default_rng(0).integers(1 << 30, size=size)
    a.member.ledger.merge(Key(0, "large"), FIRST, whole(a.member, "large", values=values).body)
    b = world.add("n1")
    world.link(b, a)
    return world, a, b


def test_an_update_that_can_never_fit_is_reported_and_blocks_no_other():
    world, a, b = with_large_origin(5000)
    feed_all(world, rounds=3, gap_s=HOUR_S)
    assert samples_held(b) == {"n0": 3, "n1": 3}
    assert "bytes_per_hour=20000 has no room for an update of" in a.member.problems[0]


def test_small_updates_to_one_peer_do_not_starve_a_large_one_to_another():
    world, a, b = with_large_origin(1500)
    feed_all(world, rounds=60, gap_s=120)
    late = world.add("n2")
    world.link(late, a)
    feed_all(world, rounds=120, gap_s=120)
    assert "large" in samples_held(b) and "large" in samples_held(late)
    assert busiest_hour(a) <= 20_000


def test_a_restart_does_not_refill_the_budget():
    world, (a, _) = fleet("line", 2, bytes_per_hour=10_000)
    feed_all(world, rounds=100, gap_s=20)
    a.checkpoint()
    a.stop()
    a.start()
    assert not a.member.replica.can_afford_link(a.now)
    assert a.member.replica.can_afford_link(a.now + HOUR_S + 60)


def test_the_budget_holds_for_a_node_that_crashes_again_and_again():
    world, (a, b) = fleet("line", 2, bytes_per_hour=20_000)
    for _ in range(100):
        a.feed()
        a.stop()
        a.start()
        world.run_for(100)
    assert 10_000 < busiest_hour(a) <= 20_000
    assert samples_held(b)[a.name] > 30
