import ml_dtypes
import numpy as np
import pytest

from halotile._core.elements import (
    BFLOAT16_BITS,
    BY_NAME,
    bfloat16,
    cast,
    element_of,
    float16,
    float32,
    result_type,
    sum_type,
)


@pytest.mark.parametrize(
    ("x", "weight", "result", "sums"),
    [
        ("bool", None, "float32", "float32"),
        ("uint8", None, "float32", "float32"),
        ("int16", None, "float32", "float32"),
        ("int32", None, "float64", "float64"),
        ("uint64", "float16", "float64", "float64"),
        ("uint8", "float16", "float32", "float32"),
        ("uint8", "float64", "float64", "float64"),
        ("float16", None, "float16", "float32"),
        ("float16", "int64", "float16", "float32"),
        ("float16", "float32", "float32", "float32"),
        ("float16", "bfloat16", "float32", "float32"),
        ("bfloat16", "float16", "float32", "float32"),
        ("bfloat16", "bfloat16", "bfloat16", "float32"),
        ("float32", "bfloat16", "float32", "float32"),
        ("float32", "float64", "float64", "float64"),
        ("float64", "float16", "float64", "float64"),
    ],
)
@pytest.mark.parametrize("swapped", [False, True])
def test_types_of_results_and_sums_in_either_byte_order(x, weight, result, sums, swapped):
    x, weight = (name and BY_NAME[name]._replace(swapped=swapped) for name in (x, weight))
    assert result_type(x, weight) == BY_NAME[result]
    assert sum_type(x, BY_NAME[result]) == BY_NAME[sums]


@pytest.mark.parametrize("code", [*np.typecodes["AllInteger"], "?", "e", "f", "d"])
def test_every_real_numpy_type_has_an_element_in_both_byte_orders(code):
    dtype = np.dtype(code)
    assert element_of(dtype)[2:] == (dtype.itemsize, False)
    assert element_of(dtype.newbyteorder()).swapped == (dtype.itemsize > 1)


def test_every_bfloat16_widens_exactly_and_comes_back():
    bits = np.arange(2**16, dtype=np.uint16)
    expected = bits.view(ml_dtypes.bfloat16).astype(np.float32)
    for dtype in (ml_dtypes.bfloat16, BFLOAT16_BITS):
        np.testing.assert_array_equal(cast(bits.view(dtype), float32), expected, strict=True)
    np.testing.assert_array_equal(cast(expected, bfloat16).astype(np.float32), expected)


@pytest.mark.parametrize(("element", "step"), [(bfloat16, 2.0**-7), (float16, 2.0**-10)])
def test_narrowing_rounds_once_and_to_even(element, step):
    hair = 2.0**-40  # lost on a way through float32, which would then see a tie
    values = 1 + np.array([step / 2, step / 2 + hair, 1.5 * step, 1.5 * step - hair, 1e300])
    expected = 1 + np.array([0, step, 2 * step, step, np.inf])
    for sign in (1, -1):
        np.testing.assert_array_equal(cast(sign * values, element).astype(float), sign * expected)


def test_a_scalar_array_is_cast_like_any_other():
    narrow = cast(np.array(1.5), bfloat16)
    assert cast(narrow, float32).tolist() == 1.5
