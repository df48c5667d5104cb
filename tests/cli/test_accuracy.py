"""`kernelmesh accuracy`, on a folder of synthetic files."""

import numpy as np
from click.testing import CliRunner

from kernelmesh.cli.accuracy import command
from kernelmesh.errors import InputError
from kernelmesh_research.accuracy.subject import Subject
from tests.support.sensors import readings


def test_it_prints_its_tables_and_draws_its_plot(tmp_path):
    batch = readings(600)
    rows = np.column_stack([batch.inputs, batch.labels])
    np.savetxt(tmp_path / "made.csv", rows, delimiter=",", header="a,b,c,target", comments="")
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    plot = tmp_path / "plot.svg"
    options = ["--seeds", "1", "--table", "order", "--plot", str(plot)]
    result = CliRunner().invoke(command, [str(tmp_path), *options], catch_exceptions=False)
    steady, order, *dial = [
        line.split() for line in result.stdout.splitlines() if line.startswith("made")
    ]
    error, alone, pooled = map(float, steady[1:4])
    assert pooled < error < alone
    assert steady[-3] == order[-2] == "128"
    assert float(steady[-1]) == 0  # samples set aside
    assert float(dial[0][-1]) < float(dial[-1][-1])
    assert "other.csv" in result.stderr
    assert plot.stat().st_size > 1000


def test_a_folder_without_data_is_refused(tmp_path):
    error = CliRunner().invoke(command, [str(tmp_path)]).exception
    assert isinstance(error, InputError)
    assert "no CSV file" in str(error)


def test_sites_are_read_as_simulate_reads_them(tmp_path):
    path = tmp_path / "sites.csv"
    path.write_text("Site,x,Target\nRoof,1,1\nshed,2,4\nroof,4,9\n")
    assert Subject("sites", path).in_order().owners.tolist() == [0, 1, 0]
