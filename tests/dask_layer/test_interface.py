import inspect
import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from support.checks import small_integers
from support.chunked import computed, with_unknown_sizes

import halotile
import halotile.dask as hd
from halotile._ops.filters import reference


def never(chunk):
    raise AssertionError("a chunk was computed")


def lazy(*shape, dtype=np.float32, chunks=4):
    zeros = da.zeros(shape, dtype=dtype, chunks=chunks)
    return zeros.map_blocks(never, meta=zeros._meta)


X, IMAGES = lazy(8, 8), lazy(2, 4, 8, 8)
KERNEL, WEIGHT = np.arange(9.0).reshape(3, 3) ** 2, small_integers((4, 4, 3, 3))
UNKNOWN = with_unknown_sizes(X, 1)


@pytest.mark.parametrize("name", hd.__all__)
def test_the_arguments_are_those_of_the_function_in_memory_but_for_out(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (hd, halotile))
    assert list(ours.values()) == [each for each in theirs.values() if each.name != "out"]


def test_ten_names_are_public():
    assert [name for name in dir(hd) if name[0] != "_"] == hd.__all__
    assert len(hd.__all__) == 10


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: hd.correlate(X, [1, 2]), ValueError, "one axis for each"),
        (lambda: hd.correlate(X, KERNEL, boundary="edge"), ValueError, "boundary"),
        (lambda: hd.convolve(X, np.ones((9, 1)), mode="valid"), ValueError, "x has 8 cells"),
        (lambda: hd.convolve(X, KERNEL - 5, nan_policy="omit"), ValueError, "both signs"),
        (lambda: hd.correlate(X, KERNEL, algorithm="separable"), ValueError, "outer product"),
        (lambda: hd.correlate(X, X), TypeError, r"kernel\.compute\(\)"),
        (lambda: hd.gaussian_blur(X, 1e9), ValueError, "limit"),
        (lambda: hd.gaussian_blur(IMAGES, 1), ValueError, "axes="),
        (lambda: hd.gaussian_blur(X, 1, device="tpu"), ValueError, "device"),
        (lambda: hd.gaussian_blur(lazy(0), 1, algorithm="magic"), ValueError, "magic"),
        (lambda: hd.box_blur(X, 3, dtype=complex), TypeError, "dtype"),
        (lambda: hd.box_blur(X.astype(complex), 3), TypeError, "real numbers"),
        (lambda: hd.box_blur(da.ma.masked_less(X, 0), 3), TypeError, "ma.filled"),
        (lambda: hd.box_blur(UNKNOWN, 3), ValueError, "axis 1.*compute_chunk_sizes"),
        (lambda: hd.conv2d(X, WEIGHT), ValueError, r"NCHW or CHW.*\(8, 8\)"),
        (lambda: hd.conv2d(lazy(2, 8, 8, 4), WEIGHT), ValueError, 'layout="NHWC"'),
        (lambda: hd.conv2d(IMAGES, WEIGHT, dilation=4), ValueError, "9×9.*8×8"),
        (lambda: hd.conv2d(IMAGES, WEIGHT, padding=10**6), ValueError, "padding"),
        (lambda: hd.conv2d(IMAGES, WEIGHT, stride=3, algorithm="winograd"), ValueError, "winograd"),
        (lambda: hd.conv2d(IMAGES, WEIGHT, lazy(4)), TypeError, r"bias\.compute\(\)"),
        (lambda: hd.conv2d(with_unknown_sizes(IMAGES, 2), WEIGHT), ValueError, "axis 2"),
        (lambda: hd.matvec(X, lazy(7)), ValueError, r"\(\.\.\., 8\)"),
        (lambda: hd.matvec(IMAGES, X), ValueError, "rows, cols"),
        (lambda: hd.matvec(X, 1.0), ValueError, "x must have shape"),
        (lambda: hd.matvec(UNKNOWN, X), ValueError, r"matrix\.compute_chunk_sizes"),
        (lambda: hd.matvec(X, X, algorithm="warp_per_row"), ValueError, "by_rows"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_computed(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda chunk: chunk[1:], ValueError, r"promises.*\(4, 4\).*\(3, 4\)"),
        (lambda chunk: chunk[..., None], ValueError, "right chunks"),
        (lambda chunk: chunk + 0.5, TypeError, "said to hold int16.*float64"),
        (np.ma.masked_array, TypeError, "masked"),
    ],
)
@pytest.mark.parametrize("shape", [(4, 4), (8, 8)])
@pytest.mark.usefixtures("faces")
def test_a_chunk_that_is_not_what_its_array_declares_is_refused(shape, spoil, error, message):
    x = da.ones(shape, dtype=np.int16, chunks=4)
    with pytest.raises(error, match=message):
        hd.box_blur(x.map_blocks(spoil, meta=x._meta), 3).compute(scheduler="sync")


