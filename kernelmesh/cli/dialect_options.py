"""The flags that settle how a file is written, on every command that reads one."""

import codecs
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from kernelmesh.service.options import combine, option
from kernelmesh.tables.spelling import DATE_ORDER, DECIMAL
from kernelmesh.tables.time_formats import NAMED_FORMATS


def gather(kind: type[Any], parameter: str) -> Callable[[Any], Any]:
    """Hand a command one dataclass in place of the options that are its fields."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def gathered(**options: Any) -> None:
            value = kind(**{field.name: options.pop(field.name) for field in fields(kind)})
            command(**{parameter: value}, **options)

        return gathered

    return decorate


def _read_encoding(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding such as cp1251") from None
    return name and codecs.lookup(name).name


def _read_formats(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    formats = tuple((name, form) for name, _, form in (pair.rpartition("=") for pair in pairs))
    for name, form in formats:
        if not name or ("%" not in form and form not in NAMED_FORMATS):
            raise click.BadParameter("write COL=epoch, COL=serial or a pattern, as in COL=%y%m%d")
    return formats


def _read_layout(
    context: click.Context, option: click.Parameter, pair: str | None
) -> tuple[str, ...] | None:
    if pair is not None and pair.count(",") != 1:
        raise click.BadParameter("name two columns, with a comma between them")
    return None if pair is None else tuple(pair.split(","))


# The fields of a Dialect, to be followed by `gather`.
dialect_options = combine(
    click.option(
        "--missing",
        multiple=True,
        metavar="CODE",
        help="A value that stands for no reading, such as -200. Repeatable.",
    ),
    option("--decimal", type=click.Choice(DECIMAL.answers), help="The decimal mark, if in doubt."),
    option("--date-order", type=click.Choice(DATE_ORDER.answers), help="How to read 01/02/2026."),
    click.option(
        "--time-format",
        multiple=True,
        metavar="COL=FORMAT",
        callback=_read_formats,
        help="Read a column as times: epoch, serial, or a pattern such as %y%m%d%H. Repeatable.",
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        callback=_read_encoding,
        help="For text that is not UTF-8, UTF-16 or Windows-1252.",
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read."),
    click.option(
        "--extra-cell",
        type=click.Choice(["first", "last"]),
        help="Which cell has no name, if rows have one more than the header.",
    ),
    click.option(
        "--long",
        metavar="COL,COL",
        callback=_read_layout,
        help="For one quantity a row: the column of their names, and that of their values.",
    ),
)
