"""Markdown tables, printed row by row as they are measured."""

import math
from collections.abc import Container, Iterable, Sequence
from statistics import geometric_mean


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: str | float) -> None:
    print("| " + " | ".join(map(_text, cells)) + " |", flush=True)


def table(rows: Iterable[Sequence[str | float]], ratios: Container[int]) -> None:
    """Print rows as they come, and then the geometric means of the columns that are ratios."""
    printed = []
    for cells in rows:
        row(*cells)
        printed.append(cells)
    columns = list(enumerate(zip(*printed, strict=True)))[1:]
    row("Geometric mean", *(geometric_mean(each) if at in ratios else "" for at, each in columns))


def _text(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int) or not cell:
        return f"{cell:,}"
    digits = 2 - math.floor(math.log10(abs(cell)))
    return f"{round(cell, digits):,.{max(0, digits)}f}"
