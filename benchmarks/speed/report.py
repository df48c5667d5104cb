"""Markdown tables, printed row by row as they are measured."""

import math


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: str | float) -> None:
    print("| " + " | ".join(map(_text, cells)) + " |", flush=True)


def _text(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int) or not cell:
        return f"{cell:,}"
    digits = 2 - math.floor(math.log10(abs(cell)))
    return f"{round(cell, digits):,.{max(0, digits)}f}"
