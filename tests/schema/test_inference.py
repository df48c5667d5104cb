import numpy as np
import pytest

from kernelmesh.errors import InputError
from kernelmesh.schema.inference import infer_schema

ROWS = np.arange(120)
NOISE = np.random.default_rng(0).normal(20, 5, 120).round(2)


def infer(**columns):
    task = columns.pop("task", None)
    return infer_schema({"noise": NOISE, "y": NOISE**2} | columns, "y", task=task)


@pytest.mark.parametrize(
    ("name", "column", "kind"),
    [
        ("x", ["oops", "", *map(str, NOISE[2:])], "number"),
        ("x", np.full(120, 3.0), "number"),
        ("x", ROWS % 24, "number"),
        ("x", ROWS * 0.1, "number"),
        ("hour", [*range(12), *[""] * 108], "number"),
        ("hertz", 2.4e9 + NOISE * 1e6, "number"),
        ("x", 1.77e9 + ROWS * 60, "time"),
        ("x", 1.77e12 - ROWS * 1e3, "time"),
        ("x", np.r_[5, 6, 1.77e9 + ROWS[2:]], "time"),
        ("timestamp", 1.77e9 + NOISE * 1e4, "time"),
        ("x", ["never", *(f"2026-03-14 09:{row % 60:02}" for row in ROWS[1:])], "time"),
        ("meter", np.full(120, 871600000000000011.0), "number"),
        ("x", ["1 low", "2 medium", "3 high"] * 40, "category"),
        ("x", ["on", "off"] * 60, "category"),
        ("x", ["1", "2", "3", "X"] * 30, "category"),
    ],
)
def test_kinds(name, column, kind):
    assert infer(**{name: column}).schema.inputs[1].kind == kind


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("x", ROWS + 1000, "numbers the rows"),
        ("x", ROWS * 10, "counts up"),
        ("day_of_year", ROWS + 1, "counts up"),
        ("Reading ID", ROWS * 7, "numbers the rows"),
        ("x", [f"note {row}" for row in ROWS], "free text"),
        ("x", ["", "n/a"] * 60, "no values"),
        ("x", [f"{value} °{'CF'[int(value) % 2]}" for value in NOISE], "have units"),
        ("Date", 46000 + ROWS / 24, "COL=serial"),
        ("energy", 1.2e9 + np.cumsum(NOISE * 1e5).round(), "--time-format"),
        ("lifetime_Wh", 1.7e9 + np.cumsum(NOISE).round(), "--time-format"),
        ("meter id", 1.5e9 + ROWS, "--time-format"),
        ("power", ["5 W", "2 kW", "1 kW"] * 40, "have units"),
        ("Sample_ID", NOISE, "reserved"),
    ],
)
def test_columns_left_out(name, column, reason):
    inference = infer(**{name: column})
    assert inference.schema.names == ("noise",)
    assert reason in inference.left_out[name]


def test_a_counter_is_kept_when_it_is_the_only_input():
    inference = infer_schema({"x": ROWS, "y": NOISE}, "y")
    assert (inference.schema.names, inference.left_out) == (("x",), {})


@pytest.mark.parametrize(
    ("cells", "task", "classes"),
    [
        (["ON", "OFF", "on", "ON"], None, ("OFF", "ON")),
        (["1", "-1", "1.0", "1"], None, ("-1", "1")),
        (["0", "1"] * 59 + ["oops", ""], None, ("0", "1")),
        (["0", "1"], "regression", ()),
        (["10", "2", "1"], None, ()),
        (["10", "2", "1"], "classification", ("1", "2", "10")),
    ],
)
def test_task_and_classes_ignore_row_order(cells, task, classes):
    column = cells * (120 // len(cells))
    assert infer(y=column, task=task).schema.classes == classes
    assert infer(y=column[::-1], task=task).schema.classes == classes


@pytest.mark.parametrize(
    ("column", "task", "words"),
    [
        (["5", "5.0"] * 60, None, "never varies: it is always '5'"),
        (["a", ""] * 60, None, "never varies"),
        ([""] * 120, None, "has no values"),
        (["a", "b"] * 60, "regression", "needs numbers"),
        (NOISE, "classification", "the limit is 64"),
        ([f"{value}%" for value in NOISE], None, "has units"),
    ],
)
def test_unusable_targets(column, task, words):
    with pytest.raises(InputError, match=words):
        infer(y=column, task=task)


def test_a_row_that_will_be_skipped_adds_no_category_or_class():
    schema = infer(
        noise=["°C", *NOISE[1:]], room=["(name)", *["lab"] * 119], y=["state", "a", *"ab" * 59]
    ).schema
    assert (schema.inputs[1].categories, schema.classes) == (("lab",), ("a", "b"))


@pytest.mark.parametrize("code", [-200, -127, -999.9, 9999, 65535])
def test_missing_value_codes_are_pointed_out(code):
    (note,) = infer(x=np.r_[code, NOISE[1:]]).notes
    assert f"--missing {code}" in note


def test_an_ordinary_extreme_is_not_a_code():
    assert infer(x=ROWS % 100, z=-100.0 + ROWS % 7).notes == []


def test_a_value_seen_once_is_pointed_out():
    assert infer(room=["lab.", "lab", *["lab", "hall"] * 59]).notes == [
        "'room' is 'lab.' in one row only; check the spelling"
    ]
