"""Fleets with few references, of which some break, move or are wiped."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.schema.batch import Batch
from kernelmesh_research.trials.trial import Check, Setting, Trial, error, relabel, warned

Fault = Callable[[Floats], Floats]
FAULTS: dict[str, Fault] = {
    "code": lambda labels: 0 * labels - 200,
    "gain": lambda labels: 20 + 1.7 * (labels - 20),
    "offset": lambda labels: labels + 1,
    "stuck": lambda labels: 0 * labels + 20.5,
    "flip": lambda labels: 40 - labels,
}


def _broken(batch: Batch, fault: str) -> Batch:
    return relabel(batch, FAULTS[fault](batch.labels))


def one_of_two_breaks(setting: Setting, fault: str, good_rows: int) -> Iterator[Check]:
    fleet, unseen = setting.fleet(setting.field(500), 3), setting.field(2000)
    fleet.stream({0: setting.field(2000), 1: setting.field(2000)})
    before = error(fleet.predict(2, unseen), unseen)
    fleet.stream({0: _broken(setting.field(1500), fault), 1: setting.field(good_rows)})
    fleet.settle()
    for node, name in (1, "the sound reference"), (2, "the unlabelled node"):
        yield Check(
            f"error at {name}", error(fleet.predict(node, unseen), unseen) / before, 0, 1.25
        )
    yield Check("only the broken one is suspect", fleet.suspects() == {0}, 1)
    yield Check("answers that warn", warned(fleet.predict(2, unseen), "disagreement"), 1)
    fleet.retire(0)
    fleet.settle()
    yield Check("samples that the sound one keeps", fleet.gauge(1, "remembered_samples"), 1900)
    yield Check("error after retiring", error(fleet.predict(2, unseen), unseen) / before, 0, 1.25)


def labels_double_for_a_week(setting: Setting, hours: Batch | None = None) -> Iterator[Check]:
    """Two references take turns at hourly rows. Of the first one's, 168 are doubled."""
    hours = hours or setting.hourly_air(4000)
    start, errors = int(setting.rng.integers(800, 1500)) * 2, []
    spell = slice(start, start + 2 * 168)
    for gain in (1, 2):
        fleet, labels = setting.fleet(hours[:500], 3), hours.labels.copy()
        labels[spell][::2] *= gain
        given, estimates = relabel(hours, labels), []
        fleet.deal(given[:start], 2)
        for first in range(start, spell.stop + 200, 24):
            estimates.append(fleet.predict(2, hours[first : first + 24]).values)
            fleet.deal(given[first : first + 24], 2)
            if gain == 2 and first <= spell.stop - 100 < first + 24:
                yield Check("only the broken one is suspect", fleet.suspects() == {0}, 1)
        values = np.concatenate(estimates)
        errors.append(np.mean((values - hours.labels[start : start + len(values)]) ** 2))
    yield Check("error at the unlabelled node", errors[1] / errors[0], 0, 1.25)
    yield Check("samples that the sound one set aside", fleet.gauge(1, "set_aside_samples"), 0, 0)


def two_of_five_break(setting: Setting, fault: str, topology: str) -> Iterator[Check]:
    fleet, unseen = setting.fleet(setting.field(500), 6, topology), setting.field(2000)
    fleet.deal(setting.field(2500), 5)
    before = error(fleet.predict(5, unseen), unseen)
    broken = {node: _broken(setting.field(1500), fault) for node in (0, 1)}
    fleet.stream(broken | {node: setting.field(20) for node in (2, 3, 4)})
    fleet.settle()
    yield Check("error", error(fleet.predict(5, unseen), unseen) / before, 0, 1.25)
    yield Check("only the broken ones are suspect", fleet.suspects() == {0, 1}, 1)


