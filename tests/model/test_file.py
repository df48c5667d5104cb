"""A model file loads exactly, or is refused in one line."""

import hashlib
import json
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmesh.errors import InputError
from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.registry import LIVE_METHODS, live_method
from kernelmesh.member.node import Node
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.v1 import model_pb2
from tests.faults.samples import SAMPLES, small_model

HEADER_BYTES = 50
EVERY_METHOD = pytest.mark.parametrize("method", LIVE_METHODS)


def file_of(method):
    return small_model(method)[0].to_bytes()


def message_of(method):
    return model_pb2.Model.FromString(file_of(method)[HEADER_BYTES:])


def sealed(body):
    """A file whose checksum is right, whatever it holds."""
    return file_of("omkl")[:18] + hashlib.sha256(body).digest() + body


def start_node(data):
    model = Model.from_bytes(data)
    return Node(model, live_method(model.method), NodeContext("a", Random(0)))


def check_refused_or_usable(data):
    try:
        node = start_node(data)
    except InputError as error:
        assert "\n" not in str(error)
        return
    inputs = np.repeat(SAMPLES.inputs[:40], len(node.model.schema.inputs), axis=1)
    inputs[:, [each.kind == "category" for each in node.model.schema.inputs]] = np.nan
    with np.errstate(all="ignore"):
        node.learn(Batch(inputs, np.arange(40) % 2.0), 0.0)
        node.replica.tick(60.0)
    node.save()


@EVERY_METHOD
def test_a_file_gives_back_its_model(method):
    model, _ = small_model(method)
    loaded = start_node(model.to_bytes()).model
    assert (loaded.schema, loaded.digest) == (model.schema, model.digest)
    assert loaded.to_bytes() == model.to_bytes()


@given(st.data())
def test_any_cut_or_changed_byte_is_refused(data):
    good = file_of("omkl")
    place = data.draw(st.integers(0, len(good) - 1))
    changed = bytes([good[place] ^ data.draw(st.integers(1, 255))])
    for bad in (good[:place], good[:place] + changed + good[place + 1 :], good + changed):
        with pytest.raises(InputError):
            Model.from_bytes(bad)


def test_a_later_format_names_both():
    with pytest.raises(InputError, match="format 7, and this release reads 1"):
        Model.from_bytes(file_of("omkl")[:16] + b"\7" + file_of("omkl")[17:])


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, 999), st.integers(0, 255), min_size=1, max_size=3))
def test_changed_bytes_under_a_valid_checksum(changes):
    body = bytearray(file_of("omkl")[HEADER_BYTES:])
    for place, byte in changes.items():
        body[place % len(body)] = byte
    check_refused_or_usable(sealed(bytes(body)))


ARRAY_FAULTS = {
    "flat": np.ravel,
    "scalar": lambda array: np.array(1.0),
    "empty": lambda array: np.zeros(0),
    "longer": lambda array: np.concatenate([np.atleast_1d(array)] * 2),
    "shorter": lambda array: np.atleast_1d(array)[..., 1:],
    "deeper": lambda array: array[None],
    "bool": lambda array: array.astype(bool),
    "zero": np.zeros_like,
    "negative": lambda array: -np.abs(array.astype(float)),
    "huge": lambda array: np.full(array.shape, 1e300),
}


@EVERY_METHOD
@pytest.mark.parametrize("fault", ARRAY_FAULTS)
def test_a_wrong_array(method, fault):
    model, _ = small_model(method)
    for name, array in model.arrays.items():
        arrays = model.arrays | {name: np.asarray(ARRAY_FAULTS[fault](array))}
        check_refused_or_usable(Model(model.schema, method, model.settings, arrays).to_bytes())


@EVERY_METHOD
def test_an_array_that_is_missing_or_holds_nan_is_refused(method):
    model, _ = small_model(method)
    with pytest.raises(InputError, match="does not suit its method"):
        start_node(Model(model.schema, method, model.settings, {}).to_bytes())
    for name in model.arrays:
        others = {key: value for key, value in model.arrays.items() if key != name}
        check_refused_or_usable(Model(model.schema, method, model.settings, others).to_bytes())
        arrays = others | {name: np.array([np.nan])}
        with pytest.raises(InputError, match=name):
            start_node(Model(model.schema, method, model.settings, arrays).to_bytes())


@pytest.mark.parametrize(
    "changes",
    [
        {"dtype": "O"},
        {"dtype": ">f8"},
        {"shape": [2**32 - 1] * 3},
        {"shape": [1] * 99},
        {"data": b"x"},
    ],
)
def test_an_array_that_is_not_what_it_declares_is_refused(changes):
    message = message_of("omkl")
    fields = {"dtype": "<f8", "shape": [1], "data": bytes(8)} | changes
    message.arrays[0].array.CopyFrom(model_pb2.Array(**fields))
    with pytest.raises(InputError, match="malformed"):
        Model.from_bytes(sealed(message.SerializeToString()))


@EVERY_METHOD
@given(st.data())
def test_wrong_settings(method, data):
    message = message_of(method)
    values = json.loads(message.settings)
    absurd = st.sampled_from([None, -1, 0, 1, 3, 10**30, 1e308, 1e-300, "x\ny", [], [1] * 5, True])
    values[data.draw(st.sampled_from(sorted(values)))] = data.draw(absurd)
    message.settings = data.draw(st.sampled_from([json.dumps(values)] * 9 + ["", "[]", "{", "{}"]))
    check_refused_or_usable(sealed(message.SerializeToString()))


NAMES = st.sampled_from(["", "x", "y", "z", "sample_id", "a\nb"])
INPUTS = st.builds(
    model_pb2.Input,
    name=NAMES,
    kind=st.sampled_from(["number", "number", "category", "time", "", "a\nb"]),
    categories=st.lists(NAMES, max_size=2),
)


@EVERY_METHOD
@given(st.lists(INPUTS, max_size=2), NAMES, st.lists(NAMES, max_size=3))
def test_a_wrong_schema(method, inputs, target, classes):
    message = message_of(method)
    message.schema.CopyFrom(model_pb2.Schema(inputs=inputs, target=target, classes=classes))
    check_refused_or_usable(sealed(message.SerializeToString()))


@pytest.mark.parametrize("name", ["", "gppm", "os", "consensus"])
def test_a_method_that_is_unknown_or_not_the_one_of_the_arrays_is_refused(name):
    message = message_of("omkl")
    message.method = name
    with pytest.raises(InputError, match="method"):
        start_node(sealed(message.SerializeToString()))
