"""The paper's data sets and figures, and the streams that are made of them."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal, get_args

import msgspec
import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.sim.stream import Stream, deal
from kernelmesh.tables.dataset import load_dataset

Scaling = Literal["none", "range", "z-score", "longest-row"]

NODES = 20
METHODS = ("omkl", "rff-dokl", "rf-admm", "gppm")
# It comes sorted by class, where any learner is 99% right. The paper's 28% implies a shuffle.
_SHUFFLED = "spambase"
# The only regression set that does not come scaled to [0, 1], as the paper's errors imply.
_RESCALED = "blood"


class Published(msgspec.Struct, frozen=True):
    """published.toml says what each field holds."""

    classifying: bool
    error: dict[str, float]
    seconds: dict[str, float]
    variants: dict[str, float]
    kernels: dict[int, tuple[float, ...]]
    sizes: dict[int, tuple[float, ...]] = {}
    epochs: int = 1

    @property
    def frequencies(self) -> int:
        return 50 if self.classifying else 20

    @property
    def error_unit(self) -> int:
        return 100 if self.classifying else 1000


PUBLISHED = msgspec.toml.decode(
    files(__package__).joinpath("published.toml").read_bytes(), type=dict[str, Published]
)


@dataclass(frozen=True)
class PaperSet:
    name: str
    schema: Schema
    batch: Batch

    @property
    def published(self) -> Published:
        return PUBLISHED[self.name]

    @property
    def scalings(self) -> tuple[Scaling, ...]:
        """The paper scales some classification sets, and does not say which."""
        return get_args(Scaling) if self.published.classifying else ("none",)

    def stream(self, scaling: Scaling, limit: int | None = None) -> Stream:
        inputs = _scaled(self.batch.inputs, scaling, limit)
        batch = Batch(inputs, self.batch.labels[:limit])
        return Stream(self.schema, batch, np.arange(len(batch)) % NODES, NODES)

    def options(self, method: str) -> dict[str, object]:
        """The settings that the paper fixes."""
        if method == "gppm":
            return {"scale_inputs": False, "scale_labels": False, "ridge": 0.001, "max_atoms": 200}
        fixed = {"frequencies": self.published.frequencies, "standardise": False, "ridge": 0.001}
        return {**fixed, "levels": 0} if method == "omkl" else {**fixed}


def find_sets(folder: Path) -> dict[str, Path]:
    paths = ((name, folder / f"{name}{end}") for name in PUBLISHED for end in (".csv.gz", ".csv"))
    found = {name: path for name, path in paths if path.is_file()}
    if not found:
        raise InputError(f"{folder} has no NAME.csv or NAME.csv.gz for {', '.join(PUBLISHED)}")
    return found


def load_set(name: str, path: Path, limit: int | None = None) -> PaperSet:
    dataset = load_dataset(path, "target")
    schema, batch = dataset.schema, dataset.batch
    if len(schema.classes) != (2 if PUBLISHED[name].classifying else 0):
        wanted = "two classes" if PUBLISHED[name].classifying else "a quantity"
        raise InputError(f"{path}: the column `target` must hold {wanted}")
    if np.isnan(batch.inputs).any():
        raise InputError(f"{path} has empty cells, and the paper's data sets have none")
    if name == _SHUFFLED:
        batch = deal(schema, batch, shuffle=0).batch
    if name == _RESCALED:
        batch = Batch(_scaled(batch.inputs, "range"), _scaled(batch.labels, "range"))
    return PaperSet(name, schema, batch[:limit])


def _scaled(values: Floats, scaling: Scaling, limit: int | None = None) -> Floats:
    """By the statistics of the whole set, which is preprocessing that no live node could do."""
    if scaling == "none":
        return values[:limit]
    if scaling == "longest-row":
        return values[:limit] / (np.sqrt(np.vecdot(values, values).max()) or 1)
    if scaling == "range":
        centre, size = values.min(axis=0), np.ptp(values, axis=0)
    else:
        centre, size = values.mean(axis=0), values.std(axis=0)
    return (values[:limit] - centre) / np.where(size > 0, size, 1)
