"""Joined rows, in the form that the intake takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Job, Schema
from kernelmesh_node.mqtt.config import Subscription
from kernelmesh_node.mqtt.join import Row

_NO_WINDOW = (math.nan, math.nan)


class Packed(NamedTuple):
    rows: list[tuple[str, Row]]  # those in the batch
    batch: Batch
    # (rows, 2) the time under which a sample waits, or that a label looks in. A fleet that works
    # in steps of time joins by the batch's times instead.
    windows: Floats | None
    undated: int  # rows left out, since they were in a backlog and nothing says where
    unmatched: int  # labels left out, since no sample is recent enough


def pack(
    rows: Sequence[tuple[str, Row]], schema: Schema, subscriptions: Sequence[Subscription]
) -> Packed:
    has_delays = any(each.label_delay_s for each in subscriptions)
    kept, windows, undated, unmatched = [], [], 0, 0
    for site, row in rows:
        doubt_s = row.moment.latest - row.moment.earliest
        is_dated = bool(schema.step_s) and not math.isnan(row.own_time)
        if row.inputs is None and not (row.sample_id or row.window or is_dated):
            undated += doubt_s > 0
            unmatched += doubt_s == 0
        elif schema.step_s and not is_dated and doubt_s > schema.step_s:
            undated += 1
        else:
            kept.append((site, row))
            # A delayed label must not find a sample under a time that is only a guess.
            waits = row.inputs is not None and not (has_delays and doubt_s)
            windows.append((row.moment.latest,) * 2 if waits else row.window or _NO_WINDOW)
    by_window = schema.job == Job.CALIBRATE and not schema.step_s
    batch = _batch(kept, schema)
    return Packed(
        kept, batch, np.reshape(windows, (-1, 2)) if by_window else None, undated, unmatched
    )


def _batch(rows: Sequence[tuple[str, Row]], schema: Schema) -> Batch:
    names = schema.names
    # Targets beyond the first travel among the inputs.
    records = [(row.inputs or {}) | row.labels for _, row in rows]
    inputs = [[record.get(name, math.nan) for name in names] for record in records]
    ids, sites = tuple(row.sample_id for _, row in rows), tuple(site for site, _ in rows)
    times = [row.moment.latest if math.isnan(row.own_time) else row.own_time for _, row in rows]
    return Batch(
        np.array(inputs, float).reshape(len(rows), len(names)),
        np.array([record.get(schema.target, math.nan) for record in records], float),
        ids if any(ids) else (),
        np.array(times, float) if schema.time or schema.step_s else None,
        sites if any(sites) else (),
    )
