"""The benchmark's tables. Each measures one set at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from kernelmesh.learners.consensus import METHOD
from kernelmesh.series.steps import DAY_S
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import Stream
from kernelmesh_research.accuracy.server import fit_lightgbm, has_lightgbm, refit_as_it_goes
from kernelmesh_research.accuracy.subject import Figures, Subject

Row = list[str | float | None]
DETAILS = (0.1, 0.3, 1.0, 3.0, 10.0)


@dataclass(frozen=True)
class Table:
    title: str
    headings: tuple[str, ...]
    measure: Callable[[Subject], Iterator[Row]]
    averaged: tuple[str, ...] = ()  # the headings that get a geometric mean

    def cells(self, rows: list[Row]) -> list[list[str]]:
        means: Row = ["geometric mean"]
        for heading, *column in list(zip(self.headings, *rows, strict=True))[1:]:
            has_mean = heading in self.averaged and all(column)
            means.append(geometric_mean(column) if has_mean else None)
        has_means = self.averaged and len(rows) > 1
        return [[_cell(each) for each in row] for row in rows + [means] * bool(has_means)]


def _cell(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:#.3g}"


def _ratio(error: float, other: float | None) -> float | None:
    return error / other if other else None


def _reliability(subject: Subject, figures: Figures) -> Row:
    cells: Row = [100 * figures.reliability, None]
    return cells[::-1] if subject.schema.classes else cells


def _steady(subject: Subject) -> Iterator[Row]:
    stream, ours, released = subject.steady(), subject.steady_figures, subject.reference.steady
    yield [
        *(subject.name, ours.error, released.get("error"), ours.late_error, released.get("late")),
        *(subject.late_error_alone(stream), subject.late_error_of("pooled", stream)),
        *(subject.late_error_of_lightgbm(stream), ours.bits, released.get("bits")),
        *(subject.raw_bits, *_reliability(subject, ours)),
    ]


def _rivals(subject: Subject) -> Iterator[Row]:
    rivals = map(subject.reference.steady.get, ("omkl", "river", "vw"))
    yield [subject.name, subject.steady_figures.every_row_error, *rivals]


def _order(subject: Subject) -> Iterator[Row]:
    stream, released = subject.in_order(), subject.reference.order
    ours = subject.mean_over_seeds(stream)
    yield [
        *(subject.name, ours.late_error, released.get("late"), subject.late_error_alone(stream)),
        *(subject.late_error_of("last-label", stream), ours.late_shared_error),
        *(released.get("shared"), subject.late_error_of_lightgbm(stream)),
        *(ours.bits, released.get("bits"), *_reliability(subject, ours)),
    ]


def _calibration(subject: Subject) -> Iterator[Row]:
    stream = subject.partly_labelled()
    runs = [simulate(stream, METHOD, {"seed": seed}).summary() for seed in range(subject.seeds)]
    if runs[0]["unlabelled_samples"]:
        keys = "unlabelled_error", "unlabelled_coverage", "payload_bits_per_sample"
        error, coverage, bits = (float(np.mean([each[key] for each in runs])) for key in keys)
        references = map(subject.reference.calibration.get, ("embedded", "published"))
        lightgbm = _weekly_lightgbm(stream) if has_lightgbm() else None
        yield [subject.name, error**0.5, lightgbm, *references, 100 * coverage, bits]


def _weekly_lightgbm(stream: Stream) -> float:
    """Its root mean squared error on the unlabelled rows that are scored."""
    assert stream.hidden is not None and stream.batch.times is not None
    scored = np.flatnonzero(stream.hidden[stream.model_rows :]) + stream.model_rows
    weeks = stream.batch.times[scored] // (7 * DAY_S)
    values = refit_as_it_goes(stream, (scored[weeks == w] for w in np.unique(weeks)), fit_lightgbm)
    return float(np.mean((values - stream.batch.labels)[scored] ** 2) ** 0.5)


def _layouts(subject: Subject) -> Iterator[Row]:
    stream = subject.steady()
    mesh, *others = (
        *(subject.consensus(stream, topology=name) for name in ("mesh", "ring", "fusion")),
        *(subject.consensus(subject.steady(split)) for split in ("label", "feature")),
    )
    ratios = (_ratio(other.late_shared_error, mesh.late_shared_error) for other in others)
    yield [subject.name, mesh.late_shared_error, *ratios]


def _dial(subject: Subject) -> Iterator[Row]:
    for detail in DETAILS:
        figures = subject.consensus(subject.steady(), detail=detail)
        yield [subject.name, f"{detail:g}", figures.late_error, figures.bits]


_RELIABILITY = ("90% interval covers, %", "calibration error, %")
_STEADY = (
    *("error", "0.1.0*", "second half", "0.1.0's second half*", "alone", "pooled", "LightGBM"),
    *("bits", "0.1.0's bits*", "raw bits"),
)
TABLES = {
    "steady": Table("Shuffled streams", ("set", *_STEADY, *_RELIABILITY), _steady, _STEADY),
    "classes": Table("Shuffled streams of many classes", ("set", *_STEADY, *_RELIABILITY), _steady),
    "rivals": Table(
        "Shuffled streams, with every row scored",
        ("set", "error", "OMKL*", "River*", "VW*"),
        _rivals,
    ),
    "order": Table(
        "The second half of streams in time order",
        (
            *("set", "served", "0.1.0*", "alone", "last label", "shared model"),
            *("0.1.0's shared model*", "LightGBM", "bits", "0.1.0's bits*", *_RELIABILITY),
        ),
        _order,
    ),
    "calibration": Table(
        "Root mean squared error at sites whose labels are never learned",
        ("set", "fleet", "LightGBM", "0.1.0*", "published*", _RELIABILITY[0], "bits"),
        _calibration,
    ),
    "layouts": Table(
        "The shared model's second-half error, and other layouts' over it",
        ("set", "mesh", "ring", "fusion", "split by label", "split by feature"),
        _layouts,
    ),
    "dial": Table(
        "Error against bits, by --set detail", ("set", "detail", "second half", "bits"), _dial
    ),
}
