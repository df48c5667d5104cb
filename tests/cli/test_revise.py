"""`kernelmesh revise` and `kernelmesh forget`, against real members."""

import re
from datetime import UTC, datetime

import click
import grpc
import numpy as np
import pytest

from kernelmesh.arrays import pack_arrays
from kernelmesh.cli.forget import read_time
from kernelmesh.client import Client
from kernelmesh.client.changes import seconds_of
from kernelmesh.errors import InputError
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.service.security.authority import Authority
from kernelmesh.service.security.tls import ForbiddenError
from kernelmesh.tables.reading import Dialect
from kernelmesh.tables.revision_sample import infer_inputs, read_sample
from kernelmesh.v1.node_pb2 import ReviseRequest
from tests.support.fleet import SCHEMA, eventually, make_batch, start_together
from tests.support.revising import as_csv, error_on, revise, run, with_c
from tests.support.stored import contents


def test_a_revision_reaches_a_node_that_was_away_and_a_new_one(fleet, tmp_path):
    centre = fleet.add("fusion", start=False)
    here, away, new = (fleet.add(n, fusion=centre, start=False) for n in ("here", "away", "new"))
    start_together(centre, here, away)
    with Client(away.address) as client:
        client.learn(with_c(50))
    away.kill()
    (sample := tmp_path / "sample.csv").write_text(as_csv(with_c(300)))
    assert "add the input c" in run(centre, "revise", sample, "--add", "C", "--dry-run").output
    assert centre.status().generation == 0
    revise(centre, sample, "--add", "C")
    assert "set highest" in revise(centre, "--set", "highest=50")

    new.model = None
    start_together(away, new)
    eventually(lambda: [each.generation for each in here.status().contributions] == [2, 2, 2])
    assert len(re.findall(r"^(?:away|fusion) .* 2 *$", run(here, "status").output, re.M)) == 2
    with Client(here.address) as teacher, Client(new.address) as pupil:
        teacher.learn(with_c(1500, seed=1))
        eventually(lambda: error_on(pupil, with_c(100, seed=2)) < 0.3)
    assert away.status().samples == 50


def test_only_an_admin_may_revise_and_a_refusal_changes_nothing(fleet, tmp_path):
    authority = Authority(tmp_path / "fleet")
    node = fleet.add("a", tls=authority.enroll("a", "node"))
    for command in (["revise", "--add", "c"], ["forget", "--since", "1d"]):
        with pytest.raises(ForbiddenError, match="enrolled as node"):
            run(node, *command, "--tls", node.tls)

    node.tls = authority.enroll("laptop", "admin")
    for arguments, words in [
        ("--add A", "already has a column 'A'"),
        ("--remove d", "no input 'd'"),
        ("--remove a --remove b", "no input"),
        ("--add-class x", "no classes"),
        ("--set colour=red", "colour"),
    ]:
        with pytest.raises(InputError, match=words):
            run(node, "revise", *arguments.split(), "--tls", node.tls)
    for sample in ({"d": np.ones(3)}, {"a": np.ones(3), "b": np.ones(4)}, {"a": np.ones((2, 2))}):
        with pytest.raises(grpc.RpcError, match="sample"):
            node.stub.Revise(ReviseRequest(sample=pack_arrays(sample)))
    assert node.status().generation == 0


def test_forgotten_labels_leave_a_peer_too(fleet):
    node = fleet.add("a")
    peer, test = fleet.add("b", peers=[node]), make_batch(200, seed=9)
    node.learn(make_batch(300))
    since = datetime.now(UTC).isoformat()
    wrong = make_batch(600, seed=1)
    wrong.labels[:] *= 2
    node.learn(wrong)
    eventually(lambda: peer.error_on(test) > 0.5)
    assert "Would forget 600 of" in run(node, "forget", "--since", since, "--dry-run").output
    assert "Forgot 600 of a's 900 rows" in run(node, "forget", "--since", since).output
    assert node.status().samples == 300
    assert wrong.inputs[-1].tobytes() not in b"".join(contents(node.state).values())
    eventually(lambda: peer.error_on(test) < 0.1)
    with pytest.raises(InputError, match="no samples from that time"):
        run(node, "forget", "--since", since)
    with Client(peer.address) as client:
        changes = client.revise(with_c(50), add=["c"], settings={"highest": 9}, dry_run=True)
    assert changes[:2] == ["add the input c, a number", "set highest to 9.0"]


def test_a_sample_gives_kinds_and_the_values_of_a_sensor_that_came_late(tmp_path):
    lines = [f"{row % 7},-200,,{row % 5},n{row}" for row in range(5000)]
    lines += [f"1,{row / 3},{('open', 'shut')[row % 2]},2,m{row}" for row in (5, 2, 9, 4, 8, 1)]
    (path := tmp_path / "log.csv").write_text(
        "\n".join(["a,Wind,door,y,note", "m,,state,ppm,", *lines])
    )
    dialect = Dialect(missing=("-200",))
    inputs, _ = infer_inputs(path, ["wind", "door"], SCHEMA, dialect)
    assert inputs == (Input("Wind"), Input("door", Kind.CATEGORY, ("open", "shut")))
    columns, *_ = read_sample(path, Schema((*SCHEMA.inputs, *inputs), "y"), dialect)
    assert columns.keys() == {"a", "Wind", "door", "y"} and len(columns["a"]) == 1000
    assert columns["door"][-6:].tolist() == [1, 0, 1, 0, 0, 1]
    for name, words in (("note", "free text"), ("rain", "no column 'rain'")):
        with pytest.raises(InputError, match=words):
            infer_inputs(path, [name], SCHEMA, dialect)


def test_a_sample_for_new_scales_has_its_doubts_noted(tmp_path):
    rows = "".join(f"{row % 7} °C\n" for row in range(30))
    (path := tmp_path / "log.csv").write_text(f"a\n{rows}70 °F\n")
    *_, (note,) = read_sample(path, SCHEMA, Dialect())
    assert "'°C', '°F'" in note


def test_a_time_to_forget_from_is_never_guessed():
    noon = datetime(2026, 3, 14, 12, tzinfo=UTC).timestamp()
    for text in ("2026-03-14 12:00", "2026-03-14T13:00+01:00", f"{noon}", f"{noon:.0f}000", "2h"):
        assert seconds_of(read_time(text, now=noon + 7200), SCHEMA) == noon
    assert read_time("1801011231012", now=noon) == 1801011231.012  # and not 12 January 1801
    by_own_clock = Schema((Input("when", Kind.TIME),), "y")
    with pytest.raises(InputError, match="with no zone"):
        seconds_of(read_time("2026-03-14T13:00+01:00", now=noon), by_own_clock)
    for text in ("7", "2026", "202603141200", "12:00", "01/02/2026", "nan", "inf", "-1", ""):
        with pytest.raises(click.BadParameter):
            read_time(text, now=noon)