def the_only_reference_is_wiped(setting: Setting) -> Iterator[Check]:
    fleet, unseen = setting.fleet(setting.field(500), 2), setting.field(2000)
    fleet.stream({0: setting.field(2000)})
    fleet.settle()
    before = error(fleet.predict(1, unseen), unseen)
    fleet.wipe(0)
    for rows in (0, 10, 100, 1000, 2000):
        if rows:
            fleet.stream({0: setting.field(rows)})
        fleet.settle()
        worst = max(error(fleet.predict(node, unseen), unseen) for node in (0, 1))
        yield Check(f"error after {rows} more labels", worst / before, 0, 1.1)


def one_of_five_shifts(setting: Setting) -> Iterator[Check]:
    fleet, unseen = setting.fleet(setting.field(500), 5), setting.field(2000)
    fleet.deal(setting.field(2500), 5)
    before = error(fleet.predict(4, unseen), unseen)
    shifted, shift = setting.field(200), 12 * unseen.labels.std()
    others = {node: setting.field(200) for node in range(1, 5)}
    fleet.stream({0: relabel(shifted, shifted.labels + shift), **others})
    at_site = relabel(unseen, unseen.labels + shift)
    yield Check("error at the site", error(fleet.predict(0, unseen), at_site) / before, 0, 1.5)
    yield Check("error elsewhere", error(fleet.predict(4, unseen), unseen) / before, 0, 1.1)
    yield Check("only that site is suspect", fleet.suspects() == {0}, 1)


def a_site_moves(setting: Setting) -> Iterator[Check]:
    fleet, there = setting.fleet(setting.field(500), 6), (0, 5, 0)
    fleet.deal(setting.field(2500), 5)
    others = {node: setting.field(1000) for node in range(1, 5)}
    fleet.stream({0: setting.field(1000, there), **others})
    fleet.settle()
    unseen = setting.field(2000, there)
    yield Check("error in the new region", error(fleet.predict(5, unseen), unseen), 0, 0.25)
    yield Check("suspects", len(fleet.suspects()), 0, 0)


def a_sole_reference_breaks_and_is_mended(setting: Setting) -> Iterator[Check]:
    fleet, unseen = setting.fleet(setting.field(500), 2), setting.field(2000)
    fleet.stream({0: setting.field(2000)})
    before = error(fleet.predict(1, unseen), unseen)
    fleet.stream({0: _broken(setting.field(1000), "flip")})
    flipped = _broken(unseen, "flip")
    yield Check(
        "error on the new labels", error(fleet.predict(1, unseen), flipped) / before, 0, 1.5
    )
    fleet.stream({0: setting.field(60)})
    yield Check("error once mended", error(fleet.predict(1, unseen), unseen) / before, 0, 1.1)


def the_whole_fleet_changes(setting: Setting, shift: float, gain: float) -> Iterator[Check]:
    """Two of ten nodes have died by then."""
    fleet, unseen = setting.fleet(setting.field(500), 10), setting.field(2000)
    fleet.deal(setting.field(3000), 10)
    before, later = error(fleet.predict(0, unseen), unseen), setting.field(3000)
    later, unseen = (relabel(b, 20 + shift + gain * (b.labels - 20)) for b in (later, unseen))
    fleet.deal(later, 8)
    shared = fleet.predict(0, unseen).shared_values
    yield Check("error", np.mean((shared - unseen.labels) ** 2) / before, 0, 1.3)


def one_is_wrong_from_the_start(setting: Setting, nodes: int, shift: float) -> Iterator[Check]:
    fleet, unseen = setting.fleet(setting.field(500), nodes + 1), setting.field(2000)
    batches = {node: setting.field(600) for node in range(nodes)}
    fleet.stream(batches | {0: relabel(batches[0], batches[0].labels + shift)})
    fleet.settle()
    yield Check("error", error(fleet.predict(nodes, unseen), unseen), 0, 0.16)
    yield Check("only the wrong one is suspect", fleet.suspects() == {0}, 1)


