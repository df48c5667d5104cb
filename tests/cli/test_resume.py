"""A file that is fed twice is learned once."""

import shutil

import pytest
from click.testing import CliRunner

from kernelmesh.cli.feed import command
from kernelmesh.client import Client
from kernelmesh.errors import KernelmeshError
from tests.cli.test_feed_predict import lines
from tests.support.fleet import make_batch

ROWS = make_batch(2600)


@pytest.fixture
def node(fleet):
    return fleet.add("a")


@pytest.fixture
def feed(node, tmp_path):
    def feed(text, *options):
        """Returns how many samples the node gained, and the notes."""
        (path := tmp_path / "rows.csv").write_text(text)
        before, arguments = node.status().samples, [str(path), "--node", str(node.address)]
        result = CliRunner().invoke(command, [*arguments, *options], catch_exceptions=False)
        return node.status().samples - before, result.stderr

    return feed


def table(batch):
    return "a,b,y\n" + lines(batch)


def test_a_file_that_grows_is_taken_up_where_it_stopped(node, feed):
    assert feed(table(ROWS[:1500])) == (1500, "")
    node.kill()
    node.start()
    for rows, gained in ((1500, 0), (2000, 500), (2600, 600)):
        learned, notes = feed(table(ROWS[:rows]))
        assert learned == gained and f"already has the first {rows - gained} rows" in notes
    assert feed(table(ROWS), "--again") == (2600, "")
    assert feed(table(ROWS))[0] == 0

    node.stop()
    shutil.rmtree(node.state)
    node.start()
    assert feed(table(ROWS)) == (2600, "")


def test_a_run_that_lost_its_last_receipt_neither_loses_nor_repeats_a_row(node, feed, monkeypatch):
    def interrupted(client, rows, learn=Client.learn, **options):
        receipt = learn(client, rows, **options)
        if options["progress"].sequence == 2:
            raise KernelmeshError("cut off")
        return receipt

    with monkeypatch.context() as patch, pytest.raises(KernelmeshError, match="to carry on"):
        patch.setattr(Client, "learn", interrupted)
        feed(table(ROWS))
    assert feed(table(ROWS))[0] == 600
    assert node.status().samples == 2600


def test_files_that_start_with_one_row_each_keep_their_own_place(feed):
    first, second = table(ROWS[:100]), table(ROWS[:1]) + lines(ROWS[200:350])
    assert feed(first)[0] == 100
    learned, notes = feed(second)
    assert learned == 151 and "learned from its start" in notes
    assert feed(first)[0] == feed(second)[0] == 0


def test_only_new_bad_rows_are_reported_and_labels_that_came_too_soon_can_be_fed_again(feed):
    start = "a,b,y\n1,1,1\nwarm,1,1\n2,1,1\n"
    assert "line 3" in feed(start)[1]
    assert "line 5" in feed(start + "cold,1,1\n")[1]
    learned, notes = feed(start + "cold,1,1\n3,1,1\n")
    assert (learned, "line 3" in notes, "line 5" in notes) == (1, False, True)

    labels = "sample_id,y\nfirst,1\nsecond,2\n"
    feed("sample_id,a,b\nfirst,0,0\n")
    assert feed(labels)[0] == 1
    feed("sample_id,a,b\nsecond,1,1\n")
    assert feed(labels)[0] == 1
