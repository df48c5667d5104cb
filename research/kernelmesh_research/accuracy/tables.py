"""The benchmark's tables. Each measures one set at a time, and adds the rows that it has for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from kernelmesh.learners.consensus import METHOD
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import Stream
from kernelmesh_research.accuracy import hazards
from kernelmesh_research.accuracy.subject import REFERENCES, Figures, Subject

Row = list[str | float | None]
DETAILS = (0.1, 0.3, 1.0, 3.0, 10.0)
# The slower checks run on these sets, and on any that the references do not know.
_FLIPPED, _BROKEN, _DIALLED = ("adult", "blood"), ("air", "banana"), ("air", "eeg")
_FAULTY_ROWS = 8000


@dataclass(frozen=True)
class Table:
    title: str
    headings: tuple[str, ...]
    measure: Callable[[Subject, int], Iterator[Row]]  # takes the number of seeds
    averaged: tuple[str, ...] = ()  # the headings that get a geometric mean
    text_columns: int = 1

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


def _ratio(error: float, other: float) -> float | None:
    return error / other if other else None


def _is_checked(subject: Subject, names: tuple[str, ...]) -> bool:
    return not subject.has_sites and (
        subject.name in names or subject.name not in REFERENCES["steady"]
    )


def _mean(subject: Subject, stream: Stream, seeds: int) -> Figures:
    runs = [subject.consensus(stream, seed) for seed in range(seeds)]
    return Figures(*np.mean(runs, axis=0).tolist())


def _reliability(subject: Subject, figures: Figures) -> Row:
    cells: Row = [100 * figures.reliability, None]
    return cells[::-1] if subject.schema.classes else cells


def _steady(subject: Subject, seeds: int) -> Iterator[Row]:
    if subject.has_sites:
        return
    stream, rivals = subject.steady(), REFERENCES["steady"].get(subject.name, {})
    ours = _mean(subject, stream, seeds)
    alone, pooled = subject.error_alone(stream), subject.yardstick("pooled", stream)
    yield [
        *(subject.name, ours.error, rivals.get("omkl"), rivals.get("river"), rivals.get("vw")),
        *(alone, pooled.error, ours.late_error, _ratio(ours.late_error, pooled.late_error)),
        *(ours.bits, subject.raw_bits, *_reliability(subject, ours), 100 * ours.set_aside),
    ]


def _order(subject: Subject, seeds: int) -> Iterator[Row]:
    if not subject.has_order:
        return
    stream, rivals = subject.in_order(), REFERENCES["order"].get(subject.name, {})
    ours = _mean(subject, stream, seeds)
    alone, last = subject.error_alone(stream), subject.yardstick("last-label", stream)
    yield [
        *(subject.name, ours.error, ours.shared_error, rivals.get("omkl"), alone),
        *(last.error, ours.bits, subject.raw_bits, *_reliability(subject, ours)),
    ]


def _layouts(subject: Subject, seeds: int) -> Iterator[Row]:
    if subject.has_sites:
        return
    stream = subject.steady()
    mesh, *others = (
        *(subject.consensus(stream, topology=name) for name in ("mesh", "ring", "fusion")),
        *(subject.consensus(subject.steady(split)) for split in ("label", "feature")),
    )
    ratios = (_ratio(other.late_shared_error, mesh.late_shared_error) for other in others)
    yield [subject.name, mesh.late_shared_error, *ratios]


def _flip(subject: Subject, seeds: int) -> Iterator[Row]:
    if not _is_checked(subject, _FLIPPED) or len(subject.schema.classes) > 2:
        return
    stream = subject.steady()
    if len(stream.batch) >= hazards.FLIP_ROWS:
        yield [subject.name, *(hazards.recovery_from_flip(stream, dead) for dead in (0, 2))]


def _faults(subject: Subject, seeds: int) -> Iterator[Row]:
    if not _is_checked(subject, _BROKEN) or len(subject.schema.classes) > 2:
        return
    stream = hazards.shorten(subject.steady(), _FAULTY_ROWS)
    if len(stream.batch) < 2 * hazards.GOOD_SAMPLES * stream.nodes:
        return
    sound = simulate(stream, METHOD)
    for name, fault in hazards.FAULTS.items():
        if fault.suits_classes or not subject.schema.classes:
            harm = hazards.harm_of(fault, sound)
            yield [subject.name, name, harm.healthy, harm.flagged, harm.wrongly_flagged]


def _dial(subject: Subject, seeds: int) -> Iterator[Row]:
    if _is_checked(subject, _DIALLED):
        for detail in DETAILS:
            figures = subject.consensus(subject.steady(), detail=detail)
            yield [subject.name, f"{detail:g}", figures.error, figures.bits]


_RELIABILITY = ("90% interval covers, %", "calibration error, %")
TABLES = {
    "steady": Table(
        "Shuffled streams",
        (
            *("set", "error", "OMKL*", "River*", "VW*", "alone", "pooled", "second half"),
            *("over pooled", "bits", "raw bits", *_RELIABILITY, "set aside, %"),
        ),
        _steady,
        averaged=("over pooled", "bits", "raw bits"),
    ),
    "order": Table(
        "Streams in time order",
        (
            *("set", "error", "shared model", "OMKL*", "alone", "last label", "bits", "raw bits"),
            *_RELIABILITY,
        ),
        _order,
    ),
    "layouts": Table(
        "The shared model's second-half error, and other layouts' over it",
        ("set", "mesh", "ring", "fusion", "split by label", "split by feature"),
        _layouts,
    ),
    "flip": Table(
        "The shared model's error 4,000 samples after the target flips, over its earlier error",
        ("set", "all alive", "two nodes dead"),
        _flip,
    ),
    "faults": Table(
        "Two faulty sensors of 20: the healthy nodes' error, over what it is without them",
        ("set", "fault", "error", "faulty flagged", "healthy flagged"),
        _faults,
        text_columns=2,
    ),
    "dial": Table("Error against bits, by --set detail", ("set", "detail", "error", "bits"), _dial),
}
