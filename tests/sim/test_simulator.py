import pytest

from kernelmesh.sim.field import simulated_field
from kernelmesh_research import contenders


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
def test_a_slow_stream_keeps_its_links_and_learns_as_a_fast_one(topology):
    stream, links = simulated_field(2000, nodes=5), []

    def count_links(_, network):
        links.append(sum(len(node.replica.neighbours) for node in network.nodes))

    slow = contenders.run("consensus", stream, {}, topology, 60.0, count_links).summary()
    fast = contenders.run("consensus", stream, {}, topology).summary()
    assert set(links) == {20 if topology == "mesh" else 5}
    assert slow["network_error"] == pytest.approx(fast["network_error"], rel=0.05)
