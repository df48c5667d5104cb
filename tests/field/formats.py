"""Writes the model files and state directories that every later release must open.

Run `python -m tests.field.formats tests/formats/VERSION` for each release that changes a format,
and keep the older directories.
"""

import json
import sys
from contextlib import closing
from pathlib import Path
from random import Random

import numpy as np

from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.registry import LIVE_METHODS, live_method
from kernelmesh.member.journal import Submission, recover
from kernelmesh.member.node import Node
from kernelmesh.schema.batch import Batch
from kernelmesh.service.storage.model_file import read_model
from kernelmesh.service.storage.store import FileStore
from tests.support.fleet import make_batch, make_model

SMALL = {"consensus": {}, "omkl": {"frequencies": 8, "nodes": 1}, "halk": {"max_atoms": 16}}


def open_node(directory, store):
    model = read_model(directory / "model.km")
    node = Node(model, live_method(model.method), NodeContext("kept", Random(0)))
    recover(node, store, now=0.0)
    return node


def observe(directory, inputs):
    """All that a node recovers from a directory."""
    with closing(FileStore(directory / "state")) as store:
        node = open_node(directory, store)
    estimate = node.predict(np.array(inputs))
    return {
        "inputs": inputs,
        "predictions": estimate.values.tolist(),
        "shared_predictions": estimate.shared_values.tolist(),
        "model_digest": node.model.digest.hex(),
        "samples": node.score.samples,
        "pending_labels": len(node.pending),
        "sequences_learned": [each for each in range(1, 5) if node.producers.has("feeder", each)],
        "retired": sorted(node.ledger.retired),
    }


def write(directory, method):
    directory.mkdir(parents=True)
    (directory / "model.km").write_bytes(make_model(method, **SMALL[method]).to_bytes())
    unlabelled = Batch(make_batch(1).inputs, np.array([np.nan]), ("waiting",))
    with closing(FileStore(directory / "state")) as store:
        node = open_node(directory, store)
        for sequence, batch in enumerate([make_batch(200, seed=1), unlabelled], 1):
            node.learn(batch, now=0.0)
            Submission(batch, "feeder", sequence).mark_learned(node)
        node.replica.retire("gone", now=0.0)
        store.checkpoint(node.save().SerializeToString())
        store.append([Submission(make_batch(20, seed=2), "feeder", 3).to_bytes()])
    recorded = observe(directory, make_batch(8, seed=3).inputs.round(3).tolist())
    (directory / "recorded.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    for method in LIVE_METHODS:
        write(Path(sys.argv[1]) / method, method)
