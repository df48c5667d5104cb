"""The shared model comes right once what held it back has gone."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kernelmesh.schema.batch import Batch
from kernelmesh_research.trials.fleet import Fleet, SimulatedFleet
from kernelmesh_research.trials.trial import Check, Setting, Trial, relabel


def _settled_error(fleet: Fleet, unseen: Batch) -> float:
    fleet.settle()
    return float(np.mean((fleet.predict(0, unseen).shared_values - unseen.labels) ** 2))


def a_biased_node_is_retired(setting: Setting, topology: str) -> Iterator[Check]:
    sample, unseen = setting.field(500), setting.field(2000)
    for sound_rows in (400,), (400, 40), (400, 400):
        biased, wrong = len(sound_rows), setting.field(400)
        fleet = setting.fleet(sample, biased + 1, topology)
        for node, rows in enumerate(sound_rows):
            fleet.learn(node, setting.field(rows))
        fleet.learn(biased, relabel(wrong, wrong.labels + 2))
        fleet.settle()
        fleet.retire(biased)
        yield Check(f"error, from {sound_rows} labels", _settled_error(fleet, unseen), 0, 0.27)


def the_centre_is_away(setting: Setting) -> Iterator[Check]:
    sample, unseen = setting.field(500), setting.field(2000)

    def error_after(batch: Batch, has_outage: bool) -> float:
        fleet = setting.fleet(sample, 1, "fusion")
        assert isinstance(fleet, SimulatedFleet)
        network = fleet.network
        node, centre = network.members
        fleet.learn(0, batch[:20])
        network.settle()
        if has_outage:
            for member in network.members:
                member.replica.disconnect(next(iter(member.replica.links.open)), network.now)
        for start in range(20, len(batch), 20):
            fleet.learn(0, batch[start : start + 20])
            network.run_for(0.04 if start % 200 else 20)
        if has_outage:
            network.link(node, centre)
        return _settled_error(fleet, unseen)

    batches = [setting.field(820) for _ in range(3)]
    ratios = [error_after(batch, True) / error_after(batch, False) for batch in batches]
    yield Check("error, over that without the outage", np.mean(ratios), 0, 1.15)


def one_wild_label(setting: Setting) -> Iterator[Check]:
    batch, unseen, errors = setting.field(2000), setting.field(2000), []
    spoiled = relabel(batch, np.where(np.arange(len(batch)) == 1000, -127, batch.labels))
    for given in batch, spoiled:
        fleet = setting.fleet(batch[:500], 2)
        fleet.stream({0: given})
        errors.append(_settled_error(fleet, unseen))
    yield Check("error, over that without it", errors[1] / errors[0], 0, 1.1)


TRIALS: dict[str, Trial] = {
    "one wild label": one_wild_label,
    "a biased node is retired, on a mesh": partial(a_biased_node_is_retired, topology="mesh"),
    "a biased node is retired, with a centre": partial(a_biased_node_is_retired, topology="fusion"),
    "the centre is away": the_centre_is_away,
}
