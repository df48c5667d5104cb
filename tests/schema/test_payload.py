import pytest

from kernelmesh.errors import InputError
from kernelmesh.schema.payload import decode_text, flatten


@pytest.mark.parametrize("zeros", range(8))
def test_a_short_value_in_a_zero_filled_buffer_is_text(zeros):
    assert decode_text(b"5" + bytes(zeros)).rstrip("\0") == "5"


def test_text_is_utf_8_with_or_without_a_byte_order_mark():
    assert decode_text("Küche".encode("utf-8-sig")) == decode_text("Küche".encode()) == "Küche"
    with pytest.raises(InputError, match="not UTF-8"):
        decode_text("Küche".encode("utf-16"))


@pytest.mark.parametrize(
    "items",
    [
        [{"value_type": "pm", "value": 4}, {"value_type": "rh", "value": 60}],
        [{"n": "rh", "u": "%RH", "v": 60}, {"n": "pm", "u": "ug/m3", "v": 4}],
        [{"Quantity": "pm", "Value": 4}, {"Quantity": "rh", "Value": 60}],
        [["pm", 4], ["rh", 60]],
    ],
)
def test_pairs_in_a_list_go_by_name(items):
    assert dict(flatten({"air": items})) == {"air.pm": 4, "air.rh": 60}


def test_a_named_item_may_hold_several_values():
    assert dict(flatten({"a": [{"id": 0, "volts": 230}]})) == {"a.0.volts": 230}


@pytest.mark.parametrize("items", [[], [1, 2], [{"x": 1}], [["pm", 4], ["pm", 5]]])
def test_other_lists_are_left_as_they_are(items):
    assert dict(flatten({"a": items})) == {"a": items}
