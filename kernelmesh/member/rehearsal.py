"""Tries a model file out, since only its method knows what its arrays and settings must be."""

from random import Random

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method, NodeContext
from kernelmesh.learners.registry import DEFAULT_METHOD, WATCH_METHOD
from kernelmesh.member.score import Score
from kernelmesh.member.streams import stream_models
from kernelmesh.model.file import Model
from kernelmesh.schema.schema import Job, Kind

_ROWS = 8


def check_model(model: Model, method: Method) -> None:
    """Raise an InputError unless a node can predict, learn and publish with this model."""
    for name, array in model.arrays.items():
        if np.isnan(array).any():
            raise InputError(f"the model file is malformed: array {name!r} holds NaN")
    try:
        with np.errstate(all="ignore"):
            job = model.schema.job
            if (job == Job.WATCH) != (method.name == WATCH_METHOD) or (
                job == Job.FORECAST and method.name != DEFAULT_METHOD
            ):
                raise ValueError(f"its job is to {job}")
            for each in stream_models(model):
                _rehearse(each, method)
    except InputError:
        raise
    except Exception as error:  # a wrong array can make a method fail in any way at all
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(
            f"the model file does not suit its method, {method.name} ({cause}); make it again "
            "with `kernelmesh init`"
        ) from error


def _rehearse(model: Model, method: Method) -> None:
    Score(model)
    learner = method.learner(model, NodeContext("rehearsal", Random(0)))
    pooling = method.pooling(model) if method.pooling else None
    if pooling:
        learner.follow(pooling.pool(()))
    # 0 and 1 are valid as numbers, times and classes. A category is left missing.
    labels = (np.arange(_ROWS) % 2).astype(float)
    ones = [np.nan if each.kind == Kind.CATEGORY else 1.0 for each in model.schema.inputs]
    inputs = np.outer(labels, ones)
    for row in range(_ROWS):
        learner.learn(inputs[row : row + 1], labels[row : row + 1])
    if pooling:
        layout = pooling.layout
        if increment := learner.propose(layout.empty, paused=True):
            _, contribution = layout.advance(1, layout.empty, increment)
            learner.follow(pooling.pool((contribution,)))
            pooling.summarise((contribution,), pooling.total_layout.empty)
    values = learner.predict(inputs).values
    if values.shape != (len(inputs),) or not np.isfinite(values).all():
        raise ValueError("it does not predict one finite value a row")
