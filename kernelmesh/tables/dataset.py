"""A whole file in memory, with the schema that its contents suggest."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.inference import infer_schema, never_varies
from kernelmesh.schema.schema import Schema
from kernelmesh.schema.timeline import read_timeline
from kernelmesh.schema.values import Column, Values, show_all, spell
from kernelmesh.tables.block import SkippedRow
from kernelmesh.tables.long import pooling_doubts, refuse_pooling
from kernelmesh.tables.reading import DEFAULT_READING, Reading
from kernelmesh.tables.table import BLOCK_ROWS, open_table
from kernelmesh.tables.whole import WholeTable, no_rows


@dataclass(frozen=True, slots=True)
class Dataset:
    schema: Schema
    batch: Batch  # the good rows, in file order
    rows: Integers  # where each of them stands among the file's data rows, from 0
    skipped: list[SkippedRow]  # all other rows
    kept: dict[str, list[str]]  # the text of the `keep` columns, aligned with `batch`
    notes: list[str]  # warnings for the user
    left_out: dict[str, str] = field(default_factory=dict)  # columns found unusable, and why

    @property
    def times(self) -> Floats | None:
        """Each row's, in seconds, if a time column was named."""
        return self.batch.times


def load_dataset(
    path: Path,
    target: str | None,
    reading: Reading = DEFAULT_READING,
    *,
    keep: Sequence[str] = (),
    site: str | None = None,
    unlabelled: bool = False,
    as_series: bool = False,
    labels_apart: bool = False,
    on_progress: Callable[[float], object] | None = None,
) -> Dataset:
    """Columns named in `keep` are not inputs, nor is `site`, which gives `batch.sites`.

    A row with no label is skipped, unless `unlabelled` keeps it with the label NaN. `as_series`
    keeps it too, and gives a schema that names the time and site. Its time is not an input, and
    it needs no input if it has a target.
    """
    keep = [*keep, site] if site else keep
    with open_table(path, [target] if target else [], reading) as table:
        table.pivot_if_long(target or "")
        whole = WholeTable(table, target, reading, keep)
        for block in table.blocks:
            whole.add(block)
            if on_progress:
                on_progress(table.lines.progress or 0.0)
    columns, named = whole.finish()
    spare = {*named.kept, *named.ignored, *(named.times if as_series else ())} - {named.target}
    candidates = {name: column for name, column in columns.items() if name not in spare}
    inference = infer_schema(
        candidates,
        named.target,
        missing=reading.missing,
        task=reading.task,
        needs_inputs=not (as_series and target),
        labels_apart=labels_apart,
    )
    refuse_pooling(candidates, inference.schema)
    schema = replace(inference.schema, site=named.kept[-1] if site else "")

    times = None
    if named.times:
        times = read_timeline({n: columns[n] for n in named.times}, Values(reading.missing))
    batch, rows, refused = _encode(columns, schema, times, unlabelled or as_series or not target)
    skipped = sorted(whole.faults + [SkippedRow(whole.lines[row], why) for row, why in refused])
    _check_labels(batch, schema, path.name, skipped, must_vary=not as_series)
    kept = {
        asked: [
            "" if (cell := columns[name][row]) is None else spell(cell) for row in rows.tolist()
        ]
        for asked, name in zip(keep, named.kept, strict=True)
    }
    left_out = whole.left_out | inference.left_out
    notes = table.lines.notes + _left_out_notes(left_out) + inference.notes
    notes += pooling_doubts(candidates, inference.schema, bool(named.times))
    schema = replace(schema, time=_only(named.times)) if as_series else inference.schema
    return Dataset(schema, batch, whole.places()[rows], skipped, kept, notes, left_out)


def _only(times: Sequence[str]) -> str:
    if len(times) > 1:
        raise InputError(f"a series needs its time in one column; join {show_all(times)}")
    return times[0] if times else ""


def _encode(
    columns: Mapping[str, Column], schema: Schema, times: Floats | None, unlabelled: bool
) -> tuple[Batch, Integers, list[tuple[int, str]]]:
    """The good rows, their positions, and the others with reasons. Holds one full copy."""
    names = [name for name in (*schema.names, schema.target, schema.site) if name]
    encoder, count = Encoder(schema), len(columns[names[0]])
    inputs, labels = np.empty((count, len(schema.inputs))), np.empty(count)
    rows, sites = list[int](), list[str]()
    refused: list[tuple[int, str]] = []
    for start in range(0, count, BLOCK_ROWS):
        encoded = encoder.columns({n: columns[n][start : start + BLOCK_ROWS] for n in names})
        refused += [(start + each.row, each.reason) for each in encoded.rejections]
        places, is_good = start + encoded.rows, np.ones(len(encoded.rows), bool)
        needs = (
            {} if unlabelled else {f"the target {schema.target!r} is missing": encoded.batch.labels}
        )
        needs |= {} if times is None else {"it has no time": times[places]}
        for reason, needed in needs.items():
            refused += [(row, reason) for row in places[is_good & np.isnan(needed)].tolist()]
            is_good &= ~np.isnan(needed)
        good = encoded.batch[np.flatnonzero(is_good)]
        place = slice(len(rows), len(rows) + len(good))
        inputs[place], labels[place] = good.inputs, good.labels
        rows += places[is_good].tolist()
        sites += good.sites or [""] * len(good)
    kept = np.array(rows, np.int64)
    batch = Batch(
        inputs[: len(rows)],
        labels[: len(rows)],
        times=None if times is None else times[kept],
        sites=tuple(sites) if schema.site else (),
    )
    return batch, kept, refused


def _check_labels(
    batch: Batch, schema: Schema, file: str, skipped: list[SkippedRow], must_vary: bool
) -> None:
    labels = batch.labels[~np.isnan(batch.labels)]
    if not len(labels if schema.target else batch):
        raise no_rows(file, skipped)
    if must_vary and len(labels) and np.ptp(labels) == 0:
        classes = schema.classes
        raise never_varies(schema.target, classes[int(labels[0])] if classes else labels[0])


def _left_out_notes(left_out: Mapping[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    return [f"left out {show_all(names)}: {reason}" for reason, names in by_reason.items()]
