"""Whole fleets on simulated datagram links, beside a mesh."""

from functools import cache
from random import Random

import pytest

from kernelmesh.learners.registry import live_method
from kernelmesh.replication.datagram.joining import join
from kernelmesh.sim.air import Air
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import deal
from kernelmesh.sim.topology import MEDIA, edges
from tests.replication.bench import make_member
from tests.support.fleet import SCHEMA, make_batch


@cache
def run(topology):
    networks, interval_s = set(), 600 if topology == "lora" else 0.1
    stream, method = deal(SCHEMA, make_batch(2000), 8), live_method("consensus")
    result = simulate(stream, method, {}, topology, interval_s, lambda _, net: networks.add(net))
    return result.summary(), {each.replica.shared_digest() for each in networks.pop().members}


@pytest.mark.parametrize(("topology", "margin"), [("broadcast", 1.05), ("lora", 1.1)])
def test_a_fleet_learns_as_on_a_mesh_and_ends_with_one_model(topology, margin):
    figures, digests = run(topology)
    assert figures["error_second_half"] < margin * run("mesh")[0]["error_second_half"]
    assert len(digests) == 1


@pytest.mark.parametrize("topology", ["broadcast", "fusion-udp"])
def test_udp_carries_far_less_than_raw_samples_would(topology):
    figures, digests = run(topology)
    assert 0 < figures["wire_bytes_per_sample"] < figures["raw_wire_bytes_per_sample"] / 3
    assert len(digests) == 1


def test_the_ends_of_the_radio_fleet_are_three_hops_apart():
    pairs, reached, hops = edges("lora", 20), {0}, 0
    while 19 not in reached:
        reached, hops = {each for pair in pairs if reached & {*pair} for each in pair}, hops + 1
    assert hops == 3


@pytest.mark.parametrize(("gap_s", "heard"), [(0.1, 0), (1.0, 2)])
def test_frames_that_overlap_at_a_receiver_are_both_lost(gap_s, heard):
    ends = [join(make_member(name).replica, MEDIA["lora"], Random(0), 0.0) for name in "abc"]
    air = Air(ends, [[1], [0, 2], [1]], loss=0.0)
    air.run([ends[0]], 5000)
    air.run([ends[2]], 5000 + gap_s)
    air.run([], 5005)
    assert ends[1].frames_received == heard
