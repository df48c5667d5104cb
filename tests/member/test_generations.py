"""A running fleet changes, and neither its answers nor its samples suffer."""

from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest

from kernelmesh import stored
from kernelmesh.errors import InputError, PeerError
from kernelmesh.learners.base import NodeContext, Progress
from kernelmesh.learners.registry import live_method
from kernelmesh.member.generation import Generation
from kernelmesh.member.journal import Entry
from kernelmesh.member.node import Node, Snapshot
from kernelmesh.member.refit import Refit
from kernelmesh.member.revision import Revision
from kernelmesh.member.streams import build_model
from kernelmesh.replication.ledger.ledger import GENERATION
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.conversion import convert
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.sim.network import Network
from tests.member.fleets import ADD_C, HELD_OUT, METHOD, STREAM, WITH_C, WITHOUT_C, Fleet

RESEED = Revision(settings={"seed": "1"})
DETAIL = Revision(settings={"detail": "1.5"})


@cache
def errors_with_c_all_along(rows):
    fleet = Fleet()
    fleet.deal(rows)
    fleet.network.settle()
    return fleet.errors()


def lone_node(schema=WITH_C, method=METHOD):
    model = build_model(method, schema, convert(STREAM[:300], WITH_C, schema), {})
    return Node(model, method, NodeContext("a", Random(0)))


@pytest.mark.parametrize("topology", ["mesh", "fusion", "broadcast"])
def test_an_input_is_added_with_no_rise_in_error_and_is_soon_worth_as_much(topology):
    fleet = Fleet(WITHOUT_C, topology)
    fleet.deal(2400)
    fleet.mark()
    assert fleet.revise(ADD_C, at=-1)[0] == "add the input c, a number"
    assert fleet.worst_rise(2400) < 1.1
    assert len(fleet.digests()) == 1
    assert (fleet.errors() < 1.1 * errors_with_c_all_along(4800)).all()
    assert [fleet.network.members[-1].ledger.generation_of(n.name) for n in fleet.nodes] == [1] * 4


def test_an_input_that_says_nothing_spoils_no_fit_to_exact_labels():
    def exact(batch):
        a, b, _, _ = batch.inputs.T
        return replace(batch, labels=np.sin(2 * a) + b + 0.1 * np.sin(1e4 * b))

    fleet = Fleet(replace(WITH_C, inputs=WITH_C.inputs[:2]), nodes=2, stream=exact(STREAM))
    held_out = exact(HELD_OUT[np.flatnonzero(abs(HELD_OUT.inputs[:, :2]).max(axis=1) < 2)])
    fleet.deal(2000)
    before = fleet.errors(held_out)
    fleet.revise(Revision(add=(Input("idle"),)))
    fleet.network.settle()
    node = fleet.nodes[1]
    newcomer = node.shared_model().predictor(node.model, METHOD)
    errors = newcomer.predict(held_out.inputs[:, :3]).values - held_out.labels
    assert np.mean(errors**2) < 0.04 * held_out.labels.var()
    fleet.deal(400)
    assert (fleet.errors(held_out) < 1.1 * before).all()


def test_a_poor_successor_does_not_take_over_because_it_seems_to_drift():
    fleet = Fleet(nodes=2)
    fleet.deal(800)
    fleet.revise(RESEED)
    incumbent = fleet.nodes[1].participant.incumbent
    poor = Progress(samples=400, loss=9.0, own_samples=0, is_drifting=True)
    assert not any(incumbent.is_outdone(poor, fleet.network.now + wait) for wait in (0, 10, 20))


@pytest.mark.parametrize("revision", [Revision(remove=("IDLE",)), RESEED, DETAIL])
def test_a_harmless_revision_raises_no_error_and_every_node_hands_over(revision):
    fleet = Fleet()
    fleet.deal(2000)
    fleet.mark()
    fleet.revise(revision)
    assert fleet.worst_rise(2400) < 1.1
    assert not any(node.participant.incumbent for node in fleet.nodes)


def test_a_node_does_not_go_on_serving_a_model_that_leans_on_a_removed_input():
    fleet, never_had = Fleet(), Fleet(WITHOUT_C)
    for each in (fleet, never_had):
        each.deal(2000)
    fleet.revise(Revision(remove=("c",)))
    fleet.network.settle()
    assert not any(node.participant.incumbent for node in fleet.nodes)
    assert (fleet.errors() < 1.1 * never_had.errors()).all()


