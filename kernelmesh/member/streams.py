"""A fleet has a ledger stream for each thing that it predicts, and each stream its own Model.

They all travel in one model file, where a stream's arrays have its number as a prefix.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from kernelmesh.arrays import Arrays
from kernelmesh.draws import Draws
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method, Pooling
from kernelmesh.learners.consensus.problem import prepare
from kernelmesh.learners.consensus.settings import ConsensusSettings
from kernelmesh.learners.registry import DEFAULT_METHOD, live_method
from kernelmesh.learners.settings import parse_settings, settings_of, settings_to_json
from kernelmesh.model.file import Model
from kernelmesh.model.recipe import Recipe
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Job, Schema
from kernelmesh.series.features import feature_names
from kernelmesh.series.synthetic import synthetic_examples

_DRAWN_ROWS = 2000
_FORECAST_SETTINGS: dict[str, object] = {
    "kernels": False,  # the profiles leave them nothing to add
    "huber": 0.5,  # close to absolute loss
    "detail": 2,  # the features are much alike, so their small differences need more bits
    # A label comes a horizon late, so whatever is fitted to recent errors would be stale.
    "half_life": 0,
    "mixture_rate": 0,
    # A site's own history follows its changes and its range.
    "change_evidence": 0,
    "miscalibrated_loss": 0,
    "widening": 0,
}


def build_model(
    method: Method,
    schema: Schema,
    sample: Batch,
    options: Mapping[str, object],
    nodes: int | None = None,
) -> Model:
    """The model file for any job."""
    model = _build(method, schema, sample, options, nodes)
    recipe, relevance = Recipe.of_sample(schema, sample), model.arrays.get("relevance")
    return _with_recipe(model, recipe if relevance is None else recipe.with_relevance(relevance))


def model_of_recipe(method: Method, recipe: Recipe, settings_json: str) -> Model:
    """The same model at every member, but for the last bits of its arrays."""
    if method.prepare is prepare and recipe.schema.job == Job.CALIBRATE:
        method = replace(
            method,
            prepare=lambda schema, rows, settings: prepare(
                schema, rows, settings, recipe.hints(schema)
            ),
        )
    elif recipe.schema.job == Job.CALIBRATE:
        raise InputError(f"a fleet that learns by {method.name} cannot be revised")
    try:
        options = msgspec.json.decode(settings_json, type=dict[str, object])
    except msgspec.DecodeError as error:
        raise InputError(f"the settings are malformed: {error}") from error
    return _with_recipe(_build(method, recipe.schema, recipe.sample(_DRAWN_ROWS), options), recipe)


def _with_recipe(model: Model, recipe: Recipe) -> Model:
    return replace(model, arrays=model.arrays | recipe.to_arrays())


def _build(
    method: Method,
    schema: Schema,
    sample: Batch,
    options: Mapping[str, object],
    nodes: int | None = None,
) -> Model:
    if not schema.outputs:
        return method.build_model(schema, sample, options, nodes)
    if schema.job == Job.FORECAST:
        if method.learner is not live_method(DEFAULT_METHOD).learner:
            raise InputError(f"{method.name} cannot forecast; leave out --method")
        options = {**_FORECAST_SETTINGS, **options}
        rng = Draws(parse_settings(method.settings, options).seed)
        samples = synthetic_examples(schema, rng) * len(schema.targets)
    else:
        samples = split_targets(schema, sample)
    parts = [
        method.build_model(its_schema, its_sample, options, nodes)
        for its_schema, its_sample in zip(_stream_schemas(schema), samples, strict=True)
    ]
    arrays = {
        _prefix(stream) + name: array
        for stream, part in enumerate(parts)
        for name, array in part.arrays.items()
    }
    return replace(parts[0], schema=schema, arrays=arrays)


def stream_models(model: Model) -> list[Model]:
    if not model.schema.outputs:
        return [model]
    if model.schema.job == Job.FORECAST:
        # Bounds are for the forecasts, and the learners predict changes.
        unbounded = msgspec.structs.replace(
            settings_of(model, ConsensusSettings), lowest=None, highest=None
        )
        model = replace(model, settings=settings_to_json(unbounded))
    return [
        replace(model, schema=schema, arrays=_without_prefix(model, _prefix(stream)))
        for stream, schema in enumerate(_stream_schemas(model.schema))
    ]


def stream_poolings(model: Model, method: Method) -> list[Pooling[Any]]:
    """One for each stream, or none if the method shares no model."""
    return list(map(method.pooling, stream_models(model))) if method.pooling else []


def split_targets(schema: Schema, batch: Batch) -> list[Batch]:
    """For each target, the rows with its labels and with only the predictors as inputs."""
    inputs = batch.inputs[:, [schema.names.index(name) for name in schema.predictors]]
    others = [batch.inputs[:, schema.names.index(name)] for name in schema.other_targets]
    return [replace(batch, inputs=inputs, labels=labels) for labels in (batch.labels, *others)]


def _stream_schemas(schema: Schema) -> list[Schema]:
    if schema.job == Job.FORECAST:
        features = tuple(map(Input, feature_names(schema.predictors)))
        return [Schema(features, "change")] * len(schema.outputs)
    inputs = tuple(each for each in schema.inputs if each.name in schema.predictors)
    return [
        replace(schema, inputs=inputs, target=each, other_targets=()) for each in schema.targets
    ]


def _prefix(stream: int) -> str:
    return f"stream{stream}."


def _without_prefix(model: Model, prefix: str) -> Arrays:
    names = [name for name in model.arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): model.arrays[name] for name in names}
