"""What a user can say about a file, where its contents do not. Each field is a flag's name."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Dialect:
    """How a file is written."""

    missing: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None  # "point" or "comma"
    date_order: str | None = None  # "day-first" or "month-first"
    time_format: tuple[tuple[str, str], ...] = ()  # columns, each with its format
    extra_cell: str | None = None  # "first" or "last"
    long: tuple[str, str] | None = None  # the column of quantities' names, and that of values


@dataclass(frozen=True, slots=True)
class Reading(Dialect):
    """Also, how to make a model's sample of it."""

    ignore: tuple[str, ...] = ()
    task: str | None = None
    time: str | None = None  # a column, or a date's and a clock's with a comma between


DEFAULT_READING = Reading()
