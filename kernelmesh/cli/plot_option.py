"""`--plot`, as every command that draws takes it."""

from collections.abc import Callable
from pathlib import Path

import click

from kernelmesh.service.options import Command
from kernelmesh.sim.plots import check_plot_path


def plot_option(subject: str) -> Callable[[Command], Command]:
    """Add the parameter `plot`, and check it before the command starts its work."""
    return click.option(
        "--plot",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=_checked,
        help=f"Draw {subject}, to a .png, .svg or .pdf file.",
    )


def _checked(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path:
        check_plot_path(path)
    return path