def a_change_spares_one_site(setting: Setting) -> Iterator[Check]:
    """The target rises by 5 where the second input is above 1, which one site never sees."""

    def draw(rows: int, is_spared: bool, has_changed: bool) -> Batch:
        batch = setting.field(rows, (0, -3 if is_spared else 3, 0))
        return relabel(batch, batch.labels + 5 * has_changed * (batch.inputs[:, 1] > 1))

    fleet = setting.fleet(setting.field(500), 3)
    for has_changed in False, True:
        fleet.stream({node: draw(1000, node == 0, has_changed) for node in range(3)})
    yield Check("suspects", len(fleet.suspects()), 0, 0)
    yield Check("samples that the spared site counts", fleet.gauge(0, "remembered_samples"), 1900)


def an_old_fault_meets_a_new_change(setting: Setting) -> Iterator[Check]:
    """One of three was broken and is mended. It has yet to see a shift that the others have."""
    fleet, unseen = setting.fleet(setting.field(500), 3), setting.field(2000)
    fleet.deal(setting.field(1500), 3)
    for batch in _broken(setting.field(500), "flip"), setting.field(100):
        fleet.stream({0: batch})
    later, unseen = (relabel(each, each.labels + 5) for each in (setting.field(1000), unseen))
    fleet.stream({1: later[:500], 2: later[500:]})
    fleet.settle()
    yield Check("error", error(fleet.predict(2, unseen), unseen), 0, 0.2)
    yield Check("samples of the fault that count", fleet.gauge(0, "remembered_samples"), 0, 0)


def a_reference_is_merely_noisy(setting: Setting, wanders: bool) -> Iterator[Check]:
    """Its noise grows for a spell, or wanders throughout."""
    batch = setting.field(3000)
    spell = setting.rng.normal(0, 0.72, len(batch)) * (np.arange(len(batch)) // 300 == 7)
    noise = 1.2 * setting.wandering(len(batch), 30) if wanders else spell
    fleet, most = setting.fleet(batch[:500], 1), 0.0
    for first in range(0, len(batch), 100):
        fleet.learn(0, relabel(batch, batch.labels + noise)[first : first + 100])
        most = max(most, fleet.gauge(0, "set_aside_samples"))
    yield Check("samples set aside at any time", most, 0, 0)


def half_fall_silent(setting: Setting) -> Iterator[Check]:
    fleet, unseen = setting.fleet(setting.field(500), 6), setting.field(2000)
    fleet.deal(setting.field(1800), 6)
    before = error(fleet.predict(5, unseen), unseen)
    fleet.deal(setting.field(9000), 3)
    yield Check("error", error(fleet.predict(5, unseen), unseen) / before, 0, 1)
    yield Check("suspects", len(fleet.suspects()), 0, 0)


TRIALS: dict[str, Trial] = {
    **{
        f"one of two references: {fault}": partial(one_of_two_breaks, fault=fault, good_rows=rows)
        for fault, rows in zip(FAULTS, (15, 1500, 15, 150, 15), strict=True)
    },
    "labels double for a week": labels_double_for_a_week,
    "two of five, on a mesh": partial(two_of_five_break, fault="flip", topology="mesh"),
    "two of five, with a centre": partial(two_of_five_break, fault="code", topology="fusion"),
    "the only reference is wiped": the_only_reference_is_wiped,
    "one of five shifts": one_of_five_shifts,
    "a site moves": a_site_moves,
    "a sole reference is mended": a_sole_reference_breaks_and_is_mended,
    "the fleet flips": partial(the_whole_fleet_changes, shift=0, gain=-1),
    "the fleet shifts": partial(the_whole_fleet_changes, shift=27, gain=1),
    "one of three has an offset": partial(one_is_wrong_from_the_start, nodes=3, shift=3),
    "one of five is wild": partial(one_is_wrong_from_the_start, nodes=5, shift=65535),
    "a change spares one site": a_change_spares_one_site,
    "an old fault meets a new change": an_old_fault_meets_a_new_change,
    "a noisy spell": partial(a_reference_is_merely_noisy, wanders=False),
    "wandering noise": partial(a_reference_is_merely_noisy, wanders=True),
    "half fall silent": half_fall_silent,
}
