"""The rules for arrays in and out, which every operation shares."""

import array as stdlib_array

import dask.array
import numpy as np
import pytest
import torch
from support.checks import FORMS, small_integers
from support.processes import run

import halotile
from halotile._core import arrays
from halotile._core.elements import bfloat16, cast, float32, float64

VALUES = small_integers((3, 4))


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return VALUES


class OnlyDlpack:
    def __dlpack__(self, **options):
        return VALUES.__dlpack__(**options)

    def __dlpack_device__(self):
        return VALUES.__dlpack_device__()


class Subclass(np.ndarray):
    pass


def filled(out, x=VALUES, dtype="float32"):
    """A filter that changes nothing, so that `out` gets the values of `x`."""
    return halotile.correlate(x, [[1]], dtype=dtype, out=out)


@pytest.mark.parametrize(
    "value",
    [
        VALUES.tolist(),
        VALUES.view(Subclass),
        VALUES.astype(np.longdouble),
        memoryview(VALUES),
        [stdlib_array.array("f", row) for row in VALUES],
        OnlyArray(),
        OnlyDlpack(),
        torch.tensor(VALUES),
        torch.tensor(VALUES, dtype=torch.bfloat16).T.contiguous().T,
        torch.tensor(-1j * VALUES).conj().imag,
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_array_like_becomes_a_plain_array(value):
    array = arrays.as_array(value, "x")
    assert type(array) is np.ndarray
    np.testing.assert_array_equal(cast(array, float32), VALUES)


@pytest.mark.parametrize("form", FORMS)
def test_no_form_of_numpy_array_is_copied(form):
    value = FORMS[form](VALUES)
    assert arrays.as_array(value, "x") is value
    assert arrays.address(value) == value.ctypes.data


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (torch.ones(3, requires_grad=True), r"torch\.no_grad\(\)"),
        (np.ma.masked_array([1.0]), "nan_policy='omit'"),
        (dask.array.ones(3), r"halotile\.dask"),
        (np.ones(3, complex), "real and imaginary parts"),
        (torch.ones(3, dtype=torch.complex64), "real and imaginary parts"),
        (torch.ones(3).to_sparse(), "dense tensor"),
        (torch.ones(3, device="meta"), "dense tensor"),
        (["a"], "real numbers"),
        (np.array(["a"], np.dtypes.StringDType()), "real numbers"),
        (None, "real numbers"),
        (np.zeros(3, "M8[s]"), "real numbers"),
        (np.zeros(3, "f4,f4"), "real numbers"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_refusal_names_the_argument_and_says_what_to_do(value, advice):
    with pytest.raises(TypeError, match=f"^weight .*{advice}"):
        arrays.as_array(value, "weight")


def test_ragged_lists_are_refused():
    with pytest.raises(ValueError, match="x must be a rectangular array"):
        arrays.as_array([[1], [1, 2]], "x")


def test_a_parameter_is_read_in_place_while_autograd_is_off():
    parameter = torch.nn.Parameter(torch.ones(3))
    with torch.no_grad():
        assert arrays.address(arrays.as_array(parameter, "x")) == parameter.data_ptr()


@pytest.mark.parametrize("element", [float32, bfloat16])
def test_the_result_is_a_tensor_if_x_is_one_and_otherwise_a_plain_array(element):
    result = cast(VALUES, element)
    tensor = arrays.deliver(result, None, like=torch.ones(1))
    assert (tensor.dtype, tensor.tolist()) == (getattr(torch, element.name), VALUES.tolist())
    assert arrays.deliver(result, None, like=VALUES.view(Subclass)) is result


@pytest.mark.parametrize("form", sorted(set(FORMS) - {"read-only"}))
def test_out_is_filled_and_returned_in_any_form(form):
    out = FORMS[form](np.full_like(VALUES, np.nan))
    assert filled(out) is out
    np.testing.assert_array_equal(out, VALUES)


@pytest.mark.parametrize("element", [float32, bfloat16])
@pytest.mark.parametrize("overlaps", [False, True])
def test_out_may_be_a_tensor_and_autograd_learns_that_it_changed(element, overlaps):
    out = torch.zeros(4, 3, dtype=getattr(torch, element.name)).T
    if overlaps:
        out += torch.tensor(VALUES)
    version = out._version
    assert filled(out, out if overlaps else VALUES, element.name) is out
    assert out.tolist() == VALUES.tolist()
    assert out._version > version


def test_an_out_that_overlaps_an_input_is_written_last():
    memory = np.zeros((4, 4), np.float32)
    memory[:3] = VALUES
    filled(memory[1:], memory[:3])
    np.testing.assert_array_equal(memory, [VALUES[0], *VALUES])


def windows():
    line = np.zeros(6, np.float32)
    return np.lib.stride_tricks.sliding_window_view(line, 4, writeable=True)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros((4, 3), np.float32), ValueError, r"shape \(4, 3\), .* \(3, 4\)"),
        (np.zeros((3, 4)), TypeError, "type float64, .* float32"),
        (np.zeros((3, 4), np.longdouble), TypeError, "out has type"),
        (np.zeros((3, 4)).tolist(), TypeError, "NumPy array or a tensor, not list"),
        (FORMS["read-only"](np.zeros((3, 4), np.float32)), ValueError, "read-only"),
        (torch.zeros(4).expand(3, 4), ValueError, "its own place"),
        (windows(), ValueError, "its own place"),
        (torch.zeros(3, 4, requires_grad=True), TypeError, "needs gradients"),
        (np.ma.zeros((3, 4), np.float32), TypeError, "masked array"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_wrong_out_is_refused(out, error, message):
    with pytest.raises(error, match=message):
        filled(out)


def test_a_large_result_starts_on_a_cache_line_and_an_impossible_one_is_refused():
    assert all(arrays.empty((n, 1000), float64).ctypes.data % 64 == 0 for n in range(5, 20))
    with pytest.raises(MemoryError, match=r"shape \(1000000, 10000000\) .* GiB"):
        arrays.empty((10**6, 10**7), float64)


def test_a_call_imports_no_optional_library():
    optional = {"torch", "dask", "ml_dtypes", "scipy", "matplotlib", "cuda", "rich"}
    assert not optional & set(run("check(); print(*sys.modules)").split())