def test_what_has_left_the_archives_still_reaches_a_new_generation():
    fleet = Fleet()
    fleet.deal(2000)
    fleet.mark()
    for archive in fleet.network.archives.values():
        archive.clear()
    fleet.revise(RESEED)
    fleet.network.settle()
    node = fleet.nodes[0]
    newcomer = node.shared_model().predictor(node.model, METHOD)
    assert newcomer.progress().samples == 1500
    error = np.mean((newcomer.predict(HELD_OUT.inputs).values - HELD_OUT.labels) ** 2)
    assert error < 1.25 * fleet.before[-1]
    assert fleet.worst_rise(200) < 1.1
    # The first few rows do not pass for the whole range of the inputs.
    answers = node.shared_model().predictor(node.model, METHOD).predict(HELD_OUT.inputs)
    assert np.mean((answers.values - HELD_OUT.labels) ** 2) < 1.1 * fleet.before[-1]
    assert fleet.worst_rise(800) < 1.1


def test_a_node_that_was_away_for_two_generations_brings_all_its_samples():
    fleet = Fleet(WITHOUT_C)
    fleet.deal(1600)
    fleet.mark()
    fleet.part(away := fleet.nodes[1])
    for revision in (ADD_C, RESEED):
        fleet.revise(revision)
        assert fleet.worst_rise(400) < 1.1
    assert away.generation == 0
    fleet.network.link(away, fleet.nodes[0])
    assert fleet.worst_rise(1200) < 1.1
    assert (len(fleet.digests()), away.generation) == (1, 2)
    assert away.learner.progress().own_samples == 900
    assert away.name in fleet.nodes[0].ledger.contributors()


def test_a_class_is_added_and_learned():
    two = Schema(WITH_C.inputs, "y", ("low", "high"))
    three = replace(two, classes=(*two.classes, "odd"))
    labels = np.where(STREAM.inputs[:, 1] > 1, 2.0, STREAM.inputs[:, 0] > 0)
    stream = replace(STREAM, labels=labels)
    fleet = Fleet(two, stream=stream[np.flatnonzero(labels < 2)], source=three)
    fleet.deal(800)
    assert fleet.revise(Revision(add_classes=("odd",))) == ["add the class odd"]
    assert fleet.nodes[0].predict(STREAM.inputs[:1]).probabilities.shape == (1, 3)
    fleet.stream = stream[1000:]
    fleet.deal(2000)
    for node in fleet.nodes:
        assert np.mean(node.predict(stream.inputs[-1000:]).values == labels[-1000:]) > 0.93


def rivals(first, second):
    fleet = Fleet(WITHOUT_C)
    fleet.deal(400)
    fleet.part(*fleet.nodes[:2])
    fleet.revise(first, at=0)
    fleet.revise(second, at=3)
    fleet.deal(200)
    fleet.network.link(fleet.nodes[1], fleet.nodes[2])
    assert len(fleet.digests()) == 1
    return fleet, [problem for node in fleet.nodes for problem in node.problems]


def test_a_revision_that_loses_to_another_is_applied_again():
    fleet, problems = rivals(ADD_C, DETAIL)
    assert problems == []
    for node in fleet.nodes:
        assert (node.generation, node.model.schema) == (2, WITH_C)
        assert '"detail":1.5' in node.model.settings


def test_one_that_cannot_be_applied_again_is_reported():
    fleet, [problem] = rivals(Revision(remove=("a", "b")), Revision(remove=("idle", "b")))
    assert "lost to another" in problem
    assert "the fleet has no input 'b'" in problem
    assert {node.generation for node in fleet.nodes} == {1}
    fleet.revise(DETAIL, at=1)  # as another that had lost would be
    assert [each for node in fleet.nodes for each in node.problems] == [problem]
    for member in fleet.nodes:
        member.replica.act(fleet.network.now + 90_000)
    assert not any(node.problems for node in fleet.nodes)


def test_a_revision_is_made_again_with_its_scales_and_without_keeping_its_rows():
    fleet = Fleet(WITHOUT_C, nodes=2)
    fleet.part(first := fleet.nodes[0])
    fleet.revise(ADD_C)
    assert ADD_C.sample["c"][:1].tobytes() not in stored.encode(first.generations.proposals)
    for revision in (DETAIL, RESEED):
        fleet.revise(revision, at=1)
    fleet.network.link(*fleet.nodes)
    fleet.network.settle()
    a, _, _, c = fleet.nodes[1].generations.recipe.draw(1000).T
    assert 48 < c.mean() < 52 and 8 < c.std() < 12 and np.corrcoef(a, c)[0, 1] > 0.7


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
def test_forgotten_labels_leave_the_model_as_if_they_had_never_come(topology):
    def doubled(node, batch):
        return replace(batch, labels=2 * batch.labels)

    fleet, clean = Fleet(topology=topology, nodes=2), Fleet(topology=topology, nodes=2)
    for each, change in ((fleet, doubled), (clean, lambda node, batch: batch[:0])):
        each.deal(1200)
        each.deal(800, change)
        each.network.settle()
    assert fleet.errors()[-1] > 2 * clean.errors()[-1]
    fleet.forget(fleet.nodes[0], 1200, 2000)
    fleet.network.settle()
    assert (fleet.errors() < 1.05 * clean.errors()).all()


