import dask.array as da
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.checks import assert_close, small_integers
from support.chunked import chunks_of, computed, with_unknown_sizes

import halotile
import halotile.dask

pytestmark = pytest.mark.usefixtures("faces")

pairs = lambda values: st.tuples(values, values)  # noqa: E731


@given(st.data())
def test_any_chunks_give_the_result_in_memory(data):
    layout, groups = (
        data.draw(st.sampled_from(["NCHW", "NHWC"])),
        data.draw(st.sampled_from([1, 2])),
    )
    image = data.draw(pairs(st.integers(1, 16)))
    batch = data.draw(st.sampled_from([(), (3,)]))
    x = small_integers((*batch, 4, *image) if layout == "NCHW" else (*batch, *image, 4))
    weight = small_integers((6, 4 // groups, *data.draw(st.sampled_from([(3, 3), (2, 1)]))), seed=1)
    options = {
        "stride": data.draw(pairs(st.integers(1, 4))),
        "dilation": data.draw(pairs(st.integers(1, 3))),
        "padding": data.draw(st.sampled_from(["same", "valid"]) | pairs(pairs(st.integers(0, 6)))),
        "groups": groups,
        "layout": layout,
        "algorithm": "implicit_gemm",
    }
    try:
        expected = halotile.conv2d(x, weight, np.arange(6), **options)
    except ValueError:  # the kernel is larger than the padded image
        assume(False)
    lazy = da.from_array(x, data.draw(chunks_of(x.shape)))
    result = computed(halotile.dask.conv2d(lazy, weight, np.arange(6), **options))
    np.testing.assert_array_equal(result, expected, strict=True)


def test_same_padding_is_that_of_the_image_and_not_of_a_chunk():
    x = da.from_array(np.array([[[1, 10, 100, 1000]]], np.float32), 1)
    result = halotile.dask.conv2d(x, [[[[1, 1, 1]]]], stride=2, padding="same")
    assert computed(result).tolist() == [[[111, 1100]]]


def test_a_tile_that_lies_wholly_in_the_padding_holds_the_bias():
    x, weight = small_integers((4, 4, 4)), small_integers((6, 4, 2, 1))
    options = {"stride": (9, 1), "padding": (5, 0), "algorithm": "implicit_gemm"}
    result = halotile.dask.conv2d(da.from_array(x, (4, 2, 4)), weight, np.arange(6), **options)
    np.testing.assert_array_equal(computed(result), np.indices((6, 2, 4))[0])


@pytest.mark.parametrize(("algorithm", "groups"), [("winograd", 1), ("depthwise", 4), ("auto", 1)])
def test_a_layer_keeps_the_chunks_of_the_image_and_joins_those_of_the_channels(algorithm, groups):
    random = np.random.default_rng(0)
    x = random.standard_normal((3, 20, 17, 4), np.float32)
    weight = random.standard_normal((4, 4 // groups, 3, 3), np.float32)
    activation = ("leaky_relu", [0.1, 0.2, 0.3, 0.4])
    options = {"padding": 1, "groups": groups, "layout": "NHWC", "activation": activation}
    lazy = da.from_array(x, (2, 10, (8, 9), 3))
    result = halotile.dask.conv2d(lazy, weight, algorithm=algorithm, **options)
    assert result.chunks == (*lazy.chunks[:3], (4,))
    assert_close(computed(result), halotile.conv2d(x, weight, algorithm=algorithm, **options))


def test_the_batch_may_be_of_unknown_size():
    x, weight = small_integers((5, 4, 8, 8)), small_integers((6, 4, 3, 3))
    lazy = with_unknown_sizes(da.from_array(x, (2, 3, 4, 8)), 0)
    result = halotile.dask.conv2d(lazy, weight, algorithm="implicit_gemm")
    expected = halotile.conv2d(x, weight, algorithm="implicit_gemm")
    np.testing.assert_array_equal(computed(result), expected)


@pytest.mark.parametrize("shape", [(0, 4, 8, 8), (2, 4, 0, 8)])
def test_no_images_or_no_rows_give_an_empty_result(shape):
    x, weight = da.zeros(shape, chunks=4), np.ones((6, 4, 3, 3))
    result = computed(halotile.dask.conv2d(x, weight, stride=2, padding="same"))
    assert result.shape == (shape[0], 6, shape[2] // 2, 4)


def test_an_array_of_wider_weights_widens_the_result_and_a_list_does_not():
    x, weight = da.ones((1, 4, 4), dtype=np.float16, chunks=2), np.ones((1, 1, 1, 1))
    assert halotile.dask.conv2d(x, weight).dtype == np.float64
    assert halotile.dask.conv2d(x, weight.tolist()).dtype == np.float16


@pytest.mark.parametrize("layout", ["NCDHW", "NDHWC"])
@pytest.mark.parametrize("padding", ["same", ((2, 0), (1, 1), (0, 4))])
def test_a_volume_in_chunks_gives_the_result_in_memory(layout, padding):
    x, weight = small_integers((4, 9, 10, 11)), small_integers((6, 2, 3, 2, 3), seed=1)
    x = np.moveaxis(x, 0, -1) if layout == "NDHWC" else x
    options = {"stride": (1, 2, 1), "dilation": (2, 1, 1), "groups": 2, "activation": "relu"}
    options |= {"padding": padding, "layout": layout, "algorithm": "implicit_gemm"}
    result = computed(halotile.dask.conv3d(da.from_array(x, 3), weight, np.arange(6), **options))
    np.testing.assert_array_equal(result, halotile.conv3d(x, weight, np.arange(6), **options))
