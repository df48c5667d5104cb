"""Our figures beside the paper's, as Markdown tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelmesh_research.paper.choices import RETUNED
from kernelmesh_research.paper.findings import FREQUENCIES, LEVELS, Findings
from kernelmesh_research.paper.regret import REGRET_SET, RegretStudy
from kernelmesh_research.paper.sets import PUBLISHED

_TOLERANCE = 1.1
_KERNELS = 3

Rows = Mapping[str, Mapping[str, str]]  # cells by row, and then by column


def report(found: Mapping[str, Findings], regret: RegretStudy | None) -> str:
    return "\n\n".join([*_sections(found), *(_regret_section(regret) if regret else ())])


def _sections(found: Mapping[str, Findings]) -> Iterator[str]:
    yield (
        "A pair of figures is ours / the paper's. Error is percent wrong, or 1000 × the mean "
        "squared error."
    )
    yield "### Error (Tables I and V)"
    yield _table("set", {name: _errors(name, each) for name, each in found.items()})
    with_omkl = {name: each for name, each in found.items() if "omkl" in each.errors}
    if with_omkl:
        yield _verdict(with_omkl)
    yield "### CPU seconds (Tables II and VI)"
    seconds = {n: _pairs(f.seconds, PUBLISHED[n].seconds, 1) for n, f in found.items()}
    yield _table("set", seconds)
    yield f"In all: {sum(sum(each.seconds.values()) for each in found.values()):.0f} s."
    yield "### Payload bits per sample, beside the paper's formulas"
    yield _table("set", {n: _pairs(f.bits, _formula_bits(n, f.width), 0) for n, f in found.items()})
    if with_omkl:
        yield from _omkl_sections(with_omkl)


def _omkl_sections(found: Mapping[str, Findings]) -> Iterator[str]:
    yield "### OMKL's error by levels M and mini-batch B (Tables III and VII)"
    yield _table("set", {n: _pairs(f.variants, PUBLISHED[n].variants) for n, f in found.items()})
    sizes = {
        f"{name}, P={count}": {
            f"D={frequencies}": f"{ours:.2f} / {theirs:.2f}"
            for frequencies, ours, theirs in zip(
                FREQUENCIES, errors, PUBLISHED[name].sizes[count], strict=True
            )
        }
        for name, each in found.items()
        for count, errors in each.sizes.items()
    }
    if sizes:
        yield "### OMKL's error by kernels P and frequencies D (Table IV)"
        yield _table("set", sizes)
    yield "### OMKL's error by row order, beside two trivial predictors"
    orders = {n: {"as run": f.errors["omkl"][0], **f.orders} for n, f in found.items()}
    yield _table("set", {n: {k: f"{v:.2f}" for k, v in row.items()} for n, row in orders.items()})


def _regret_section(study: RegretStudy) -> Iterator[str]:
    yield f"### OMKL's regret at the end of {REGRET_SET}"
    rows = {
        name: {"regret": f"{regrets[-1]:.2f}", "bound": f"{bounds[-1]:.0f}"}
        for name, (_, regrets, bounds) in study.by_levels.items()
    }
    # The bound says nothing of kernels that a fleet does not have.
    rows |= {name: {"regret": f"{r.regrets[-1]:.2f}"} for name, r in study.by_kernels.items()}
    yield _table("fleet", rows)


def _errors(name: str, findings: Findings) -> dict[str, str]:
    cells = {}
    for method, draws in findings.errors.items():
        spread = f" ± {np.std(draws, ddof=1):.2f}" if len(draws) > 1 else ""
        theirs = "" if method == RETUNED else f" / {PUBLISHED[name].error[method]:.2f}"
        cells[method] = f"{np.mean(draws):.2f}{spread}{theirs}"
    return cells


def _verdict(found: Mapping[str, Findings]) -> str:
    misses = [
        name
        for name, each in found.items()
        if np.mean(each.errors["omkl"]) > _TOLERANCE * PUBLISHED[name].error["omkl"]
    ]
    met = f"{len(found) - len(misses)} of {len(found)}"
    missed = f" It misses on {', '.join(misses)}." if misses else ""
    return f"OMKL is within 10% of the paper's error, or better, on {met} sets.{missed}"


def _formula_bits(name: str, width: int) -> dict[str, float]:
    frequencies = PUBLISHED[name].frequencies
    entries = 2 * frequencies * _KERNELS
    return {
        "omkl": 32 * entries,
        "rff-dokl": 32 * frequencies,
        "rf-admm": 64 * frequencies,
        "gppm": 32 * width,
        **{f"M={levels}": entries * np.log2(levels) for levels in LEVELS},
    }


def _pairs(
    ours: Mapping[str, float], theirs: Mapping[str, float], places: int = 2
) -> dict[str, str]:
    return {key: f"{value:.{places}f} / {theirs[key]:.{places}f}" for key, value in ours.items()}


def _table(corner: str, rows: Rows) -> str:
    """Padded, so that it reads as well in a terminal."""
    headings = list(next(iter(rows.values())))
    lines = [[corner, *headings]]
    lines += [[name, *(cells.get(each, "") for each in headings)] for name, cells in rows.items()]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])

    def line(cells: Sequence[str]) -> str:
        numbers = (cell.rjust(width) for cell, width in zip(cells[1:], widths, strict=True))
        return f"| {' | '.join([cells[0].ljust(first), *numbers])} |"

    return "\n".join(map(line, lines))
