"""What a user can say about a file, where its contents do not."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Reading:
    """How to make a model's sample of a file. Each field is the flag of the same name."""

    ignore: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    task: str | None = None
    time: str | None = None  # a column, or a date's and a clock's with a comma between


DEFAULT_READING = Reading()
