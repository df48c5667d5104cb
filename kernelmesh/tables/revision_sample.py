"""What a sample file gives to a revision: the kinds of new inputs, and typical values."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_MESSAGE_BYTES, MAX_REVISION_ROWS
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.inference import infer_schema
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.tables.block import SkippedRow
from kernelmesh.tables.header import find_name, no_such_columns
from kernelmesh.tables.reading import Dialect, Reading
from kernelmesh.tables.rows import read_rows
from kernelmesh.tables.table import open_table
from kernelmesh.tables.whole import WholeTable, no_rows


def infer_inputs(
    path: Path, names: Sequence[str], schema: Schema, dialect: Dialect
) -> tuple[tuple[Input, ...], list[str]]:
    """Read the named columns as `init` would. Also returns warnings for the user."""
    if not names:
        return (), []
    missing = (*schema.missing_codes, *dialect.missing)
    reading = replace(Reading(**asdict(dialect)), missing=missing)
    with open_table(path, names, reading) as table:
        table.pivot_if_long(schema.target)
        whole = WholeTable(table, None, reading, ())
        for block in table.blocks:
            whole.add(block)
    columns, _ = whole.finish()
    added = []
    for name in names:
        if (found := find_name(name, {*columns, *whole.left_out})) is None:
            raise no_such_columns(path.name, [name], [*columns])
        added.append(found)
    # The fleet's own columns show which rows are bad, so that those add no category.
    wanted = {*added, *Encoder(schema).match(columns).values()}
    chosen = {name: column for name, column in columns.items() if name in wanted}
    inference = infer_schema(chosen, "", missing=missing, needs_inputs=False)
    left_out = whole.left_out | inference.left_out
    if unusable := [name for name in added if name in left_out]:
        raise InputError(f"{unusable[0]!r} cannot be an input: {left_out[unusable[0]]}")
    by_name = {each.name: each for each in inference.schema.inputs}
    return tuple(by_name[name] for name in added), table.lines.notes + inference.notes


def read_sample(
    path: Path, schema: Schema, dialect: Dialect
) -> tuple[dict[str, Floats], list[SkippedRow], list[str]]:
    """The encoded values of the schema's columns that the file has, and warnings for the user."""
    batches, skipped, notes = [], list[SkippedRow](), list[str]()
    for chunk in read_rows(path, schema, dialect, note_lacking=False):
        notes += chunk.notes
        batches.append(chunk.encoded.batch)
        skipped += [SkippedRow(chunk.lines[row], why) for row, _, why in chunk.encoded.rejections]
    if not (columns := sample_columns(Batch.join(batches), schema)):
        raise no_rows(path.name, skipped) if skipped else InputError(f"{path.name} has no values")
    return columns, skipped, notes


def sample_columns(batch: Batch, schema: Schema) -> dict[str, Floats]:
    """Those that have any value, cut to few enough rows to send."""
    named = zip((*schema.names, schema.target), (*batch.inputs.T, batch.labels), strict=True)
    columns = {name: column for name, column in named if not np.isnan(column).all()}
    if not columns:
        return {}
    # Half of a message is left for names and categories.
    most = min(MAX_REVISION_ROWS, MAX_MESSAGE_BYTES // (16 * len(columns)), len(batch))
    # Rows with the rarest column come first, as a new sensor may be in only the last of a log.
    is_lacking = max((np.isnan(each) for each in columns.values()), key=np.count_nonzero)
    shuffled = np.array(Random(0).sample(range(len(batch)), len(batch)))
    having = shuffled[~is_lacking[shuffled]][: most // 2]
    rows = np.sort([*dict.fromkeys([*having, *shuffled[:most]])][:most])
    return {name: column[rows] for name, column in columns.items()}
