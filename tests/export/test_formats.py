"""Each export is run as its users would run it, and held to the learner that it came from."""

import subprocess

import numpy as np
import onnxruntime
import pytest

from kernelmesh.embedded import Learner
from kernelmesh.export.formula import formula_of
from kernelmesh.export.header import to_header
from kernelmesh.export.onnx import to_onnx
from kernelmesh.learners.registry import live_method
from kernelmesh.member.shared_model import SharedModel
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import Input, Kind, Schema

MIXED = (
    Input("when", Kind.TIME),
    Input("pressure */ #error ??/"),
    Input("door", Kind.CATEGORY, ("open", "shut", "ajar\\")),
    Input("Küche $x"),
    Input("restarted", Kind.TIME),
)
MODELS = {
    "mixed inputs": (Schema(MIXED, "y", missing_codes=("-200", "err")), {}),
    "bounded": (Schema(MIXED, "y"), {"highest": 22}),
    "no kernels": (Schema(MIXED, "y"), {"kernels": False}),
    "two classes": (Schema(MIXED, "y", ("low", "high")), {}),
    "three classes": (Schema(MIXED, "y", ("low", "middle", "high")), {}),
    "a category alone": (Schema(MIXED[2:3], "y"), {}),
    "wide": (Schema(tuple(Input(f"x{at}") for at in range(270)), "y"), {}),
}
PROGRAM = """
#include <stdio.h>
#include "my-model.h"

int main(void) {
    float inputs[MY_MODEL_INPUTS];
    while (fread(inputs, sizeof inputs, 1, stdin)) {
#if MY_MODEL_CLASSES
        float chances[MY_MODEL_CLASSES];
        printf("%d", my_model_predict(inputs, chances));
        for (int each = 0; each < MY_MODEL_CLASSES; each++) printf(" %g", chances[each]);
        puts("");
#else
        printf("%.9g\\n", my_model_predict(inputs));
#endif
    }
}
"""


def draw(schema, rows, rng):
    inputs, labels = np.empty((rows, len(schema.inputs))), np.full(rows, 20.0)
    for at, field in enumerate(schema.inputs):
        if field.kind == Kind.TIME:
            inputs[:, at] = 1.8e9 + rng.uniform(0, 3e6, rows)
            labels += np.sin(inputs[:, at] * 2 * np.pi / 86400)
        elif field.kind == Kind.CATEGORY:
            inputs[:, at] = rng.integers(3, size=rows)
            labels += inputs[:, at] - 1
        else:
            inputs[:, at] = 1000 + 5 * (values := rng.normal(size=rows))
            labels += (values + np.sin(2 * values)) * (at < 5)
    if schema.classes:
        labels = np.digitize(labels, [20] if len(schema.classes) == 2 else [19, 21]).astype(float)
    return Batch(inputs, labels)


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    """A formula, awkward rows for it, what a node makes of them, and the error to allow."""
    (schema, settings), rng = MODELS[request.param], np.random.default_rng(0)
    batch = draw(schema, 600, rng)
    model = live_method("consensus").build_model(schema, batch, settings)
    learner = Learner.from_model(model)
    learner._node.learn(batch, 0.0)
    learner.settle()
    shared = SharedModel.of(learner._node.ledger)

    rows = draw(schema, 300, rng).inputs
    odd = rng.choice([np.nan, np.inf, -200, 7, 960, 1100, 1e30, -3.4028235e38], rows[200:].shape)
    is_time = np.array([each.kind == Kind.TIME for each in schema.inputs])
    odd[:, is_time] = np.nan
    rows[200:] = np.where(rng.random(odd.shape) < 0.3, odd, rows[200:])
    rows = rows.astype(np.float32)
    checked = Encoder(schema).check(Batch(rows.astype(float), np.full(len(rows), np.nan))).batch
    expected = Learner.from_model(model, shared)._node.participant.predict(checked.inputs)
    assert expected.shared_values.std() > 0.3
    return formula_of(model, shared), rows, expected, 1e-3 * batch.labels.std()


def assert_matches(case, predictions, probabilities=None):
    formula, _, expected, tolerance = case
    if not formula.schema.classes:
        assert predictions == pytest.approx(expected.shared_values, abs=tolerance)
        return
    # For a row that it has doubts about, a node also makes its probabilities less sure.
    assert np.mean(predictions == expected.shared_values) > 0.97
    errors = np.abs(probabilities - expected.probabilities).max(axis=1)
    assert np.quantile(errors[:200], 0.9) < 1e-4


def test_onnx_runtime_gives_the_shared_model_s_predictions(case):
    session = onnxruntime.InferenceSession(to_onnx(case[0]))
    assert_matches(case, *session.run(None, {"inputs": case[1]}))


def test_the_c_header_gives_the_shared_model_s_predictions(case, tmp_path):
    (tmp_path / "my-model.h").write_text(to_header(case[0], "my-model"), "ascii")
    (tmp_path / "main.c").write_text(PROGRAM)
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *strict, "main.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(tmp_path / "main", input=case[1].tobytes())
    table = np.loadtxt(printed.splitlines(), ndmin=2)
    assert_matches(case, table[:, 0], table[:, 1:])
