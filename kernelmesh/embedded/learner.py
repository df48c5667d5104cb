"""The learner's methods, over one Node that has no links."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernelmesh.arrays import Floats
from kernelmesh.embedded.river import RiverEstimator
from kernelmesh.embedded.sample import read_sample, to_columns
from kernelmesh.embedded.saved import Saved
from kernelmesh.errors import InputError
from kernelmesh.explanations import Explanations
from kernelmesh.learners.base import Estimate, NodeContext
from kernelmesh.learners.registry import DEFAULT_METHOD, WATCH_METHOD, live_method
from kernelmesh.member.attribution import Explainer
from kernelmesh.member.node import Node
from kernelmesh.member.shared_model import PoolingWithFleet, SharedModel
from kernelmesh.member.streams import build_model
from kernelmesh.model.file import Model
from kernelmesh.predictions import Prediction, Predictions, Value, typed_classes
from kernelmesh.samples import RejectedError, Samples, encode
from kernelmesh.schema.encoding import Encoded, Encoder
from kernelmesh.schema.payload import is_flat
from kernelmesh.schema.schema import SAMPLE_ID
from kernelmesh.schema.values import Values
from kernelmesh.series.planning import Plan
from kernelmesh.service.storage.model_file import read_model

Row = Mapping[Any, Any]
_MAX_WEIGHT = 1000


class Learner(RiverEstimator):
    """Made by `from_model`, `from_samples` or `load`, as one of the classes below.

    A bad row raises InputError and changes nothing. Use it from one thread at a time.
    """

    def __init__(self, model: Model, fleet: SharedModel | None = None) -> None:
        super().__init__(model, fleet)
        self._encoder = Encoder(model.schema)
        self._classes = list(typed_classes(model.schema.classes))
        method = live_method(model.method)
        if fleet and (pooling := method.pooling):
            method = replace(method, pooling=lambda model: PoolingWithFleet(pooling(model), fleet))
        self._node = Node(model, method, NodeContext("embedded", Random(0)), keeps_rows=False)
        for each in self._node.participants:
            each.learner.awaits_acknowledgement = False  # since no link will ever give one
        self._has_keys = bool(model.schema.site or model.schema.step_s)
        # The clock moves only in `settle`, so the same rows always give the same results.
        self._now = 0.0
        self._last_row: Row | None = None
        self._last_inputs = np.empty(0)
        # River's metrics check a model's class. Only a program that has imported River needs this.
        if river := sys.modules.get("river.base"):
            river.Regressor.register(Regressor)
            river.Classifier.register(Classifier)

    @staticmethod
    def from_model(model: Model | str | Path, fleet: SharedModel | None = None) -> "AnyLearner":
        """Start from a model file that `kernelmesh init` made, and what a `fleet` has learned."""
        model = model if isinstance(model, Model) else read_model(Path(model))
        if not model.schema.has_one_prediction:
            return SeriesLearner(model, fleet)
        return (Classifier if model.schema.classes else Regressor)(model, fleet)

    @staticmethod
    def from_samples(
        samples: Samples,
        labels: ArrayLike | None = None,
        *,
        target: str = "target",
        task: str | None = None,
        missing: Sequence[object] = (),
        method: str = DEFAULT_METHOD,
        settings: Mapping[str, object] | None = None,
        forecast: str | None = None,
        watch: bool = False,
        step: str | None = None,
        time: str = "",
        site: str = "",
    ) -> "AnyLearner":
        """Take inputs, scales and classes from a few hundred typical rows, and learn none.

        The last five are as for `kernelmesh init`.
        """
        target, plan = "" if watch else target, Plan(forecast, watch, step)
        columns, codes = to_columns(samples, labels, target), [*map(str, missing)]
        schema, sample = read_sample(columns, target, task, codes, plan, time, site)
        chosen = live_method(WATCH_METHOD if watch else method)
        learner = Learner.from_model(build_model(chosen, schema, sample, settings or {}, nodes=1))
        learner._note_classes(columns.get(target, ()))
        return learner

    @staticmethod
    def load(path: str | Path) -> "AnyLearner":
        return _restore(Saved.read(Path(path)))

    def save(self, path: str | Path) -> None:
        """Write the model and all that has been learned to one file."""
        self._saved().write(Path(path))

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """A row of weight `w` is learned that many times, and a fraction of one by chance."""
        if self._has_keys:
            if w != 1:
                raise InputError("a row with a site or a time step is learned once, so w must be 1")
            self.learn_many([{**x, self.model.schema.target: y}])
            return
        row, label = self._inputs(x), self._label(y)
        if not math.isnan(label):
            for _ in range(1 if w == 1 else self._repeats(row, w)):
                self._node.learn_row(row, label, self._now)

    def learn_many(self, samples: Samples, labels: ArrayLike | None = None) -> Predictions:
        """Learn rows in order. Returns what was predicted for each before its label was seen."""
        batch, rows, _, _ = self._encode(samples, labels, learning=True)
        if labels is not None:
            self._note_classes(labels)
        outcome = self._node.learn(batch, self._now)
        if outcome.rejections:
            raise RejectedError(outcome.rejections, "the other rows were learned")
        return Predictions(outcome.estimate, rows, [], tuple(self._classes), self.model.schema)

    def predict_many(self, samples: Samples) -> NDArray[Any]:
        values = self._estimate_many(samples).values
        return np.array(self._classes)[values.astype(int)] if self._classes else values

    def warnings_one(self, x: Row) -> tuple[str, ...]:
        """Reasons to trust the row's prediction less, such as an input far out of range."""
        return tuple(map(str, self._estimate_one(x).row_doubts()[0]))

    def warnings_many(self, samples: Samples) -> list[tuple[str, ...]]:
        return [tuple(map(str, doubts)) for doubts in self._estimate_many(samples).row_doubts()]

    def explain(self, samples: Samples | None = None) -> Explanations:
        """How much each input moved each prediction. With no samples, explain typical rows."""
        explainer = Explainer(self.model, self._node.participant.predict)
        if samples is None:
            inputs = explainer.typical_rows()
        else:
            inputs = self._encode(samples, None, learning=False).batch.inputs
        names, classes = self.model.schema.names, tuple(self._classes)
        return Explanations(explainer.explain(inputs), np.arange(len(inputs)), [], names, classes)

    def settle(self) -> None:
        """Finish fitting the rows seen so far, as a node does whenever its stream pauses."""
        while self._node.replica.settling:
            self._now = max(self._now, self._node.replica.deadline)
            self._node.replica.tick(self._now)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._saved(),)

    def _saved(self) -> Saved:
        return Saved.of(self._node, self._classes, self.fleet)

    def _inputs(self, x: Row) -> Floats:
        # A row is most often learned just after it was predicted.
        if type(x) is dict and x == self._last_row:
            return self._last_inputs
        row = dict(x)
        if plain := self._encoder.plain_inputs(row):
            self._last_row, self._last_inputs = row, np.fromiter(plain, float)
        else:
            batch, _, rejections, _ = self._encoder.records([row], labels=False)
            if rejections:
                raise InputError(rejections[0].reason)
            # A nested value may be changed in place, which a shallow copy would not show.
            self._last_row, self._last_inputs = row if is_flat(row) else None, batch.inputs[0]
        return self._last_inputs

    def _repeats(self, row: Floats, weight: float) -> int:
        if not 0 <= weight <= _MAX_WEIGHT:
            raise InputError(f"w must be from 0 to {_MAX_WEIGHT}, not {weight}")
        # Seeded by the row and what has been learned, so that a saved copy draws the same.
        chance = Random(f"{row.tolist()} {self._node.predict_value(row)}").random()
        return math.floor(weight + chance)

    def _label(self, y: Any) -> float:
        record = {self.model.schema.target: y, SAMPLE_ID: None}
        batch, _, rejections, _ = self._encoder.records([record])
        if rejections:
            raise InputError(rejections[0].reason)
        return float(batch.labels[0])

    def _note_classes(self, labels: Any) -> None:
        pass

    def _given(self, part: Floats | None, what: str) -> Floats:
        if part is None:
            raise InputError(f"the method {self.model.method} gives no {what}")
        return part

    def _encode(self, samples: Samples, labels: ArrayLike | None, learning: bool) -> Encoded:
        encoded = encode(self._encoder, samples, labels, learning)
        if encoded.rejections:
            raise RejectedError(encoded.rejections)
        return encoded

    def _estimate_one(self, x: Row) -> Estimate:
        if self._has_keys:
            return self._estimate_many([x])
        return self._node.predict(self._inputs(x)[None])

    def _estimate_many(self, samples: Samples) -> Estimate:
        return self._node.predict_batch(self._encode(samples, None, learning=False).batch)