def test_forgetting_costs_the_other_nodes_none_of_their_samples():
    fleet = Fleet(nodes=3)
    fleet.deal(1500)
    fleet.network.archives[fleet.nodes[1]].clear()
    fleet.revise(RESEED)
    fleet.network.settle()
    fleet.forget(fleet.nodes[0], 0, 1e9)
    fleet.network.settle()
    assert [node.learner.progress().own_samples for node in fleet.nodes] == [0, 500, 0]
    assert fleet.errors().max() < 2 * errors_with_c_all_along(4800).max()


def test_once_its_only_reference_forgets_everything_a_fleet_says_that_it_is_untrained():
    fleet = Fleet(nodes=2)
    fleet.deal(400)
    fleet.forget(fleet.nodes[0], 0, 1e9)
    fleet.network.settle()
    for node in fleet.nodes:
        assert node.predict(STREAM.inputs[:1]).doubts[0][0].kind == "untrained"


def test_a_fleet_keeps_its_model_until_the_node_that_forgets_has_learned_the_rest():
    fleet = Fleet(nodes=2)
    fleet.deal(800)
    fleet.network.settle()
    fleet.mark()
    (node, _), archive = fleet.nodes, fleet.network.archives[fleet.nodes[0]]
    node.generations.observers.clear()
    node.forget()
    fleet.network.run_for(120)
    assert fleet.errors()[-1] == fleet.before[-1]
    refit = Refit(node)
    refit.learn(archive[10:])
    refit.finish(fleet.network.now)
    assert (len(fleet.digests()), fleet.nodes[1].generation) == (1, 1)
    assert (node.score.samples, node.score.exact.samples, node.score.loss) == (300, 0, 0)


def test_a_sample_that_waits_across_a_revision_gets_its_label():
    node = lone_node(WITHOUT_C)
    node.learn(Batch(np.ones((1, 3)), np.array([np.nan]), ("x",)), 0.0)
    node.generations.revise(ADD_C, 0.0)
    Refit(node).finish(0.0)
    assert node.learn(Batch(np.full((1, 4), np.nan), np.ones(1), ("x",)), 0.0).learned == 1


def test_a_node_that_is_saved_at_any_stage_carries_on_as_it_would_have():
    def check_copy():
        copy = lone_node(WITHOUT_C)
        copy.replica.load(node.replica.save())
        copy.load(stored.decode(stored.encode(node.save()), Snapshot))
        assert (copy.generation, copy.needs_refit) == (node.generation, node.needs_refit)
        batch = convert(HELD_OUT[:50], WITH_C, node.model.schema)
        assert np.array_equal(copy.predict_batch(batch).values, node.predict_batch(batch).values)

    node, entry = lone_node(WITHOUT_C), Entry(convert(STREAM[:500], WITH_C, WITHOUT_C))
    node.learn(entry.batch, 0.0)
    node.generations.revise(ADD_C, 0.0)
    check_copy()
    refit = Refit(node)
    refit.learn([(entry, WITHOUT_C)])
    refit.finish(0.0)
    assert node.participant.incumbent
    check_copy()


@pytest.mark.parametrize("job", ["watch", "forecast", "targets"])
def test_the_other_jobs_take_a_new_input_and_a_new_setting(job):
    changes = {
        "watch": {"target": ""},
        "forecast": {"horizons": ("2h",), "step_s": 3600.0, "time": "time"},
        "targets": {"other_targets": ("b",)},
    }[job]
    before, after = replace(WITHOUT_C, **changes), replace(WITH_C, **changes)
    method = live_method("watch") if job == "watch" else METHOD
    stream = replace(STREAM, times=3600 * STREAM.times)
    network = Network(
        build_model(method, before, convert(stream[:300], after, before), {}), method, 2, "mesh"
    )
    for start, revision in ((0, ADD_C), (200, Revision(settings={"bytes_per_hour": "9000000"}))):
        for node in network.nodes:
            network.learn(node, convert(stream[start : start + 200], after, node.model.schema))
        network.nodes[0].generations.revise(revision, network.now)
        network.settle()
    for node in network.nodes:
        assert (node.model.schema, node.replica.budget.bytes_per_hour) == (after, 9_000_000)
        assert len(node.ledger.contributors()) == 2
        assert np.isfinite(network.learn(node, stream[400:420]).estimate.values).all()


