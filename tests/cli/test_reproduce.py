import numpy as np
import pytest
from click.testing import CliRunner

from kernelmesh.cli.reproduce import command
from kernelmesh.errors import InputError
from kernelmesh_research.paper.choices import RETUNED, read_choices
from kernelmesh_research.paper.sets import METHODS, PUBLISHED
from tests.support.streams import ripple


@pytest.fixture
def folder(tmp_path):
    """Synthetic rows under the names of two of the paper's sets."""
    for name, classes in ("banana", 2), ("air-paper", 0):
        batch = ripple(200, classes, raw_units=False).batch
        rows = np.column_stack([batch.inputs, batch.labels])
        np.savetxt(tmp_path / f"{name}.csv", rows, "%g", ",", header="a,b,target", comments="")
    return tmp_path


def reproduce(*arguments):
    result = CliRunner().invoke(command, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def error_cells(output, name):
    """The error table comes first."""
    line = next(line for line in output.splitlines() if line.startswith(f"| {name} "))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_it_prints_our_figures_beside_the_published_ones(folder):
    result = reproduce(folder, "--plot", folder / "regret.png")
    assert "left out: activity, adult, credit-card" in result.stderr
    ours, theirs = zip(
        *(c.split(" / ") for c in error_cells(result.stdout, "banana")[:4]), strict=True
    )
    assert theirs == ("11.53", "12.62", "11.82", "12.85")
    assert all(0 < float(error) < 45 for error in ours)
    # These rows are far harder than the real air-paper, and the verdict must say so.
    assert "It misses on" in result.stdout
    for table in ("Tables II and VI", "Payload bits", "Tables III and VII", "Table IV", "regret"):
        assert table in result.stdout
    assert (folder / "regret.png").read_bytes().startswith(b"\x89PNG")


def test_searched_settings_beat_those_found_for_other_data(folder):
    only, found = ("--only", "air-paper"), folder / "found.json"
    reproduce(folder, *only, "--search", found)
    before, after = (
        error_cells(reproduce(folder, *only, *extra).stdout, "air-paper")
        for extra in ([], ["--settings", found])
    )
    errors = np.array([[float(cell.split()[0]) for cell in cells] for cells in (before, after)])
    assert errors[1].sum() < errors[0].sum()
    with pytest.raises(InputError, match="no omkl for banana"):
        reproduce(folder, "--settings", found)


def test_several_draws_give_a_spread(folder):
    output = reproduce(folder, "--only", "banana", "--method", "rff-dokl", "--draws", 3).stdout
    (cell,) = error_cells(output, "banana")
    assert float(cell.split("±")[1].split("/")[0]) > 0


def test_the_package_has_settings_for_every_set_and_method():
    choices = read_choices()
    assert {name: set(each) for name, each in choices.items()} == {
        name: {*METHODS, RETUNED} for name in PUBLISHED
    }


def test_a_folder_that_will_not_do_is_refused_with_the_reason(folder):
    (folder / "empty").mkdir()
    with pytest.raises(InputError, match=r"has no NAME\.csv"):
        reproduce(folder / "empty")
    with pytest.raises(InputError, match="file for eeg"):
        reproduce(folder, "--only", "eeg")
    with pytest.raises(InputError, match="not being run"):
        reproduce(folder, "--only", "banana", "--plot", folder / "regret.png")
    with pytest.raises(InputError, match="not a file of searched settings"):
        reproduce(folder, "--settings", folder / "banana.csv")
    (folder / "air-paper.csv").rename(folder / "eeg.csv")
    with pytest.raises(InputError, match="must hold two classes"):
        reproduce(folder, "--only", "eeg")
