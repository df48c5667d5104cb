"""The Gulf of Mexico study, on a small made-up sea."""

import numpy as np
import pytest
from click.testing import CliRunner

from kernelmesh.cli.gulf import command
from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.stream import Stream
from kernelmesh_research.gulf.study import CONTENDERS, Study

HEADER = "site,lat,lon,depth,temperature,salinity"


def write_sea(path, header=HEADER, spacing=2):
    rows = [
        f"{site},25,{spacing * site - 95},{depth},"
        f"{4 + (20 + site) * np.exp(-depth / 150):.3f},{35 + np.exp(-depth / 200):.3f}"
        for site in range(4)
        for depth in (0, 20, 50, 100, 200, 400, 1000)
    ]
    path.write_text("\n".join([header, *rows]))
    return str(path)


def test_the_measures_on_a_case_worked_by_hand():
    # Sites 0 and 1 are in one place, so their tolerance is 1. Site 2 is nobody's neighbour.
    depths, labels = np.array([[0.0], [10], [0], [0]]), np.array([1.0, 2, 3, 4])
    places = ((0.0, 0.0), (0.0, 0.0), (50.0, 0.0))
    schema = Schema((Input("depth"),), "t")
    survey = Stream(schema, Batch(depths, labels), np.array([0, 0, 1, 2]), 3, places)
    reading = Study(survey, 5).measure(5, np.array([[1.0, 4], [1.5, 0], [7, 99]]))
    assert reading.loss == pytest.approx((4 / 2 + 1.5**2 + 3**2) / 3)
    assert reading.disagreement == pytest.approx(((0.5 + 4) / 2 + 0.5) / 2)
    assert reading.violation == pytest.approx((1.25 + 0) / 2)


def test_the_command_prints_every_contender_and_draws_the_plot(tmp_path):
    plot = tmp_path / "gulf.svg"
    arguments = [write_sea(tmp_path / "sea.csv"), "--rounds", "150", "--plot", str(plot)]
    output = CliRunner().invoke(command, arguments, catch_exceptions=False).stdout
    assert "4 sites, 6 pairs of neighbours" in output
    for target in ("temperature", "salinity"):
        rows = [line.split() for line in output.splitlines() if line.startswith(target)]
        losses = {row[1]: float(row[2]) for row in rows}
        assert tuple(losses) == CONTENDERS
        assert max(losses["halk"], losses["penalty"]) < 0.1 * losses["linear"]
    assert "salinity: atoms per dictionary" in plot.read_text()


@pytest.mark.parametrize(
    ("sea", "plot", "message"),
    [
        ({"header": HEADER.replace("depth", "pressure")}, "a.png", "depth"),
        ({"header": HEADER.replace("lat", "y")}, "a.png", "lat"),
        ({"spacing": 30}, "a.png", "within 1000 km"),
        ({}, "a.docx", "end its name"),
        ({}, "absent/a.png", "no folder"),
    ],
)
def test_what_cannot_be_studied_is_refused(tmp_path, sea, plot, message):
    arguments = [write_sea(tmp_path / "sea.csv", **sea), "--plot", str(tmp_path / plot)]
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(command, arguments, catch_exceptions=False)