@pytest.mark.parametrize("revision", [ADD_C, Revision(remove=("a",))])
def test_a_forecast_loses_nothing_by_a_revision_at_a_node_with_no_archive(revision):
    changes = {"horizons": ("1h",), "step_s": 3600.0, "time": "time"}
    before, after = replace(WITHOUT_C, **changes), replace(WITH_C, **changes)
    daily = 3 * np.sin(STREAM.times * np.pi / 12) + 0.3 * STREAM.inputs[::-1, 0]
    stream = replace(STREAM, labels=daily, times=3600 * STREAM.times)
    model = build_model(METHOD, before, convert(stream[:300], after, before), {})
    errors = []
    for is_revised in (False, True):
        (node,) = (network := Network(model, METHOD, 1, None)).nodes
        node.learn(convert(stream[:500], after, before), network.now)
        network.settle()
        if is_revised:
            node.generations.revise(revision, network.now)
            network.settle()
        forecasts = network.learn(node, convert(stream[500:540], after, node.model.schema))
        errors.append(np.mean((forecasts.estimate.values[:, 0] - daily[501:541]) ** 2))
    assert errors[1] < 1.1 * errors[0]


def test_a_generation_of_twenty_inputs_takes_under_two_kilobytes():
    schema = Schema(tuple(Input(f"sensor_{at}") for at in range(20)), "y")
    inputs = np.random.default_rng(0).lognormal(size=(500, 20))
    model = build_model(METHOD, schema, Batch(inputs, inputs[:, 0]), {})
    node = Node(model, METHOD, NodeContext("a", Random(0)))
    node.generations.revise(RESEED, 0.0)
    assert 200 < len(node.ledger.whole(GENERATION)) < 2000


@pytest.mark.parametrize(
    ("revision", "words"),
    [
        (Revision(), "changes nothing"),
        (Revision(settings={"detail": "1"}), "changes nothing"),
        (Revision(add=(Input("A"),)), "already has a column 'A'"),
        (Revision(add=(Input("x" * 5000),)), "cannot be the name of an input"),
        (Revision(remove=("y",)), "is a target"),
        (Revision(remove=("z",)), "has no input 'z'"),
        (Revision(remove=WITH_C.names), "with no input"),
        (Revision(add_classes=("z",)), "has no classes"),
        (Revision(settings={"detail": "1000"}), "bad setting"),
        (Revision(settings={"bytes_per_hour": "9" * 30}), "bad setting"),
        (Revision(settings={"colour": "red"}), "unknown setting"),
        (Revision(settings={"bytes_per_hour": "5"}), "cannot keep one link up"),
    ],
)
def test_a_revision_that_makes_no_sense_is_refused(revision, words):
    node = lone_node()
    with pytest.raises(InputError, match=words):
        node.generations.revise(revision, 0.0)
    assert not node.needs_refit


def test_a_published_method_is_not_revised():
    with pytest.raises(InputError, match="runs as it was published"):
        lone_node(method=live_method("omkl")).generations.revise(RESEED, 0.0)


@pytest.mark.parametrize(
    "generation",
    [Generation(1, b"no recipe"), Generation(1, settings=(("detail", "-1"),)), Generation()],
)
def test_a_generation_that_cannot_run_changes_nothing(generation):
    node = lone_node()
    with pytest.raises(PeerError, match="cannot be run here"):
        node.replica.merge(GENERATION, generation.rank, stored.encode(generation), 0.0)
    assert not node.needs_refit
    assert GENERATION not in node.ledger.entries


@pytest.mark.parametrize("revision", [RESEED, DETAIL])
def test_a_stream_that_drifts_is_still_followed_across_a_revision(revision):
    drifting = replace(STREAM, labels=STREAM.labels + np.sin(STREAM.times / 400))

    fleet, control = Fleet(stream=drifting), Fleet(stream=drifting)
    errors = {fleet: 0.0, control: 0.0}  # at the node without labels
    for each in errors:
        each.deal(2000)
    fleet.revise(revision)
    for each in [*errors] * 30:
        each.deal(40)
        errors[each] += each.errors(drifting[each.dealt : each.dealt + 20])[-1]
    assert errors[fleet] < 1.1 * errors[control]


def test_no_answer_warns_of_an_input_that_was_removed():
    schema = replace(WITH_C, inputs=(*WITH_C.inputs, Input("mode", Kind.CATEGORY, ("on", "off"))))
    stream = replace(STREAM, inputs=np.column_stack([STREAM.inputs, STREAM.times % 2]))
    fleet = Fleet(schema, stream=stream, source=schema)
    fleet.deal(1200)
    fleet.revise(Revision(remove=("mode",)))
    assert fleet.nodes[0].participant.incumbent
    assert fleet.nodes[0].predict(np.array([[0, 0, 0, 50.0]])).row_doubts()[0] == ()