class Regressor(Learner):
    """A learner of a number."""

    def __init__(self, model: Model, fleet: SharedModel | None = None) -> None:
        super().__init__(model, fleet)
        self._read_number = Values(model.schema.missing_codes).number

    def predict_one(self, x: Row) -> float:
        if self._has_keys:
            return self._estimate_one(x).values.item()
        return self._node.predict_value(self._inputs(x))

    def predict_interval_one(self, x: Row) -> tuple[float, float]:
        """A 90% interval."""
        lower, upper = self._given(self._estimate_one(x).interval, "intervals")[0]
        return float(lower), float(upper)

    def predict_interval_many(self, samples: Samples) -> Floats:
        """Each row's lower and upper end."""
        return self._given(self._estimate_many(samples).interval, "intervals")

    def _label(self, y: Any) -> float:
        try:
            return self._read_number(y)
        except ValueError:
            return super()._label(y)  # which words the refusal


class Classifier(Learner):
    """It answers with each class as the program first gave it: True, 1, 1.0 or "1"."""

    def __init__(self, model: Model, fleet: SharedModel | None = None) -> None:
        super().__init__(model, fleet)
        self._indices: dict[Value, float] = {}

    def clone(
        self, new_params: Mapping[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        clone = super().clone(new_params, include_attributes)
        if clone.model is self.model:
            clone._classes, clone._indices = [*self._classes], {**self._indices}
        return clone

    @property
    def classes(self) -> tuple[Value, ...]:
        return tuple(self._classes)

    def predict_one(self, x: Row) -> Value:
        return self._classes[int(self._node.predict_value(self._inputs(x)))]

    def predict_proba_one(self, x: Row) -> dict[Value, float]:
        chances = self._given(self._estimate_one(x).probabilities, "probabilities")
        return dict(zip(self._classes, chances[0].tolist(), strict=True))

    def predict_proba_many(self, samples: Samples) -> Floats:
        """One column for each of `classes`."""
        return self._given(self._estimate_many(samples).probabilities, "probabilities")

    def _label(self, y: Any) -> float:
        y = y.item() if isinstance(y, np.generic) else y
        if not isinstance(y, bool | int | float | str):
            return super()._label(y)
        if (index := self._indices.get(y)) is None:
            index = super()._label(y)
            if not math.isnan(index) and index not in self._indices.values():
                self._indices[y], self._classes[int(index)] = index, y
        return index

    def _note_classes(self, labels: Any) -> None:
        if len(self._indices) < len(self._classes):
            for label in dict.fromkeys(np.asarray(labels, object).flat):
                with suppress(InputError):
                    self._label(label)


class SeriesLearner(Learner):
    """A learner that forecasts, watches, or has several targets. Its answers are Predictions.

    A row with no time is taken to be one step after its site's last.
    """

    def learn_one(self, x: Row, y: Any = None) -> Prediction:  # type: ignore[override]
        """Answer a reading, and take it in. Its target is `y`, or else is in `x`."""
        (prediction,) = self.learn_many([x], None if y is None else [y])
        return prediction

    def predict_one(self, x: Row) -> Prediction:
        """Answer as `learn_one` would, and change nothing."""
        estimate = self._estimate_many([x])
        (prediction,) = Predictions(estimate, np.arange(1), [], (), self.model.schema)
        return prediction

    def accept(self, site: str | None = None) -> list[str]:
        """As `kernelmesh accept`. Returns the sites whose change is now normal."""
        return self._node.accept(site, self._now)


AnyLearner = Regressor | Classifier | SeriesLearner


def _restore(saved: Saved) -> AnyLearner:
    learner = Learner.from_model(Model.from_bytes(saved.model), saved.fleet)
    saved.restore(learner._node)
    learner._classes = list(saved.classes)
    return learner