def test_a_chunk_of_a_narrower_type_than_declared_is_converted():
    x = da.arange(6, dtype=np.uint8, chunks=3).map_blocks(np.copy, meta=np.empty(0, np.float32))
    assert computed(hd.correlate(x, [1, 1, 1])).tolist() == [1, 3, 6, 9, 12, 9]


def names():
    """Of calls that all differ."""
    ones, square = np.ones(4), np.arange(64.0).reshape(8, 8)
    calls = [
        *(hd.correlate(x, KERNEL) for x in (X, X + 1, X.rechunk(2), square, square.T)),
        *(hd.correlate(X, k) for k in (KERNEL.T, KERNEL + 1, KERNEL.reshape(1, 9))),
        hd.convolve(X, KERNEL),
        *(hd.box_blur(X, size) for size in (3, 5, (3, 5))),
        *(hd.gaussian_blur(X, sigma, truncate=t) for sigma, t in ((1, 4), (1.01, 4), (1, 3))),
        *(hd.conv2d(IMAGES, w) for w in (WEIGHT, WEIGHT.transpose(0, 1, 3, 2), WEIGHT.tolist())),
        hd.conv2d(IMAGES, WEIGHT[:, :2], groups=2),
        *(hd.matvec(a, x) for a, x in ((X, X), (X + 1, X), (X, X + 1), (square, X), (square.T, X))),
        *(hd.matvec(X, X, **o) for o in ({"algorithm": "by_rows"}, {"device": "cpu"})),
    ]
    shared = [("algorithm", "direct"), ("device", "cpu"), ("dtype", "uint8"), ("axes", (1, 0))]
    shared += [("mode", "full"), ("boundary", "wrap"), ("cval", 1), ("nan_policy", "omit")]
    calls += [hd.correlate(X, KERNEL, **{option: value}) for option, value in shared]
    layers = [("bias", ones), ("bias", 2 * ones), ("stride", 2), ("padding", 1), ("dilation", 2)]
    layers += [("activation", a) for a in ("relu", ("leaky_relu", 0.1), ("leaky_relu", 0.2))]
    layers += [("algorithm", "implicit_gemm"), ("device", "cpu")]
    calls += [hd.conv2d(IMAGES, WEIGHT, **{option: value}) for option, value in layers]
    return [call.name for call in calls]


def test_names_repeat_for_the_same_call_and_differ_for_any_other():
    first = names()
    assert first == names()
    # The transposed kernel and the swapped axes ask for one and the same sum.
    assert len(set(first)) == len(first) - 1


@pytest.mark.parametrize(
    ("function", "shape", "weights"),
    [(hd.correlate, (8, 1024), (1, 255)), (hd.conv2d, (16, 8, 8), (16, 16, 3, 3))],
)
def test_weights_are_one_node_of_the_graph_and_travel_unpacked(function, shape, weights):
    x = da.ones(shape, dtype=np.float32, chunks=tuple(n // 2 for n in shape))
    result = function(x, small_integers(weights))
    layer = result.dask.layers[result.name]
    sizes = {key: len(pickle.dumps(task)) for key, task in layer.items()}
    assert [key for key in sizes if sizes[key] > 2000] == [f"weights-{result.name}"]
    computed(result)
    assert len(pickle.dumps(layer[f"weights-{result.name}"])) < max(sizes.values()) + 200


def test_weights_edited_after_the_call_do_not_change_its_result():
    x, weights = da.ones((1, 6), dtype=np.float32, chunks=3), np.ones((1, 3), np.float32)
    results = [
        hd.correlate(x, weights, mode="valid"),
        hd.conv2d(x[None], weights[None, None]),
        hd.matvec(weights, x[:, :3]),
    ]
    weights[:] = 0
    assert all((computed(result) == 3).all() for result in results)


@pytest.mark.parametrize(("side", "faces"), [(128, 6), (16, 0)])
def test_a_large_chunk_of_a_volume_has_six_faces_and_a_small_one_is_sent_whole(side, faces):
    result = hd.gaussian_blur(lazy(*[4 * side] * 3, chunks=side), 1, boundary="wrap")
    assert len(result.dask.layers[result.name]) == 4**3 * (1 + faces) + 1


def test_chunks_far_thinner_than_the_halo_do_not_multiply_the_tasks():
    x = lazy(40, 40, chunks=1)
    assert len(hd.gaussian_blur(x, 5).dask) < 4 * len(x.dask)


def test_a_stored_array_is_read_lazily():
    x = small_integers((9, 9))
    stored = zarr.create_array({}, shape=x.shape, chunks=(4, 4), dtype=x.dtype)
    result = hd.correlate(stored, [1, 2, 1], axes=1)
    stored[:] = x
    np.testing.assert_array_equal(computed(result), reference.correlate(x, [1, 2, 1], axes=[1]))
