"""The shared model comes right without new samples, once what held it back has gone."""

import pytest

from kernelmesh.learners.consensus import METHOD
from kernelmesh.schema.batch import Batch
from kernelmesh.sim.network import Network
from tests.support.sensors import excess, readings, schema_for

pytestmark = pytest.mark.filterwarnings("error")
MODEL = METHOD.build_model(schema_for(3), readings(500), {})
UNSEEN = readings(2000, seed=99)


def settled_excess(network):
    network.run_for(10)
    network.settle()
    return excess(network.nodes[0].predict(UNSEEN.inputs).shared_values, UNSEEN)


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
@pytest.mark.parametrize("healthy_rows", [(400,), (400, 40), (400, 400)])
def test_a_retired_origin_leaves_no_bias(topology, healthy_rows):
    network = Network(MODEL, METHOD, len(healthy_rows) + 1, topology)
    *healthy, biased = network.nodes
    for seed, (node, rows) in enumerate(zip(healthy, healthy_rows, strict=True), 1):
        node.learn(readings(rows, seed), network.now)
    wrong = readings(400, seed=9)
    biased.learn(Batch(wrong.inputs, wrong.labels + 2), network.now)
    assert settled_excess(network) > 5
    network.stop(biased)
    network.members[-1].replica.retire(biased.name, network.now)
    assert settled_excess(network) < 3


def test_steps_taken_while_the_centre_was_away_leave_no_harm():
    def excess_after(has_outage, seed):
        network = Network(MODEL, METHOD, 1, "fusion")
        (node, centre), batch = network.members, readings(820, seed)
        node.learn(batch[:20], network.now)
        network.settle()
        if has_outage:
            for member in network.members:
                member.replica.disconnect(next(iter(member.replica.links.open)), network.now)
        for start in range(20, len(batch), 20):
            node.learn(batch[start : start + 20], network.now)
            network.run_for(0.1 if start % 200 else 20)
        if has_outage:
            network.link(node, centre)
        return settled_excess(network)

    ratios = [excess_after(True, seed) / excess_after(False, seed) for seed in (1, 2, 3)]
    assert sum(ratios) / 3 < 1.15
