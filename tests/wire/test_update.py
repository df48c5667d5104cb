"""Updates survive the wire exactly, cost little more than their entropy, and refuse bad bytes."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmesh.errors import PeerError
from kernelmesh.wire.bits import BitReader, BitWriter
from kernelmesh.wire.codes import read_codes, write_codes
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution, Increment, Layout

LAYOUT = Layout(2, (24, 16))
ANY_VALUE = st.integers(-MAX_MAGNITUDE, MAX_MAGNITUDE)
# Mixtures, since the coder takes different paths for sparse, small and large values.
VECTORS = st.sampled_from([[0], [1], [0, 0, 0, 0, 1], [0, 1, -1, 2], []]).flatmap(
    lambda usual: st.lists(
        st.one_of(*[st.sampled_from(usual)] * 9, ANY_VALUE) if usual else ANY_VALUE,
        min_size=LAYOUT.size,
        max_size=LAYOUT.size,
    ).map(np.array)
)


def coded(codes):
    writer = BitWriter()
    write_codes(writer, codes)
    return writer.to_bytes()


@given(VECTORS, st.tuples(ANY_VALUE, ANY_VALUE), st.integers(1, 1 << 40))
def test_a_whole_contribution_comes_back_exactly(vector, figures, sequence):
    body = LAYOUT.encode_whole(sequence, Contribution(figures, vector))
    result = LAYOUT.apply(Contribution((7, 7), vector + 1), body)
    assert (result.figures, result.vector.tolist()) == (figures, vector.tolist())
    assert LAYOUT.peek(body) == (True, sequence)


@given(VECTORS, st.floats(0, 1e6), st.floats(0, 1e6))
def test_an_increment_adds_its_steps_times_its_codes(vector, first, second):
    base = Contribution((5, -5), np.arange(LAYOUT.size))
    codes, steps = vector.clip(-(1 << 28), 1 << 28), tuple(map(LAYOUT.round_step, (first, second)))
    result = LAYOUT.apply(base, LAYOUT.encode(3, base, Increment((9, 0), steps, codes)))
    assert result.figures == (9, 0)
    np.testing.assert_array_equal(result.vector, base.vector + codes * np.repeat(steps, (24, 16)))


def outcome(make):
    try:
        result = make()
    except PeerError as error:
        return str(error)
    return result.figures, result.vector.dtype, result.vector.tolist()


@given(VECTORS, VECTORS, st.tuples(ANY_VALUE, ANY_VALUE), st.sampled_from([1, 3, 1e4, 1e15]))
def test_an_origin_reaches_what_its_peers_decode(vector, codes, figures, step):
    base = Contribution((5, -5), vector)
    increment = Increment((figures[0], 2 * figures[1]), (1, LAYOUT.round_step(step)), codes)
    decoded = outcome(lambda: LAYOUT.apply(base, LAYOUT.encode(3, base, increment)))
    assert outcome(lambda: LAYOUT.advance(3, base, increment)[1]) == decoded
    exact = vector.astype(object) + codes.astype(object) * np.repeat(increment.steps, (24, 16))
    if max(map(abs, [*exact, *increment.figures])) <= MAX_MAGNITUDE:
        assert decoded == (increment.figures, np.int64, exact.tolist())
    else:
        assert "out of range" in decoded


@pytest.mark.parametrize("code", [-(1 << 63), 1 << 62, (1 << 63) - 1])
def test_codes_too_large_to_encode_are_refused_like_any_out_of_range(code):
    increment = Increment((0, 0), (1, 1), np.full(LAYOUT.size, code))
    with pytest.raises(PeerError, match="out of range"):
        LAYOUT.advance(1, LAYOUT.empty, increment)


@pytest.mark.parametrize("deviation", [0.2, 0.3, 0.5, 0.8, 1.1, 1.5, 3, 30])
def test_codes_cost_little_more_than_their_entropy(deviation):
    codes = np.rint(np.random.default_rng(0).normal(0, deviation, 20_000)).astype(np.int64)
    counts = np.unique(codes, return_counts=True)[1]
    data = coded(codes)
    assert 8 * len(data) < 1.07 * -(counts * np.log2(counts / len(codes))).sum()
    np.testing.assert_array_equal(read_codes(BitReader(data), len(codes)), codes)


def assert_refused_or_in_range(body):
    with suppress(PeerError):
        LAYOUT.peek(body)
        result = LAYOUT.apply(LAYOUT.empty, body)
        assert result.vector.shape == (LAYOUT.size,)
        assert max(map(abs, [*result.vector.tolist(), *result.figures])) <= MAX_MAGNITUDE


@given(st.binary(max_size=500))
def test_any_bytes_are_refused_or_in_range(body):
    assert_refused_or_in_range(body)


@given(VECTORS, st.randoms(use_true_random=False))
def test_damaged_updates_are_refused_or_in_range(vector, random):
    body = LAYOUT.encode_whole(1, Contribution((1, 2), vector))
    for _ in range(30):
        damaged = bytearray(body)
        damaged[random.randrange(len(body))] ^= 1 << random.randrange(8)
        assert_refused_or_in_range(bytes(damaged))


@given(VECTORS)
def test_an_update_that_is_cut_short_or_padded_is_refused(vector):
    body = LAYOUT.encode_whole(1, Contribution((1, 2), vector))
    for wrong in (body[:-1], body + b"\0"):
        with pytest.raises(PeerError):
            LAYOUT.apply(LAYOUT.empty, wrong)


def test_a_sum_past_the_largest_value_is_refused():
    full = Contribution((0, 0), np.full(LAYOUT.size, MAX_MAGNITUDE))
    body = LAYOUT.encode(2, full, Increment((0, 0), (1, 1), np.ones(LAYOUT.size, np.int64)))
    with pytest.raises(PeerError, match="out of range"):
        LAYOUT.apply(full, body)
