"""Error against bits, from the benchmark's own tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelmesh.errors import InputError
from kernelmesh.sim.plots import two_panels
from kernelmesh_research.accuracy.tables import TABLES, Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GIVEN_RAW_ROWS = {"pooled": "pooled ridge", "LightGBM": "LightGBM on a server"}


def plot_dial(rows: Mapping[str, list[Row]], path: Path) -> None:
    """Draw the first two sets of the table `dial`, with their rivals from the table `steady`."""
    dial, steady = (
        [dict(zip(TABLES[table].headings, row, strict=True)) for row in rows[table]]
        for table in ("dial", "steady")
    )
    rivals = [row for row in steady if any(point["set"] == row["set"] for point in dial)]
    if not rivals:
        raise InputError("none of these sets is in the table dial, so there is nothing to draw")
    with two_panels(path) as panels:
        for axes, row in zip(panels, rivals, strict=False):
            _draw(axes, [point for point in dial if point["set"] == row["set"]], row)
        panels[1].set_visible(len(rivals) > 1)
        panels[0].figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")


def _draw(axes: "Axes", dial: list[dict[str, Any]], rivals: dict[str, Any]) -> None:
    bits, errors = ([point[key] for point in dial] for key in ("bits", "second half"))
    axes.plot(bits, errors, "o-", label="consensus, by detail")
    for point in dial:
        place = point["bits"], point["second half"]
        axes.annotate(point["detail"], place, (3, 6), textcoords="offset points", size=8)
    axes.axhline(rivals["alone"], color="grey", linestyle=":", label="nodes alone, no bits")
    axes.axvline(rivals["raw bits"], color="black", linewidth=0.8, label="sending raw samples")
    for (key, label), marker in zip(_GIVEN_RAW_ROWS.items(), "sv", strict=True):
        if rivals[key] is not None:
            axes.plot(rivals["raw bits"], rivals[key], marker, label=label)
    axes.set_xscale("log")
    axes.set_title(rivals["set"], parse_math=False)
    axes.set(xlabel="payload bits per sample", ylabel="second-half error")
