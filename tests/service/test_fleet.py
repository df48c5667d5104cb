"""Real nodes, linked."""

import pytest

from kernelmesh.learners.consensus import METHOD
from kernelmesh.schema.batch import Batch
from tests.support.fleet import eventually, kernelmesh, make_batch, make_model, wait_for_agreement


@pytest.mark.parametrize("has_centre", [False, True])
def test_a_late_node_with_no_data_predicts_with_the_shared_model(fleet, has_centre):
    centre = fleet.add("fusion") if has_centre else None
    a = fleet.add("a", fusion=centre)
    b = fleet.add("b", fusion=centre, peers=[] if centre else [a])
    a.learn(make_batch(400, seed=1))
    b.learn(make_batch(400, seed=2))
    late = fleet.add("late", fusion=centre, peers=[] if centre else [b])
    wait_for_agreement(*fleet.processes)
    assert late.status().samples == 0
    assert late.error_on(make_batch(300, seed=3)) < 0.1


def test_a_fleet_whose_model_file_is_far_off_refits_itself(fleet):
    sample = make_batch(300)
    far_off = Batch(100 * sample.inputs, 100 * sample.labels)
    fleet.use_model(METHOD.build_model(make_model().schema, far_off, {}))
    a = fleet.add("a")
    b = fleet.add("b", peers=[a])
    a.learn(make_batch(1000, seed=1))
    eventually(lambda: b.status().generation == 1)
    a.learn(make_batch(3000, seed=2))
    eventually(lambda: b.error_on(make_batch(300, seed=3)) < 0.1)


def test_another_model_file_is_refused_and_both_ends_name_both(fleet):
    a = fleet.add("a")
    other = make_model(seed=1)
    fleet.use_model(other)
    b = fleet.add("b", peers=[a])
    b.learn(make_batch(100))
    for end in (a, b):
        eventually(lambda end=end: other.digest.hex() in end.log())
        assert a.status().model_digest in end.log()
    assert a.status().origins == 0
    assert "same file" in b.status().problems[0]


def test_mutual_tls_links_nodes_enrolled_at_different_times(fleet, tmp_path):
    for name in "ab":
        assert kernelmesh("enroll", name, "--fleet", tmp_path / "fleet").returncode == 0
    a = fleet.add("a", tls=tmp_path / "fleet/a")
    b = fleet.add("b", tls=tmp_path / "fleet/b", peers=[a])
    a.learn(make_batch(300))
    wait_for_agreement(a, b)
    assert b.error_on(make_batch(300, seed=3)) < 0.2


def test_a_node_given_its_own_address_as_a_peer_ignores_it(fleet):
    a = fleet.add("a", start=False)
    a.arguments += ["--peer", a.address]
    b = fleet.add("b", peers=[a.start()])
    a.learn(make_batch(100))
    wait_for_agreement(a, b)
    assert (a.status().peers_connected, list(a.status().problems)) == (1, [])
    assert "WARNING" not in a.log()
