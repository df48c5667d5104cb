"""Model files and state that earlier releases wrote still open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from kernelmesh.learners.registry import LIVE_METHODS
from tests.field.formats import observe, write

KEPT = Path(__file__).parents[1] / "formats"


def error(values, inputs):
    a, b = np.transpose(inputs)
    return np.mean((np.sin(2 * a) + b**2 - values) ** 2)


def check(directory, is_converted=False):
    recorded = json.loads((directory / "recorded.json").read_text())
    observed = observe(directory, recorded["inputs"])
    assert np.std(recorded["predictions"]) > 0.05
    for name in ("predictions", "shared_predictions"):
        values, released = observed.pop(name), recorded.pop(name)
        if is_converted:
            assert error(values, recorded["inputs"]) < 1.1 * error(released, recorded["inputs"])
        else:
            # Floats differ between processors in their last bits.
            assert values == pytest.approx(released, abs=1e-4)
    assert observed == recorded
    return observed


@pytest.mark.parametrize("method", LIVE_METHODS)
def test_what_this_release_writes_opens_whole(tmp_path, method):
    write(tmp_path / method, method)
    observed = check(tmp_path / method)
    assert (observed["samples"], observed["pending_labels"]) == (220, 1)
    assert (observed["sequences_learned"], observed["retired"]) == ([1, 2, 3], ["gone"])


@pytest.mark.parametrize(
    "directory",
    sorted(state.parent for state in KEPT.glob("*/*/state")),
    ids=lambda path: str(path.relative_to(KEPT)),
)
def test_kept_files_open_whole_and_predict_the_recorded_values(tmp_path, directory):
    check(shutil.copytree(directory, tmp_path / "copy"), directory.name == "consensus")
