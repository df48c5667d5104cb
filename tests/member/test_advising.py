"""A fleet's own refit gives no value away, undoes nothing, and cannot stop a node."""

import asyncio
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from kernelmesh.learners.consensus import learner
from kernelmesh.member import generation
from kernelmesh.member.advising import Adviser
from kernelmesh.member.revision import Revision
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input
from kernelmesh_node import advising
from tests.member.fleets import HELD_OUT, STREAM, WITHOUT_C, Fleet

FAR_OFF = Batch(100 * STREAM.inputs[:300], 100 * STREAM.labels[:300])
DETAIL = Revision(settings={"detail": "1.5"})


def far_off_fleet(nodes, topology="mesh"):
    return Fleet(topology=topology, nodes=nodes, stream=FAR_OFF)


def node_with_a_search_due():
    fleet = far_off_fleet(1)
    adviser = Adviser(node := fleet.nodes[0])
    node.learn(STREAM[:300], fleet.network.now)
    return fleet, node, adviser


def test_an_input_with_a_few_values_is_not_described():
    fleet, inputs = far_off_fleet(1), STREAM.inputs[:300].copy()
    inputs[:, 2] = np.nan
    inputs[[5, 15], 2] = 1234.5, 1237.25
    generations = (node := fleet.nodes[0]).generations
    before = generations.recipe.columns[2].marginal
    fleet.network.learn(node, Batch(inputs, STREAM.labels[:300]))
    assert (generations.latest.number, generations.recipe.columns[2].marginal) == (1, before)


@pytest.mark.parametrize("meanwhile", ["forgetting", "revising", "revised"])
def test_what_a_search_finds_is_dropped_if_an_admin_came_between(meanwhile):
    fleet, node, adviser = node_with_a_search_due()
    recipe = adviser.due_search(fleet.network.now)()
    if meanwhile == "forgetting":
        node.forget()
    else:
        node.generations.revise(DETAIL, fleet.network.now)
    if meanwhile == "revised":
        fleet.network.settle()
    assert recipe and not adviser.propose(recipe, fleet.network.now)
    assert not node.generations.latest.recipe


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
def test_a_node_that_is_cut_off_refits_only_once_it_has_heard_of_a_revision(topology):
    fleet = far_off_fleet(2, topology)
    network, away = fleet.network, fleet.nodes[0]
    network.run_for(120)  # an idle member makes itself known after a while
    fleet.part(away)
    fleet.revise(DETAIL, at=-1)
    network.learn(away, STREAM[:300])
    assert away.generations.latest.number == 0
    network.link(away, network.members[-1])
    network.settle()
    network.learn(away, STREAM[300:301])
    latest = away.generations.latest
    assert (latest.number, dict(latest.settings)) == (2, DETAIL.settings)


@pytest.mark.parametrize("unit", [1, 1000])
def test_an_input_that_is_added_with_no_sample_soon_has_its_scale(unit):
    stream, held_out = (replace(b, inputs=b.inputs * [1, 1, 1, unit]) for b in (STREAM, HELD_OUT))
    fleet = Fleet(WITHOUT_C, stream=stream)
    fleet.deal(1200)
    before, scales = fleet.errors(held_out), fleet.nodes[0].generations.recipe.columns
    fleet.revise(Revision(add=(Input("c"),)))
    for _ in range(7):
        fleet.deal(200)
        assert (fleet.errors(held_out) < 1.1 * before).all()
    assert (fleet.errors(held_out) < 0.5 * before).all()
    kept = fleet.nodes[0].generations.recipe.columns[:3]
    assert [each.marginal for each in kept] == [each.marginal for each in scales]


def advise_until(condition, node, adviser, monkeypatch):
    async def run():
        writer, driver = SimpleNamespace(lock=asyncio.Lock()), SimpleNamespace(pump=lambda: None)
        service = SimpleNamespace(writer=writer, driver=driver)
        task = asyncio.create_task(advising._advise(service, node, adviser))
        async with asyncio.timeout(60):
            while not (condition() or task.done()):
                await asyncio.sleep(0.01)
        assert not task.done()

    monkeypatch.setattr(advising, "_PERIOD_S", 0.001)
    asyncio.run(run())


def test_a_search_that_fails_does_not_stop_the_node(monkeypatch, caplog):
    _, node, adviser = node_with_a_search_due()
    monkeypatch.setattr(learner, "better_recipe", lambda *_: np.linalg.inv(np.zeros((2, 2))))
    advise_until(lambda: "Singular matrix" in caplog.text, node, adviser, monkeypatch)


def test_predictions_do_not_wait_while_a_proposal_is_derived(monkeypatch):
    def check_model(*_):
        threads.append(threading.current_thread())

    (_, node, adviser), threads = node_with_a_search_due(), []
    monkeypatch.setattr(generation, "check_model", check_model)
    advise_until(lambda: node.needs_refit, node, adviser, monkeypatch)
    assert threads and threading.main_thread() not in threads
