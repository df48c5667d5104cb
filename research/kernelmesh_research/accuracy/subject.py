"""One data set under the benchmark's protocol, with the runs made on it so far."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.sim.result import Result
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.sites import Sites
from kernelmesh.sim.stream import Stream, deal
from kernelmesh.tables.dataset import load_dataset
from kernelmesh.tables.header import find_name
from kernelmesh.tables.table import open_table
from kernelmesh_research.accuracy.confidence import Recorder
from kernelmesh_research.contenders import method_named, run

TARGET, SITE = "target", "site"
_LIMIT, _SITE_LIMIT = 35_000, 30_000
REFERENCES: dict[str, dict[str, dict[str, float]]] = tomllib.loads(
    files(__package__).joinpath("references.toml").read_text()
)


class Figures(NamedTuple):
    error: float
    late_error: float  # over the second half
    shared_error: float
    late_shared_error: float
    bits: float  # per sample
    reliability: float = np.nan  # see Recorder
    set_aside: float = 0.0  # the share of the samples, at the end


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
        return list(table.header or ())


class Subject:
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.has_sites = find_name(SITE, _header(path)) is not None
        self._data = load_dataset(path, TARGET, keep=[SITE] * self.has_sites)
        self.schema = self._data.schema
        # Percent wrong, or a thousand times the squared error on a target scaled to [0, 1].
        self._unit = 100 if self.schema.classes else 1000 / np.ptp(self._data.batch.labels) ** 2
        self.raw_bits = 8 * self.schema.raw_sample_bytes

    @property
    def has_order(self) -> bool:
        """A file that the references do not know may be in time order."""
        return self.name in REFERENCES["order"] or self.name not in REFERENCES["steady"]

    def steady(self, split: str = "round-robin") -> Stream:
        return deal(self.schema, self._data.batch, shuffle=0, limit=_LIMIT, split=split)

    def in_order(self) -> Stream:
        if not self.has_sites:
            return deal(self.schema, self._data.batch, limit=_LIMIT)
        sites = Sites(self._data, SITE).of_rows
        return deal(self.schema, self._data.batch, limit=_SITE_LIMIT, sites=sites)

    def consensus(
        self, stream: Stream, seed: int = 0, topology: str = "mesh", detail: float = 1.0
    ) -> Figures:
        recorder = Recorder()
        result = simulate(stream, recorder.method, {"seed": seed, "detail": detail}, topology)
        gauges = [gauge for learner in recorder.learners for gauge in learner.gauges()]
        set_aside = sum(value for name, _, value in gauges if name == "set_aside_samples")
        figures = self._figures(result)
        return figures._replace(
            reliability=recorder.reliability(), set_aside=set_aside / len(stream.batch)
        )

    def error_alone(self, stream: Stream) -> float:
        """The better of two fleets without links: of consensus, and of exact ridge regression."""
        ridge = simulate(stream, method_named("pooled"), topology=None)
        return min(self.yardstick("local", stream).error, self._figures(ridge).error)

    def yardstick(self, name: str, stream: Stream) -> Figures:
        return self._figures(run(name, stream, {}))

    def _figures(self, result: Result) -> Figures:
        summary = result.summary()
        keys = ("error", "error_second_half", "network_error", "network_error_second_half")
        served, late, shared, late_shared = (float(summary[key]) * self._unit for key in keys)
        return Figures(served, late, shared, late_shared, float(summary["payload_bits_per_sample"]))
