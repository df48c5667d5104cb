"""HALK between real nodes."""

import numpy as np

from kernelmesh.schema.batch import Batch
from tests.support.fleet import eventually, make_batch, make_model


def test_near_nodes_are_drawn_together_and_outlast_each_others_death(fleet):
    fleet.use_model(make_model("halk"))
    paris = fleet.add("paris", "--position", "48.86,2.35")
    london = fleet.add("london", "--position", "51.51,-0.13", peers=[paris])
    sydney = fleet.add("sydney", "--position", "-33.87,151.21", peers=[paris])
    eventually(lambda: paris.status().peers_connected == 2)

    # London and Sydney get the same rows, which read 2 higher than those of Paris.
    for turn in range(30):
        batch = make_batch(20, seed=turn)
        paris.learn(batch)
        for node in (london, sydney):
            node.learn(Batch(batch.inputs, batch.labels + 2))

    def offset(node):
        batch = make_batch(200, seed=99)
        return np.mean(np.array(node.predict(batch).values) - paris.predict(batch).values)

    eventually(lambda: offset(london) < offset(sydney) - 0.1)
    assert london.metric("kernelmesh_constraint_violation") > 0
    assert sydney.metric("kernelmesh_constraint_violation") == 0
    assert 0 < paris.metric("kernelmesh_dictionary_size") <= 200

    london.kill()
    eventually(lambda: paris.status().peers_connected == 1)
    paris.learn(make_batch(400, seed=50))
    assert paris.error_on(make_batch(200, seed=99)) < 0.2

    london.start()
    assert london.status().samples == 600

    def is_constrained_again():
        london.learn(Batch(batch.inputs, batch.labels + 2))
        return london.metric("kernelmesh_constraint_violation") > 0

    eventually(is_constrained_again)
