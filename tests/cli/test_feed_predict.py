import csv
import io
import subprocess
import sys

import numpy as np
import pytest

from kernelmesh.cli.spreadsheet import as_text
from tests.support.fleet import eventually, kernelmesh, make_batch
from tests.support.gateways import classifier, module_fleet  # noqa: F401


def lines(batch):
    rows = np.column_stack([batch.inputs, batch.labels]).tolist()
    return "".join(f"{a},{b},{y}\n" for a, b, y in rows)


def start(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-m", "kernelmesh", *map(str, arguments)]
    return subprocess.Popen(command, text=True, **pipes)


def send(process, text):
    process.stdin.write(text)
    process.stdin.flush()


@pytest.fixture(scope="module")
def node(module_fleet):  # noqa: F811
    return module_fleet.add("one")


def test_feed_then_predict_with_bad_rows(node, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("a,b,y\n" + lines(make_batch(1500)) + "warm,1,2\n1,1,\n")
    fed = kernelmesh("feed", path, "--node", node.address)
    assert (fed.returncode, fed.stdout) == (0, "accepted 1501 rows (1500 learned), skipped 1\n")
    assert fed.stderr == "skipped line 1502: 'a' is 'warm', which is not a number\n"
    assert node.metric("kernelmesh_rejected_samples_total", field="a") == 1

    path.write_text("b,a\n1,0\nwarm,0\n0,0\n")
    plain = kernelmesh("predict", path, "--node", node.address)
    cells = [row["prediction"] for row in csv.DictReader(io.StringIO(plain.stdout))]
    assert [cell and round(float(cell)) for cell in cells] == [1, "", 0]
    assert "line 3" in plain.stderr
    detailed = kernelmesh("predict", path, "--node", node.address, "--uncertainty")
    header, first, bad, _ = csv.reader(io.StringIO(detailed.stdout))
    assert (header, bad) == (["prediction", "lower", "upper", "warnings"], [""] * 4)
    assert float(first[1]) < float(first[0]) < float(first[2])
    assert node.status().samples == 1500


def test_a_file_with_no_good_row_is_a_failure(node):
    fed = kernelmesh("feed", "-", "--node", node.address, input="a,b,y\n1,warm,2\n")
    assert fed.returncode == 1
    assert fed.stderr.endswith("Error: no row was accepted\n")


def test_predict_answers_a_pipe_row_by_row(node):
    with start("predict", "-", "--node", node.address) as process:
        send(process, '{"a": 0, "b": 1}\n')
        assert process.stdout.readline() == "prediction,warnings\n"
        assert np.isfinite(float(process.stdout.readline().split(",")[0]))


def test_a_pipe_is_passed_on_as_it_comes_and_outlives_a_killed_node(fleet):
    node = fleet.add("one")
    with start("feed", "-", "--node", node.address) as process:
        send(process, "a,b,y\n" + lines(make_batch(1)))
        eventually(lambda: node.status().samples == 1)
        send(process, lines(make_batch(500, seed=1)))
        node.kill()
        send(process, lines(make_batch(500, seed=2)))
        node.start()
        assert process.communicate() == ("accepted 1001 rows (1001 learned), skipped 0\n", "")
    assert node.status().samples == 1001


def test_feed_says_how_far_it_got_when_the_node_stays_away(fleet):
    node = fleet.add("one")
    with start("feed", "-", "--node", node.address, "--retry", 0.2) as process:
        send(process, "a,b,y\n0,0,0\n0,warm,0\n")
        assert "line 3" in process.stderr.readline()
        node.kill()
        output, errors = process.communicate("1,1,1\n")
    assert (process.returncode, output) == (1, "accepted 1 rows (1 learned), skipped 1\n")
    assert "up to line 3" in errors


def test_classes_are_spelled_as_given_but_never_as_formulas(fleet):
    fleet.use_model(classifier("-1", "=1+1"))
    node = fleet.add("one")
    batch = make_batch(200)
    batch.labels[:] = batch.inputs[:, 0] > 0
    node.learn(batch)
    options = "--node", node.address, "--uncertainty"
    output = kernelmesh("predict", "-", *options, input="a,b\n-1.5,0\n1.5,0\n").stdout
    header, *rows = csv.reader(io.StringIO(output))
    assert header == ["prediction", "probability_-1", "probability_=1+1", "warnings"]
    assert [row[0] for row in rows] == ["-1", "'=1+1"]
    assert float(rows[0][1]) > 0.5 > float(rows[1][1])


def test_which_labels_count_as_formulas():
    assert all(as_text(each) == each for each in ("-1", "+1", "-0.5", "-1e3", "+", "a=b", "ON"))
    assert all(as_text(each) == f"'{each}" for each in ("=A1", "-1+A1", "+cmd", "@x", " =1"))
