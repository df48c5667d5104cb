"""A description of a fleet's columns, from which every member derives the same features.

The columns' joint spread is a Gaussian copula: each has its own quantiles, and their normal scores
share a few factors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated, Literal

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from msgspec import Meta, Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.draws import Draws
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_MESSAGE_BYTES
from kernelmesh.model.basis import column_correlations
from kernelmesh.model.features import Features, Hints
from kernelmesh.model.file import Model
from kernelmesh.model.marginal import Marginal
from kernelmesh.model.quantiles import label_quantiles_of, quantiles_of
from kernelmesh.model.scaling import Scaler
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.columns import is_counter
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.v1 import model_pb2

_ARRAY = "recipe"
_FACTORS, _FULL_LOADING = 16, 127
_FULL_RELEVANCE = 127
_MOST_CORRELATED_ROWS = 2000
_ROWS_SEED = 1 << 64  # apart from those that draw features
_ASSUMED_ROWS = 500  # in the sample of a model file that does not say


class Column(Struct, frozen=True, array_like=True):
    marginal: Marginal
    is_ignored: bool = False
    # How steeply the target varies along it, beside the steepest input. 0 until that is learned.
    relevance: Annotated[int, Meta(ge=0, le=_FULL_RELEVANCE)] = 0
    loadings: Annotated[bytes, Meta(max_length=_FACTORS)] = b""  # on each factor, as int8


class _Packed(Struct, array_like=True):
    version: Literal[1]
    schema: bytes
    columns: tuple[Column, ...]
    target: Marginal
    seed: Annotated[int, Meta(ge=0)]


@dataclass(frozen=True)
class Recipe:
    schema: Schema
    columns: tuple[Column, ...]  # one for each input
    target: Marginal
    seed: int = 0  # added to the setting of that name

    @classmethod
    def of_sample(cls, schema: Schema, sample: Batch) -> "Recipe":
        blank = cls(Schema((), ""), (), Marginal.of(Input(""), np.empty(0)))
        columns = dict(zip(schema.names, sample.inputs.T, strict=True))
        return blank.revised(schema, columns | {schema.target: sample.labels})

    @classmethod
    def of_model(cls, model: Model) -> "Recipe":
        if _ARRAY in model.arrays:
            return cls.from_bytes(model.arrays[_ARRAY].tobytes())
        # A file from 0.1.0 says how each column is spread, and its basis how numbers go together.
        schema = model.schema
        *marginals, target = (
            replace(Marginal.of(field, column), rows=_ASSUMED_ROWS, wander_percent=0)
            for field, column in zip(
                (*schema.inputs, _target_of(schema)),
                (*quantiles_of(model).T, label_quantiles_of(model)),
                strict=True,
            )
        )
        used = set(range(len(marginals)))
        if schema.target:
            scaler = Scaler.from_arrays(schema, model.arrays)
            used = set(scaler.inputs[scaler.gains > 0].tolist())
        correlations = np.eye(len(marginals))
        if "basis" in (arrays := model.arrays):
            features = Features(schema, arrays)
            numbers = features.scaler.numbers
            found = column_correlations(features, arrays["basis"], arrays["prior"])
            correlations[np.ix_(numbers, numbers)] = found[: len(numbers), : len(numbers)]
        loadings = _factorise(correlations)
        columns = (
            Column(each, at not in used, loadings=loadings[at].tobytes())
            for at, each in enumerate(marginals)
        )
        return cls(schema, tuple(columns), target)

    def to_arrays(self) -> Arrays:
        """What a model holds, for `of_model` to find."""
        return {_ARRAY: np.frombuffer(self.to_bytes(), np.uint8)}

    def to_bytes(self) -> bytes:
        schema = self.schema.pack().SerializeToString()
        return msgspec.msgpack.encode(_Packed(1, schema, self.columns, self.target, self.seed))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Recipe":
        if len(data) > MAX_MESSAGE_BYTES:
            raise InputError(f"a recipe may have at most {MAX_MESSAGE_BYTES:,} bytes")
        try:
            packed = msgspec.msgpack.decode(data, type=_Packed)
            schema = Schema.unpack(model_pb2.Schema.FromString(packed.schema))
        except (msgspec.DecodeError, DecodeError, ValueError, RecursionError) as error:
            raise InputError(f"the recipe is malformed: {error}") from error
        marginals = *(each.marginal for each in packed.columns), packed.target
        fields = *schema.inputs, _target_of(schema)
        if len(marginals) != len(fields) or not all(map(Marginal.suits, marginals, fields)):
            raise InputError("the recipe is malformed: it does not describe its own columns")
        return cls(schema, packed.columns, packed.target, packed.seed)

    def revised(self, schema: Schema, sample: Mapping[str, Floats]) -> "Recipe":
        """Describe anew the columns of which `sample` has values, and keep the others by name."""
        sample = {name: column for name, column in sample.items() if not np.isnan(column).all()}
        old = dict(
            zip(self.schema.names, zip(self.schema.inputs, self.columns, strict=True), strict=True)
        )
        columns = []
        for field in schema.inputs:
            was, column = old.get(field.name, (None, Column(Marginal())))
            values = sample.get(field.name)
            column = replace(column, marginal=_revised(column.marginal, was, field, values))
            if values is not None and field.kind == Kind.NUMBER:
                counts = is_counter(values[~np.isnan(values)])
                column = replace(column, is_ignored=counts or column.is_ignored)
            columns.append(column)
        if given := [at for at, name in enumerate(schema.names) if name in sample]:
            loadings = _loadings(columns)
            correlations = loadings @ loadings.T
            np.fill_diagonal(correlations, 1.0)
            correlations[np.ix_(given, given)] = _correlations(
                [sample[schema.names[at]] for at in given]
            )
            columns = [
                replace(column, loadings=row.tobytes())
                for column, row in zip(columns, _factorise(correlations), strict=True)
            ]
        was = _target_of(self.schema) if self.schema.target == schema.target else None
        target = _revised(self.target, was, _target_of(schema), sample.get(schema.target))
        return Recipe(schema, tuple(columns), target, self.seed)

    @property
    def unscaled(self) -> list[int]:
        """The numbers of which no value has been seen, as when one is added with no sample."""
        pairs = enumerate(zip(self.schema.inputs, self.columns, strict=True))
        return [at for at, (field, c) in pairs if field.kind == Kind.NUMBER and not c.marginal.rows]

    def with_scales_from(self, other: "Recipe") -> "Recipe":
        """Take its scales for the `unscaled` inputs, and its account of how inputs go together."""
        unscaled = self.unscaled
        columns = (
            new if at in unscaled else replace(old, loadings=new.loadings)
            for at, (old, new) in enumerate(zip(self.columns, other.columns, strict=True))
        )
        return Recipe(self.schema, tuple(columns), self.target, self.seed)

    @property
    def relevance(self) -> Floats:
        """From 0 to 1 for each input, or all 0 until it is learned."""
        return np.array([each.relevance for each in self.columns]) / _FULL_RELEVANCE

    def with_relevance(self, relevance: Floats) -> "Recipe":
        levels = np.round(_FULL_RELEVANCE * relevance).astype(int).tolist()
        columns = (replace(c, relevance=r) for c, r in zip(self.columns, levels, strict=True))
        return Recipe(self.schema, tuple(columns), self.target, self.seed)

    def draw(self, rows: int) -> Floats:
        """(rows, inputs) typical rows, always the same."""
        return self.sample(rows).inputs

    def sample(self, rows: int) -> Batch:
        """The same rows, with typical labels that have nothing to do with them."""
        draws, loadings = Draws(_ROWS_SEED + self.seed), _loadings(self.columns)
        shared = draws.normal(rows, _FACTORS)
        inputs = np.empty((rows, len(self.columns)))
        for at, (field, column) in enumerate(zip(self.schema.inputs, self.columns, strict=True)):
            own = max(1 - loadings[at] @ loadings[at], 0.0) ** 0.5
            scores = shared @ loadings[at] + own * draws.normal(rows)
            inputs[:, at] = column.marginal.values(field, scores)
        return Batch(inputs, self.target.values(_target_of(self.schema), draws.normal(rows)))

    def hints(self, schema: Schema) -> Hints:
        """For a model of one of the targets, on some of the inputs."""
        columns = dict(zip(self.schema.names, self.columns, strict=True))
        inputs = [columns[name] for name in schema.names]
        target = columns[schema.target].marginal if schema.target in columns else self.target
        return Hints(
            rows=int(np.median([each.marginal.rows for each in inputs])),
            wander=np.array([each.marginal.wander_percent for each in inputs]) / 100,
            target_wander=target.wander_percent / 100,
            relevance=np.array([each.relevance for each in inputs]) / _FULL_RELEVANCE,
            levels=np.array([each.marginal.levels for each in inputs]),
            is_ignored=np.array([each.is_ignored for each in inputs]),
            seed=self.seed,
        )


def _target_of(schema: Schema) -> Input:
    return Input(schema.target, Kind.CATEGORY if schema.classes else Kind.NUMBER, schema.classes)


def _revised(old: Marginal, was: Input | None, field: Input, values: Floats | None) -> Marginal:
    if values is not None:
        return Marginal.of(field, values)
    if was is None or was.kind != field.kind:
        return Marginal.of(field, np.empty(0))
    return old.with_categories(was, field) if field.kind == Kind.CATEGORY else old


def _loadings(columns: Sequence[Column]) -> Floats:
    """(inputs, factors), with no row longer than 1."""
    packed = b"".join(each.loadings.ljust(_FACTORS, b"\0") for each in columns)
    loadings = np.frombuffer(packed, np.int8).reshape(-1, _FACTORS).astype(float)
    return loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), _FULL_LOADING)


def _correlations(columns: Sequence[Floats]) -> Floats:
    """Of the columns' normal scores. A missing value lies at the median."""
    rows = min(len(columns[0]), _MOST_CORRELATED_ROWS)
    chosen = Draws(0).permutation(len(columns[0]))[:rows]
    normal = np.array([NormalDist().inv_cdf((rank + 0.5) / rows) for rank in range(rows)])
    scores = np.zeros((len(columns), rows))
    for column, its_scores in zip(columns, scores, strict=True):
        known = ~np.isnan(values := column[chosen])
        if known.any():
            _, places, counts = np.unique(values[known], return_inverse=True, return_counts=True)
            shares = (counts.cumsum() - counts / 2) / known.sum()
            ranked = normal[(shares * rows).astype(int)][places]
            its_scores[known] = ranked - ranked.mean()
    scores /= np.linalg.norm(scores, axis=1, keepdims=True) + 1e-9
    # Few rows show correlations that are not there.
    correlations = scores @ scores.T * (1 - 1 / rows)
    np.fill_diagonal(correlations, 1.0)
    return correlations


def _factorise(correlations: Floats) -> NDArray[np.int8]:
    """The strongest factors. One member finds them and the others are told, so signs may differ."""
    variances, factors = np.linalg.eigh(correlations)
    loadings = (factors * np.sqrt(variances.clip(0)))[:, : -_FACTORS - 1 : -1]
    return np.round(_FULL_LOADING * loadings.clip(-1, 1)).astype(np.int8)
