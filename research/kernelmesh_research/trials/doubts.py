"""Whether a node says what it does not know."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kernelmesh.learners.base import Estimate
from kernelmesh.schema.batch import Batch
from kernelmesh_research.trials.trial import Check, Setting, Trial, coverage, relabel, warned


def no_labels_on_a_drifting_stream(setting: Setting, hours: Batch | None = None) -> Iterator[Check]:
    hours = hours or setting.hourly_air(4500)
    is_third = np.arange(len(hours)) % 3 == 2
    served = setting.fleet(hours[:500], 3).deal(
        relabel(hours, np.where(is_third, np.nan, hours.labels)), 3
    )
    scored = np.flatnonzero(is_third)[200:]
    yield Check("coverage", coverage(served[scored], hours[scored]), 0.85, 0.96)


def no_labels_far_away(setting: Setting, centre: tuple[float, float, float]) -> Iterator[Check]:
    fleet, near, far = (
        setting.fleet(setting.field(500), 3),
        setting.field(2000),
        setting.field(2000, centre),
    )
    fleet.deal(setting.field(4000), 2)
    yield Check("coverage among the references", coverage(fleet.predict(2, near), near), 0.85, 0.96)
    yield Check("coverage two deviations away", coverage(fleet.predict(2, far), far), 0.85, 0.98)


def an_input_fails(setting: Setting, value: float, kind: str) -> Iterator[Check]:
    batch, unseen = setting.field(3000), setting.field(300)
    failed = Batch(np.where([False, True, False], value, unseen.inputs), unseen.labels)
    fleet = setting.fleet(batch[:500], 2)
    fleet.stream({0: batch})
    sound, estimate = fleet.predict(1, unseen), fleet.predict(1, failed)[20:]
    yield Check(
        "sound rows that warn", np.mean([bool(each) for each in sound.row_doubts()]), 0, 0.02
    )
    yield Check("failed rows that name it", warned(estimate, kind, "b"), 1)
    yield Check("coverage", coverage(estimate, failed[20:]), 0.8)

    classes = relabel(batch, np.heaviside(batch.inputs[:, 1], 0))
    fleet = setting.fleet(classes[:500], 2, classes=2)
    fleet.stream({0: classes})
    sure = [_certainty(fleet.predict(1, rows)[20:]) for rows in (unseen, failed)]
    yield Check("certainty on sound rows", sure[0], 0.9)
    yield Check("certainty on failed rows", sure[1], 0, 0.8)


def _certainty(estimate: Estimate) -> float:
    assert estimate.probabilities is not None
    return float(estimate.probabilities.max(axis=1).mean())


def nothing_learned(setting: Setting) -> Iterator[Check]:
    fleet, unseen = setting.fleet(setting.field(500), 2), setting.field(10)
    yield Check("answers that say so", warned(fleet.predict(1, unseen), "untrained"), 1)
    fleet.stream({0: setting.field(100)})
    yield Check("and after 100 labels", warned(fleet.predict(1, unseen), "untrained"), 0, 0)


TRIALS: dict[str, Trial] = {
    "no labels on a drifting stream": no_labels_on_a_drifting_stream,
    "no labels, far in one input": partial(no_labels_far_away, centre=(2, 0, 0)),
    "no labels, far in every input": partial(no_labels_far_away, centre=(2, 2, 2)),
    "an input reads 65535": partial(an_input_fails, value=65535, kind="out_of_range"),
    "an input sticks": partial(an_input_fails, value=1.2, kind="stuck"),
    "an input goes missing": partial(an_input_fails, value=np.nan, kind="missing"),
    "nothing learned": nothing_learned,
}
