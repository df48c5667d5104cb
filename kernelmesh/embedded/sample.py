"""Reads a model's sample from rows in memory, as `kernelmesh init` does from a file."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from kernelmesh.errors import InputError
from kernelmesh.samples import Samples, tabulate
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.inference import has_labels_apart, infer_schema
from kernelmesh.schema.schema import Schema
from kernelmesh.schema.values import Column, show_all
from kernelmesh.series.joining import join_table
from kernelmesh.series.planning import Plan

log = logging.getLogger(__name__)


def to_columns(samples: Samples, labels: ArrayLike | None, target: str) -> dict[str, Column]:
    table = tabulate(samples, None, target, labels)
    if isinstance(table, list):
        if not table or not all(isinstance(record, Mapping) for record in table):
            raise InputError("a sample needs at least one row, and every row must be a dict")
        keys = dict.fromkeys(key for record in table for key in record)
        table = {str(key): [record.get(key) for record in table] for key in keys}
    if target and target not in table:
        raise InputError(f"give `labels`, or a `target` from among {show_all(table)}")
    if len({len(column) for column in table.values()}) > 1:
        raise InputError("columns must be of one length")
    return table


def read_sample(
    columns: Mapping[str, Column],
    target: str,
    task: str | None,
    missing: Sequence[str],
    plan: Plan,
    time: str,
    site: str,
) -> tuple[Schema, Batch]:
    if lacking := [name for name in (time, site) if name and name not in columns]:
        raise InputError(f"the sample has no {show_all(lacking)}; it has {show_all(columns)}")
    keys = (site, time) if plan.is_series else (site,)
    infer = partial(
        infer_schema,
        {name: column for name, column in columns.items() if not name or name not in keys},
        target,
        missing=missing,
        task=task or ("regression" if plan.forecast else None),
        keeps_counters=True,
        needs_inputs=not plan.forecast,
    )
    inference = infer()
    if is_apart := bool(time) and has_labels_apart(inference.schema, inference.left_out):
        inference = infer(labels_apart=True)
    for name, reason in inference.left_out.items():
        log.warning("%r is left out: %s", name, reason)
    for note in inference.notes:
        log.warning("%s", note)
    schema = replace(inference.schema, time=time, site=site)
    batch, _, rejections, _ = Encoder(schema).columns(columns)
    if not (np.isfinite(batch.labels).any() if target else len(batch)):
        raise InputError(f"the sample has no usable row: {rejections[0].reason}")
    schema, batch = plan.apply(schema, batch)
    return schema, join_table(schema, batch) if is_apart else batch
