"""`kernelmesh accuracy`, on a folder of synthetic files."""

from dataclasses import replace

import numpy as np
from click.testing import CliRunner

from kernelmesh.cli.accuracy import command
from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh_research.accuracy.server import refit_as_it_goes
from kernelmesh_research.accuracy.subject import Subject
from kernelmesh_research.accuracy.tables import TABLES
from tests.support.sensors import readings, stream_of


def write(path, rows, header):
    np.savetxt(path, rows, fmt="%s", delimiter=",", header=header, comments="")


def measure(path, table):
    (row,) = TABLES[table].measure(Subject(path.stem, path))
    return dict(zip(TABLES[table].headings, row, strict=True))


def test_it_prints_its_tables_and_draws_its_plot(tmp_path):
    batch = readings(600)
    write(tmp_path / "made.csv", np.column_stack([batch.inputs, batch.labels]), "a,b,c,target")
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    plot = tmp_path / "plot.svg"
    options = ["--seeds", "1", "--table", "order", "--plot", str(plot)]
    result = CliRunner().invoke(command, [str(tmp_path), *options], catch_exceptions=False)
    steady, order, *dial = [
        line.split() for line in result.stdout.splitlines() if line.startswith("made")
    ]
    second_half, alone, pooled = map(float, steady[2:5])
    assert pooled < second_half < alone
    assert steady[-2] == "128"
    assert float(order[1]) < float(order[3])  # the last label
    assert float(dial[0][-1]) < float(dial[-1][-1])
    assert "other.csv" in result.stderr
    assert plot.stat().st_size > 1000


def test_another_file_with_a_public_name_gets_no_reference_figures(tmp_path):
    batch, path = readings(200), tmp_path / "air.csv"
    write(path, np.column_stack([batch.inputs, batch.labels]), "a,b,c,target")
    row = measure(path, "steady")
    assert {value for heading, value in row.items() if heading.endswith("*")} == {None}
    assert "rivals" not in Subject("air", path).tables


def test_calibration_is_scored_at_sites_whose_labels_are_never_learned(tmp_path):
    batch, path, rows = readings(1500), tmp_path / "fleet.csv", np.arange(1500)
    times, sites = np.datetime64("2024-01-01T00:00") + 60 * (rows // 3), rows % 3
    # Had the first site learned its labels, it would have corrected this offset.
    labels = batch.labels + 5 * (sites == 0)
    columns = [times.astype(str), sites, *batch.inputs.T, labels]
    write(path, np.column_stack(columns), "time,site,a,b,c,target")
    assert "calibration" in Subject("fleet", path).tables
    assert 4.8 < measure(path, "calibration")["fleet"] < 5.2


def test_the_server_is_fitted_only_on_earlier_labels_that_are_not_hidden():
    def fit(schema, known):
        return lambda inputs: np.full(len(inputs), known.labels.max())

    rows = np.arange(8)
    stream = replace(stream_of(Batch(rows[:, None] * 1.0, rows * 1.0)), hidden=rows == 5)
    values = refit_as_it_goes(stream, np.split(rows, 4), fit)
    np.testing.assert_equal(values, [np.nan, np.nan, 1, 1, 3, 3, 4, 4])


def test_a_folder_without_data_is_refused(tmp_path):
    error = CliRunner().invoke(command, [str(tmp_path)]).exception
    assert isinstance(error, InputError)
    assert "no CSV file" in str(error)


def test_sites_are_read_as_simulate_reads_them(tmp_path):
    path = tmp_path / "sites.csv"
    path.write_text("Site,x,Target\nRoof,1,1\nshed,2,4\nroof,4,9\n")
    assert Subject("sites", path).in_order().owners.tolist() == [0, 1, 0]
