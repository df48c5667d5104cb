"""Makes a model from sample rows in memory, as `kernelmesh init` does from a file."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from kernelmesh.errors import InputError
from kernelmesh.learners.registry import live_method
from kernelmesh.model.file import Model
from kernelmesh.samples import Samples, tabulate
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.inference import infer_schema
from kernelmesh.schema.values import Column, show_all

log = logging.getLogger(__name__)


def to_columns(samples: Samples, labels: ArrayLike | None, target: str) -> dict[str, Column]:
    table = tabulate(samples, None, target, labels)
    if isinstance(table, list):
        if not table or not all(isinstance(record, Mapping) for record in table):
            raise InputError("a sample needs at least one row, and every row must be a dict")
        keys = dict.fromkeys(key for record in table for key in record)
        table = {str(key): [record.get(key) for record in table] for key in keys}
    if target not in table:
        raise InputError(f"give `labels`, or a `target` from among {show_all(table)}")
    if len({len(column) for column in table.values()}) > 1:
        raise InputError("columns must be of one length")
    return table


def build_model(
    columns: Mapping[str, Column],
    target: str,
    task: str | None,
    missing: Sequence[str],
    method: str,
    settings: Mapping[str, object],
) -> Model:
    inference = infer_schema(columns, target, missing=missing, task=task, keeps_counters=True)
    for name, reason in inference.left_out.items():
        log.warning("%r is left out: %s", name, reason)
    for note in inference.notes:
        log.warning("%s", note)
    batch, _, rejections, _ = Encoder(inference.schema).columns(columns)
    if not np.isfinite(batch.labels).any():
        raise InputError(f"the sample has no usable row: {rejections[0].reason}")
    return live_method(method).build_model(inference.schema, batch, settings, nodes=1)
