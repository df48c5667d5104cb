"""The TOML file of names and ranges that stands in for a sample."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.schema.ranges import sample_from_ranges
from kernelmesh.schema.values import spell
from kernelmesh.tables.charset import detect_encoding
from kernelmesh.tables.dataset import Dataset
from kernelmesh.tables.header import find_name, no_such_columns
from kernelmesh.tables.reading import Reading


class _RangesFile(msgspec.Struct, forbid_unknown_fields=True):
    columns: dict[str, Any]
    target: str | None = None
    missing: tuple[str | float, ...] = ()


def load_ranges(path: Path, target: str | None, reading: Reading) -> Dataset:
    """The dataset's rows are drawn, not measured. `target` overrides the file's own."""
    data = path.read_bytes()
    try:
        text = data.decode(reading.encoding or detect_encoding(data))
        file = msgspec.convert(tomllib.loads(text.removeprefix("\ufeff")), _RangesFile)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path.name} must be TOML with a target and a [columns] table: {error}"
        ) from error

    def find(asked: str) -> str:
        if (name := find_name(asked, file.columns)) is None:
            raise no_such_columns(path.name, [asked], [*file.columns])
        return name

    if not (target := target or file.target):
        raise InputError(f'add a line target = "NAME" at the top of {path.name}, or give --target')
    ignored = set(map(find, reading.ignore))
    columns = {name: form for name, form in file.columns.items() if name not in ignored}
    codes = (*map(spell, file.missing), *reading.missing)
    schema, batch = sample_from_ranges(columns, find(target), missing=codes, task=reading.task)
    return Dataset(schema, batch, np.arange(len(batch)), [], {}, [])
