"""Asks the shared model that a node serves about some rows, so that a new one can start from it."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Examples
from kernelmesh.member.node import Node
from kernelmesh.member.streams import stream_models
from kernelmesh.model.file import Model
from kernelmesh.model.imputation import Imputer
from kernelmesh.model.quantiles import TARGET_RANGE
from kernelmesh.model.recipe import Recipe
from kernelmesh.schema.conversion import convert_inputs, has_all_inputs

# The node's own recent rows come first, and drawn ones make up this number.
_ROWS, _FEWEST_DRAWN = 1500, 200
# A drawn row may be unlike any real one, and the old model arbitrary there.
_DRAWN_WEIGHT = 0.03


def examples_for(model: Model, node: Node, stream: int) -> Examples | None:
    """For one stream of a new `model`. None if the fleet has learned nothing of use."""
    old, was = node.participants[stream], node.model
    served, shared = old.served_model()
    teacher = shared.predictor(served, node.generations.method)
    new, fleet = stream_models(model)[stream], teacher.progress()
    # On scales that were far off, a model can err by more than any constant would.
    is_lost = not new.schema.classes and 0 < np.ptp(new.arrays[TARGET_RANGE]) < fleet.loss**0.5
    if is_lost or not fleet.samples:
        return None
    own = old.recent.batch().inputs if old.recent else np.empty((0, len(old.model.schema.inputs)))
    # An input that is gone must vary in the drawn rows, or they would not show what it did.
    drawer = Recipe.of_model(model if has_all_inputs(model.schema, was.schema) else was)
    drawn = drawer.draw(max(_ROWS - len(own), _FEWEST_DRAWN))

    def rows_for(whole: Model, part: Model, scattered: float) -> Floats:
        sources = (own, old.model.schema), (drawn, drawer.schema)
        rows = [Imputer(schema, whole, scattered).convert(each) for each, schema in sources]
        return convert_inputs(np.vstack(rows), whole.schema, part.schema)

    teacher.ignore_drift()
    estimate = teacher.predict(rows_for(was, served, 0)).converted(served.schema, new.schema)
    weights = np.repeat([1.0, _DRAWN_WEIGHT], [len(own), len(drawn)])
    inputs = rows_for(model, new, scattered=1)
    return Examples(inputs, weights, estimate.shared_values, estimate.probabilities, fleet)
