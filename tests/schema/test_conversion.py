import numpy as np
from numpy.testing import assert_array_equal

from kernelmesh.schema.batch import Batch
from kernelmesh.schema.conversion import convert, has_all_inputs
from kernelmesh.schema.schema import Input, Kind, Schema

NAN = np.nan
OLD = Schema((Input("a"), Input("mode", Kind.CATEGORY, ("on", "off")), Input("b")), "y", ("p", "q"))


def test_inputs_categories_and_classes_are_matched_by_name():
    mode = Input("mode", Kind.CATEGORY, ("idle", "on"))
    new = Schema((Input("b"), Input("c"), mode), "y", ("q", "r"))
    inputs = np.array([[1, 0, 2], [3, 1, 4], [5, NAN, 6]])
    batch = convert(Batch(inputs, np.array([0, 1, NAN]), ids=("x", "y", "z")), OLD, new)
    assert_array_equal(batch.inputs, [[2, NAN, 1], [4, NAN, NAN], [6, NAN, NAN]])
    assert_array_equal(batch.labels, [NAN, 0, NAN])
    assert batch.ids == ("x", "y", "z")


def test_an_input_that_comes_back_as_another_kind_is_missing():
    new = Schema((Input("mode"),), "y", OLD.classes)
    assert np.isnan(convert(Batch(np.ones((1, 3)), np.zeros(1)), OLD, new).inputs).all()
    assert not has_all_inputs(OLD, new)
    assert has_all_inputs(OLD, Schema((Input("b"),), "y"))
