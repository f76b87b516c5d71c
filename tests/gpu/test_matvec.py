"""Products on views that only a GPU's own arrays can be, and at sizes too large to emulate."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import halotile


def integers(shape, dtype):
    generator = torch.Generator("cuda").manual_seed(sum(shape))
    return torch.randint(-2, 3, shape, generator=generator, device="cuda").to(dtype)


def amid_nans(values, before, after):
    """A slice whose lines have these many NaNs around them."""
    whole = values.new_full((len(values), before + values.shape[1] + after), torch.nan)
    return whole[:, before : before + values.shape[1]].copy_(values)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("row_major", [True, False])
@settings(max_examples=25)
@given(
    shape=st.sampled_from([(1001, 1003), (1024, 2048), (70001, 19), (5, 90001), (64, 40000)]),
    margins=st.sampled_from([(0, 0), (1, 0), (3, 5), (8, 8), (0, 3)]),
    vectors=st.sampled_from([1, 7]),
    x_offset=st.integers(0, 1),
)
def test_any_slice_gives_the_exact_product(dtype, row_major, shape, margins, vectors, x_offset):
    stored = amid_nans(integers(shape if row_major else shape[::-1], dtype), *margins)
    matrix = stored if row_major else stored.T
    x = amid_nans(integers((1, vectors * shape[1]), dtype), x_offset, 8).view(vectors, -1)
    out = amid_nans(x.new_zeros(1, vectors * shape[0]), x_offset, 0).view(vectors, -1)
    halotile.matvec(matrix, x, out=out)
    assert torch.equal(out, (x.double() @ matrix.double().T).to(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_lines_in_reverse_order_are_read_in_place(dtype):
    import cupy

    stored = cupy.from_dlpack(integers((301, 203), getattr(torch, dtype)))[::-1]
    for matrix in (stored, stored.T):
        x = cupy.ascontiguousarray(matrix[:3])
        expected = x.get().astype(float) @ matrix.get().astype(float).T
        assert (halotile.matvec(matrix, x).get() == expected).all()


@pytest.mark.parametrize("shape", [(4096, 4096), (40, 500000)])
def test_random_values_give_the_same_bits_each_time(shape):
    stored = torch.randn(shape, generator=torch.Generator("cuda").manual_seed(0), device="cuda")
    for matrix in (stored, stored.T.contiguous().T):
        first, *others = (halotile.matvec(matrix, stored[0]) for _ in range(20))
        expected = matrix.double() @ stored[0].double()
        assert all(torch.equal(first, other) for other in others)
        assert (first - expected).abs().max() < 1e-6 * expected.abs().max()


def test_a_matrix_of_over_two_billion_elements():
    side = 48000
    stored = torch.zeros(side, side, dtype=torch.float16, device="cuda")
    stored.diagonal().copy_(diagonal := integers((side,), torch.float16))
    x = integers((2, side), torch.float16)
    for matrix in (stored, stored.T):
        assert torch.equal(halotile.matvec(matrix, x), x * diagonal)
        assert torch.equal(halotile.matvec(matrix, x[0]), x[0] * diagonal)
