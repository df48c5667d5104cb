"""The study's figure: a row of panels for each target."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kernelmesh.sim.plots import drawing
from kernelmesh_research.gulf.study import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_study(curves_by_target: Mapping[str, Sequence[Curve]], path: Path) -> None:
    with drawing(path, (12, 3.4 * len(curves_by_target))) as figure:
        _draw(figure, curves_by_target)


def _draw(figure: "Figure", curves_by_target: Mapping[str, Sequence[Curve]]) -> None:
    rows = figure.subplots(len(curves_by_target), 3, sharex=True, squeeze=False)
    for (target, curves), (loss, gap, size) in zip(curves_by_target.items(), rows, strict=True):
        for index, curve in enumerate(curves):
            rounds, losses, gaps, _, atoms = zip(*curve.readings, strict=True)
            # Dashes keep two curves apart where they coincide.
            style = {"color": f"C{index}", "linestyle": "--" if index % 2 else "-"}
            loss.semilogy(rounds, losses, label=curve.name, zorder=2 + index % 2, **style)
            gap.plot(rounds, gaps, zorder=2 + index % 2, **style)
            if atoms[0] is not None:
                size.plot(rounds, atoms, **style)
        loss.set_title(f"{target}: mean squared error")
        gap.set_title(f"{target}: mean gap between neighbours")
        size.set_title(f"{target}: atoms per dictionary")
        size.set_ylim(bottom=0)
    for axes in rows[-1]:
        axes.set_xlabel("round")
    handles, names = rows[0, 0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=len(names))
