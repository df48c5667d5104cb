"""Writes the model files and state directories that every later release must open.

Run `python -m tests.field.formats tests/formats/VERSION` for each release that changes a format,
and keep the older directories.
"""

import json
import sys
from pathlib import Path
from random import Random

import numpy as np

from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.registry import LIVE_METHODS, live_method
from kernelmesh.member.node import Node
from kernelmesh.schema.batch import Batch
from kernelmesh.service.storage.model_file import read_model
from tests.support.fleet import make_batch, make_model
from tests.support.stored import checkpoint, opened, submit

SMALL = {"consensus": {}, "omkl": {"frequencies": 8, "nodes": 1}, "halk": {"max_atoms": 16}}


def new_node(directory):
    model = read_model(directory / "model.km")
    return Node(model, live_method(model.method), NodeContext("kept", Random(0)))


def observe(directory, inputs):
    """All that a node recovers from a directory."""
    with opened(directory / "state", node := new_node(directory)) as store:
        feeder = store.producer("feeder")
    estimate = node.predict(np.array(inputs))
    return {
        "inputs": inputs,
        "predictions": estimate.values.tolist(),
        "shared_predictions": estimate.shared_values.tolist(),
        "model_digest": node.model.digest.hex(),
        "samples": node.score.samples,
        "pending_labels": len(node.pending),
        "sequences_learned": [n for first, last in feeder.runs for n in range(first, last + 1)],
        "retired": sorted(node.ledger.retired),
    }


def write(directory, method):
    directory.mkdir(parents=True)
    (directory / "model.km").write_bytes(make_model(method, **SMALL[method]).to_bytes())
    unlabelled = Batch(make_batch(1).inputs, np.array([np.nan]), ("waiting",))
    with opened(directory / "state", node := new_node(directory)) as store:
        for sequence, batch in enumerate([make_batch(200, seed=1), unlabelled], 1):
            submit(node, store, batch, "feeder", sequence)
        node.replica.retire("gone", now=0.0)
        checkpoint(node, store)
        submit(node, store, make_batch(20, seed=2), "feeder", 3)
    recorded = observe(directory, make_batch(8, seed=3).inputs.round(3).tolist())
    (directory / "recorded.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    for method in LIVE_METHODS:
        write(Path(sys.argv[1]) / method, method)
