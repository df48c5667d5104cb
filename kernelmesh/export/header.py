"""The formula as one C header."""

import json
import re
from importlib.resources import files
from string import Template
from textwrap import fill

import numpy as np
from numpy.typing import ArrayLike

from kernelmesh.export.formula import Formula
from kernelmesh.schema.schema import Input, Kind

_WEIGHTS = ("bias", "plain", "linear", "sines", "cosines", "bounds")


def to_header(formula: Formula, file_stem: str) -> str:
    """Its names start with the file's, so that one program can hold several models."""
    schema = formula.schema
    name = re.sub(r"\W|^(?=\d)", "_", file_stem, flags=re.ASCII).lower()
    name = name if name[:1].isalpha() else f"model{name}"
    per_column = np.vstack(
        [
            *formula.known_limits,
            formula.medians,
            formula.gains,
            *formula.plain_limits,
            *formula.tamed_limits,
            formula.tamed_shifts,
        ]
    )
    target = Input(schema.target, Kind.CATEGORY if schema.classes else Kind.NUMBER, schema.classes)
    template = Template(files(__package__).joinpath("header.h.in").read_text("utf-8"))
    return template.substitute(
        name=name,
        NAME=name.upper(),
        target=_describe(target),
        described_inputs="\n".join(
            f" *   inputs[{at}]  {_describe(each)}" for at, each in enumerate(schema.inputs)
        ),
        inputs=len(schema.inputs),
        classes=len(schema.classes),
        scores=len(formula.bias),
        columns=len(formula.sources),
        numbers=formula.numbers,
        indicators=len(formula.categories),
        waves=len(formula.sines),
        codes=len(formula.missing_codes),
        sources=_wrapped(", ".join(map(str, formula.sources))),
        per_column=_table(per_column.T),
        missing_codes=_table(formula.missing_codes),
        categories=_table(formula.categories),
        periods=_table(formula.periods),
        phase_shifts=_table(formula.phase_shifts),
        frequencies=_table(formula.frequencies.T),
        **{part: _table(getattr(formula, part)) for part in _WEIGHTS},
    )


def _table(values: ArrayLike) -> str:
    """One row after another. C has no empty arrays, so those get a 0."""
    singles = np.asarray(values, np.float32).ravel()
    return _wrapped(", ".join(f"{each!s}f" for each in singles) or "0")


def _wrapped(items: str) -> str:
    lines = fill(
        items, 100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"{{\n{lines}\n}}"


def _describe(field: Input) -> str:
    listed = "".join(f", {at} for {_quoted(each)}" for at, each in enumerate(field.categories))
    return f"{_quoted(field.name)}: {field.kind.value}{listed}"


def _quoted(text: str) -> str:
    """In a form that cannot end or open a comment, or make a trigraph."""
    return json.dumps(text).replace("*", r"\u002a").replace("??", r"?\u003f")
