"""One data set under the benchmark's protocol, with the runs made on it so far."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.learners.consensus import METHOD
from kernelmesh.member.score import losses
from kernelmesh.sim.result import Result
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.sites import Sites
from kernelmesh.sim.stream import Stream, deal
from kernelmesh.tables.dataset import load_dataset
from kernelmesh.tables.header import find_name, no_such_columns
from kernelmesh.tables.reading import Reading
from kernelmesh.tables.table import open_table
from kernelmesh_research.accuracy.confidence import reliability
from kernelmesh_research.accuracy.references import reference_for
from kernelmesh_research.accuracy.server import fit_lightgbm, has_lightgbm, refit_as_it_goes
from kernelmesh_research.contenders import method_named, run

TARGET, SITE, TIME = "target", "site", "time"
_LIMIT, _SITE_LIMIT = 35_000, 30_000
_LATE_REFITS = 10


class Figures(NamedTuple):
    error: float
    late_error: float  # over the second half
    late_shared_error: float
    every_row_error: float  # with the rows that made the model file
    bits: float  # per sample
    reliability: float


def find_files(folder: Path, only: tuple[str, ...]) -> tuple[dict[str, Path], list[str]]:
    """The folder's usable CSV files by name, and why each of the others is not."""
    paths = sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")])
    named = {path.name.partition(".csv")[0]: path for path in paths}
    if unknown := [name for name in only if name not in named]:
        raise InputError(f"{folder} has no file called {unknown[0]}.csv or {unknown[0]}.csv.gz")
    usable, reasons = {}, []
    for name in only or sorted(named):
        try:
            _header(named[name])
            usable[name] = named[name]
        except InputError as error:
            reasons.append(str(error))
    if not usable:
        raise InputError(reasons[0] if reasons else f"{folder} has no CSV file")
    return usable, reasons


def _header(path: Path) -> list[str]:
    with open_table(path, [TARGET]) as table:
        header = list(table.header or ())
    if not find_name(TARGET, header):
        raise no_such_columns(path.name, [TARGET], header)
    return header


class Subject:
    def __init__(self, name: str, path: Path, seeds: int = 1) -> None:
        self.name, self.seeds, self.reference = name, seeds, reference_for(path)
        header = _header(path)
        self.has_sites = find_name(SITE, header) is not None
        reading = Reading(time=find_name(TIME, header) if self.has_sites else None)
        self._data = load_dataset(path, TARGET, reading, keep=[SITE] * self.has_sites)
        self.schema = self._data.schema
        # Percent wrong, or a thousand times the squared error on a target scaled to [0, 1].
        self._unit = 100 if self.schema.classes else 1000 / np.ptp(self._data.batch.labels) ** 2
        self.raw_bits = 8 * self.schema.raw_sample_bytes

    @property
    def tables(self) -> tuple[str, ...]:
        """A file that is not one of the public sets is in every table that suits it."""
        if self.reference.name:
            return self.reference.tables
        if not self.has_sites:
            shuffled = "classes" if len(self.schema.classes) > 2 else "steady"
            return shuffled, "order", "layouts", "dial"
        is_fleet = self._data.times is not None and len(Sites(self._data, SITE).names) > 1
        return ("order", "calibration") if is_fleet and not self.schema.classes else ("order",)

    def steady(self, split: str = "round-robin") -> Stream:
        return deal(self.schema, self._data.batch, shuffle=0, limit=_LIMIT, split=split)

    def in_order(self) -> Stream:
        if not self.has_sites:
            return deal(self.schema, self._data.batch, limit=_LIMIT)
        sites = Sites(self._data, SITE).of_rows
        return deal(self.schema, self._data.batch, limit=_SITE_LIMIT, sites=sites)

    def partly_labelled(self) -> Stream:
        """Unless the reference names others, every third site by name has its labels hidden."""
        batch, sites, reference = self._data.batch, Sites(self._data, SITE), self.reference
        is_kept = batch.labels > reference.labels_above
        for name, highest in reference.highest_inputs.items():
            is_kept &= ~(batch.inputs[:, self.schema.names.index(name)] > highest)
        kept = np.flatnonzero(is_kept)
        stream = deal(self.schema, batch[kept], sites=sites.of_rows[kept])
        unlabelled = sites.numbers(reference.unlabelled or sorted(sites.names)[::3])
        return replace(stream, hidden=np.isin(stream.owners, unlabelled))

    @cached_property
    def steady_figures(self) -> Figures:
        return self.mean_over_seeds(self.steady())

    def mean_over_seeds(self, stream: Stream) -> Figures:
        runs = [self.consensus(stream, seed) for seed in range(self.seeds)]
        return Figures(*np.mean(runs, axis=0).tolist())

    def consensus(
        self, stream: Stream, seed: int = 0, topology: str = "mesh", detail: float = 1.0
    ) -> Figures:
        return self._figures(simulate(stream, METHOD, {"seed": seed, "detail": detail}, topology))

    def late_error_alone(self, stream: Stream) -> float:
        """The better of two fleets without links: of consensus, and of exact ridge regression."""
        ridge = self._figures(simulate(stream, method_named("pooled"), topology=None))
        return min(self.late_error_of("local", stream), ridge.late_error)

    def late_error_of(self, yardstick: str, stream: Stream) -> float:
        return self._figures(run(yardstick, stream, {})).late_error

    def late_error_of_lightgbm(self, stream: Stream) -> float | None:
        if not has_lightgbm():
            return None
        late = np.arange(len(stream.batch) // 2, len(stream.batch))
        values = refit_as_it_goes(stream, np.array_split(late, _LATE_REFITS), fit_lightgbm)
        errors = losses(values, stream.batch.labels, bool(self.schema.classes))
        return float(errors[late].mean() * self._unit)

    def _figures(self, result: Result) -> Figures:
        summary = result.summary()
        keys = "error", "error_second_half", "network_error_second_half"
        errors = *(summary[key] for key in keys), result.losses().mean()
        served, late, late_shared, every_row = (float(each * self._unit) for each in errors)
        bits = summary["payload_bits_per_sample"]
        return Figures(served, late, late_shared, every_row, bits, reliability(result))
