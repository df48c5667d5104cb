import asyncio
import csv
import io
import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from kernelmesh.client import AsyncClient, Client
from kernelmesh.sim.ports import free_address
from tests.support.fleet import kernelmesh, make_batch
from tests.support.gateways import module_fleet  # noqa: F401

ROW = {"a": 1.0, "b": -1.0}


@pytest.fixture(scope="module")
def node(module_fleet):  # noqa: F811
    address = free_address()
    node = module_fleet.add("one", "--http", address)
    node.url = f"http://{address}/v1/explain"
    batch = make_batch(500)
    batch.labels[:] = 3 * batch.inputs[:, 0] + batch.inputs[:, 1]
    node.learn(batch)
    return node


def post(node, body):
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(node.url, data, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


def test_the_command_ranks_inputs_and_draws_them(node, tmp_path):
    run = kernelmesh("explain", "--node", node.address, "--plot", tmp_path / "effects.svg")
    assert [line.split()[0] for line in run.stdout.splitlines()[2:4]] == ["a", "b"], run.stderr
    assert "effect on y" in (tmp_path / "effects.svg").read_text()


def test_the_command_explains_each_row_in_its_place(node):
    run = kernelmesh("explain", "-", "--node", node.address, input="b,a\nwarm,0\n-1,1\n")
    bad, good = csv.DictReader(io.StringIO(run.stdout))
    assert set(bad.values()) == {""} and "line 2" in run.stderr
    assert good.pop("warnings") == ""
    prediction, *parts = map(float, good.values())
    assert sum(parts) == pytest.approx(prediction, abs=1e-4)
    assert [prediction, *parts] == pytest.approx([2, 0, 3, -1, 0], abs=0.6)


def test_http_and_both_clients_agree(node):
    async def ask():
        async with AsyncClient(node.address) as client:
            return await client.explain(ROW)

    (expected,) = asyncio.run(ask())
    with Client(node.address) as client:
        *_, last = client.explain([ROW] * 101)
        importance = client.explain().importance
    good, bad = post(node, [ROW, {"a": "warm"}])
    for effects in (last.effects, good["effects"], post(node, ROW)["effects"]):
        assert effects == pytest.approx(expected.effects, abs=0.1)
    assert bad["prediction"] is None and "'warm'" in bad["error"]
    assert post(node, None)["importance"] == pytest.approx(importance, abs=0.1)


def test_too_many_rows_for_one_call_are_refused(node):
    with pytest.raises(HTTPError) as refusal:
        post(node, [ROW] * 101)
    assert "up to 100 rows" in json.load(refusal.value)["error"]
