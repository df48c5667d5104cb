import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from kernelmesh.cli.main import kernelmesh
from kernelmesh.errors import InputError
from kernelmesh.learners.registry import LIVE_METHODS, live_method
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Kind, Schema
from tests.support import fleet

DOCS = Path(__file__).parents[2] / "docs" / "reference/inputs.md"


@pytest.fixture(autouse=True)
def sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [
        f"{row},2026-03-14 09:{row:02},{('open', 'closed')[row % 2]},"
        f"{rng.normal(20) if row else -200:.2f},{rng.normal(40):.2f}"
        for row in range(60)
    ]
    Path("sample.csv").write_text("\n".join(["id,when,door,temp,no2", *rows, "60,,open,oops,1"]))


def init(arguments):
    return CliRunner().invoke(kernelmesh, ["init", *arguments.split()], catch_exceptions=False)


def model():
    return Model.from_bytes(Path("model.km").read_bytes())


@pytest.mark.parametrize("method", LIVE_METHODS)
def test_init_shows_its_decisions_and_writes_a_model(method):
    result = init(f"sample.csv --target no2 --method {method} --set seed=3")
    inputs = Input("when", Kind.TIME), Input("door", Kind.CATEGORY, ("closed", "open"))
    assert model().schema == Schema((*inputs, Input("temp")), "no2")
    assert model().method == method and '"seed":3' in model().settings
    assert model().digest.hex() in result.stdout
    for line in (r"when +time +2026-03-14 09:00 to", r"id +left out", r"no2 +target, regression"):
        assert re.search(line, result.stdout)
    assert "--missing -200" in result.stderr
    assert "skipped line 62: 'temp' is 'oops'" in result.stderr


def test_missing_codes_reach_the_model():
    result = init("sample.csv --target no2 --missing -200 --ignore door")
    assert (model().schema.missing_codes, model().schema.names) == (("-200",), ("when", "temp"))
    assert "--missing" not in result.stderr and "1 missing" in result.stdout


def test_a_different_model_is_replaced_only_by_force():
    init("sample.csv --target no2")
    first = model().digest
    assert "Unchanged" in init("sample.csv --target no2").stdout
    with pytest.raises(InputError, match="--force"):
        init("sample.csv --target temp")
    assert model().digest == first
    init("sample.csv --target temp --force")
    assert model().schema.target == "temp"
    assert sorted(path.name for path in Path().iterdir()) == ["model.km", "sample.csv"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--target co", "its columns are 'id', 'when', 'door', 'temp', 'no2'"),
        ("--target no2 --set sede=1", "unknown setting 'sede'"),
        ("--target no2 -o absent/model.km", "cannot write absent/model.km"),
    ],
)
def test_mistakes_write_nothing(arguments, words):
    with pytest.raises(InputError, match=words):
        init(f"sample.csv {arguments}")
    assert [path.name for path in Path().iterdir()] == ["sample.csv"]


def test_the_documented_ranges_file_stands_in_for_a_sample():
    Path("ranges.toml").write_text(re.search(r"```toml\n(.*?)```", DOCS.read_text(), re.S)[1])
    init("ranges.toml")
    door = Input("door", Kind.CATEGORY, ("open", "closed"))
    inputs = Input("temperature"), door, Input("when", Kind.TIME)
    assert model().schema == Schema(inputs, "no2", (), ("-200",))
    assert "Unchanged" in init("ranges.toml").stdout
    init("ranges.toml --target Door --force")
    assert model().schema.classes == ("open", "closed")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = [0, 1]", r"\[columns\] table"),
        ("[columns]\nx = [0, 1]", "no column 'y'"),
        ("[columns]\nx = [5, 1]\ny = [0, 1]", "lower end first"),
        ("[columns]\nx = [0, inf]\ny = [0, 1]", "must be finite"),
        ("[columns]\nx = 5\ny = [0, 1]", "must be a range"),
        ("[columns]\nx = ['on', 'ON']\ny = [0, 1]", "the same one twice"),
        ("[columns]\nx = [0, 1]\ny = 'time'", "needs a range"),
    ],
)
def test_bad_ranges_say_why(text, words):
    Path("ranges.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        init("ranges.toml --target y")


@pytest.mark.parametrize("method", LIVE_METHODS)
def test_every_setting_is_listed_with_its_meaning(method):
    listing = init(f"--list-settings --method {method}").stdout
    for name in live_method(method).settings.__struct_fields__:
        assert re.search(rf"^{name} +\S+ +\S", listing, re.M)


def test_the_sample_is_never_written_over():
    before = Path("sample.csv").read_bytes()
    with pytest.raises(InputError, match="is the sample"):
        init("sample.csv --target no2 -o ./sample.csv --force")
    assert Path("sample.csv").read_bytes() == before


def test_a_name_that_the_locale_lacks_is_printed_escaped():
    Path("rooms.csv").write_text("Küche,y\n1,2\n3,5\n2,4\n", "utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    run = fleet.kernelmesh("init", "rooms.csv", "--target", "y", env=ascii_only)
    assert (run.returncode, "K\\xfcche" in run.stdout) == (0, True), run.stderr


def test_a_long_sample_is_thinned_evenly_for_every_method():
    seen = []
    method = replace(live_method("omkl"), prepare=lambda _, rows, __: seen.append(rows) or {})
    method.build_model(fleet.SCHEMA, Batch(np.zeros((9000, 2)), np.arange(9000.0)), {})
    labels = seen[0].labels
    assert len(labels) == 4000 and np.all(np.diff(labels) > 0) and labels[-1] > 8900


def test_time_puts_the_sample_in_order():
    header, *rows = Path("sample.csv").read_text().splitlines()
    shuffled = np.random.default_rng(0).permutation(rows)
    Path("shuffled.csv").write_text("\n".join([header, *shuffled]))
    init("sample.csv --target no2 --time when")
    assert "Unchanged" in init("shuffled.csv --target no2 --time when").stdout


def test_a_setting_that_a_node_would_refuse_writes_nothing():
    with pytest.raises(InputError, match="bytes_per_hour=500"):
        init("sample.csv --target no2 --set bytes_per_hour=500")
    assert not Path("model.km").exists()


def test_a_doubt_is_settled_by_a_flag_or_its_variable(monkeypatch):
    Path("days.csv").write_text("day,y\n01/02/2026,1\n03/02/2026,2\n01/02/2026,4\n")
    assert "2026-02-01" in init("days.csv --target y --date-order day-first").stdout
    assert "2026-02-01" in init("days.csv --target y --time-format day=%d/%m/%Y").stdout
    monkeypatch.setenv("KERNELMESH_DATE_ORDER", "month-first")
    assert "2026-01-02" in init("days.csv --target y --force").stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_ranges_may_be_saved_by_windows(encoding):
    Path("ranges.toml").write_text('[columns]\r\n"°C" = [0, 9]\r\ny = [0, 1]', encoding)
    init("ranges.toml --target y")
    assert model().schema.names == ("°C",)
