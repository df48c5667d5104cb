import pytest

from kernelmesh.errors import InputError
from kernelmesh.schema.payload import decode_text


@pytest.mark.parametrize("zeros", range(8))
def test_a_short_value_in_a_zero_filled_buffer_is_text(zeros):
    assert decode_text(b"5" + bytes(zeros)).rstrip("\0") == "5"


def test_text_is_utf_8_with_or_without_a_byte_order_mark():
    assert decode_text("Küche".encode("utf-8-sig")) == decode_text("Küche".encode()) == "Küche"
    with pytest.raises(InputError, match="not UTF-8"):
        decode_text("Küche".encode("utf-16"))
