"""Figures of simulated runs. They need matplotlib, which is an optional extra."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.sim.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POINTS = 400
# Before this share of the stream, a running mean is mostly noise.
_FIRST_SHARE = 0.02


def check_plot_path(path: Path) -> None:
    """Refuse a figure that could not be saved, before minutes are spent on its curves."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot draw {path.name}; end its name in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise InputError(f"cannot draw {path}; there is no folder {path.parent}")
    if find_spec("matplotlib") is None:
        raise InputError(
            "plots need matplotlib; install it with `pip install matplotlib`, "
            "or `uv sync --extra plot` in a checkout"
        )


@contextmanager
def drawing(path: Path, inches: tuple[float, float]) -> Iterator["Figure"]:
    """Yield an empty figure, and then save it in the format that the path's suffix names."""
    check_plot_path(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"axes.grid": True, "grid.alpha": 0.3, "legend.frameon": False}):
        figure = Figure(figsize=inches, dpi=110, layout="constrained")
        yield figure
        figure.savefig(path)


@contextmanager
def two_panels(path: Path) -> Iterator[tuple["Axes", "Axes"]]:
    with drawing(path, (11, 4.2)) as figure:
        left, right = figure.subplots(1, 2)
        yield left, right


def plot_results(results: Sequence[Result], path: Path) -> None:
    """Draw the error so far against samples, and against the whole fleet's payload bits."""
    with two_panels(path) as (by_samples, by_bits):
        by_bits.sharey(by_samples)
        for result in results:
            _draw_result(result, by_samples, by_bits)
        schema = results[0].stream.schema
        if schema.classes:
            by_samples.set_ylabel("wrong so far, %")
        else:
            by_samples.set_ylabel(f"mean squared error so far: {schema.target}", parse_math=False)
        lowest, highest = by_samples.dataLim.intervaly
        if 0 < 10 * lowest < highest:
            _use_log_errors(by_samples)
        by_samples.set_xlabel("samples")
        by_bits.set_xlabel("payload bits, whole fleet (dotted: sends nothing)")
        if any(result.payload_bits for result in results):
            by_bits.set_xscale("log")
        by_bits.figure.legend(*by_samples.get_legend_handles_labels(), loc="outside right center")


def _draw_result(result: Result, by_samples: "Axes", by_bits: "Axes") -> None:
    losses = result.losses() * (100 if result.stream.schema.classes else 1)
    # The rows of a node that was stopped were never predicted, and some rows have no label.
    scored = ~np.isnan(result.values + result.stream.batch.labels)
    errors = np.cumsum(np.where(scored, losses, 0)) / np.maximum(1, np.cumsum(scored))
    last = len(errors) - 1
    rows = np.unique(np.linspace(_FIRST_SHARE * last, last, _POINTS).astype(int))
    (line,) = by_samples.plot(rows + 1, errors[rows], label=result.method)
    rows = rows[result.bits_so_far[rows] > 0]
    if len(rows):
        by_bits.plot(result.bits_so_far[rows], errors[rows], color=line.get_color())
    else:
        by_bits.axhline(errors[-1], color=line.get_color(), linestyle=":")


def _use_log_errors(axes: "Axes") -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
