"""The CPU's algorithms against the reference, and the reference against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view
from support.checks import FLOATS, FORMS, guarded
from support.ranks import STATISTICS, assert_exact, disk, noise

import halotile
from halotile import Algorithm
from halotile._core.threads import using_threads
from halotile._cpu import compiler
from halotile._ops.filters.boundary import BOUNDARIES
from halotile._ops.rank.cpu.selection import Step, network_for

WAYS = [("minimum", "runs"), ("maximum", "runs"), ("median", "network"), ("median", "histogram")]
each_way = pytest.mark.parametrize(("statistic", "algorithm"), WAYS)
PADDING = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}
NAN = np.nan


@pytest.mark.parametrize("dtype", [*"?bHiQ", *FLOATS], ids=str)
def test_every_kind_of_type_is_exact(dtype):
    x = noise((9, 150), dtype, nans=0.005)
    for statistic, algorithm in WAYS[1:]:
        assert_exact(statistic, x, 3, algorithm=algorithm)


@each_way
@pytest.mark.parametrize("boundary", BOUNDARIES[:5])
def test_a_window_longer_than_the_axis_gives_what_padding_does(statistic, algorithm, boundary):
    x = noise((2, 3), np.float32)
    padded = np.pad(x, [(3, 2), (4, 4)], PADDING.get(boundary, boundary))
    windows = np.sort(sliding_window_view(padded, (6, 9)).reshape(2, 3, -1))
    expected = windows[..., {"minimum": 0, "median": 27, "maximum": -1}[statistic]]
    function = getattr(halotile, f"{statistic}_filter")
    assert (function(x, (6, 9), boundary=boundary, algorithm=algorithm) == expected).all()
    assert_exact(statistic, x, (6, 9), boundary=boundary, algorithm=algorithm)


@each_way
def test_a_lopsided_footprint_lies_as_in_scipy(statistic, algorithm):
    x, footprint = noise((30, 70), np.uint8), np.array([[1, 1, 0, 0], [0, 1, 0, 1]], bool)
    ours, theirs = (getattr(m, f"{statistic}_filter") for m in (halotile, scipy.ndimage))
    expected = theirs(x, footprint=footprint)
    assert (ours(x, footprint=footprint, algorithm=algorithm) == expected).all()
    assert (ours(x, footprint=footprint.T, axes=(1, 0), algorithm=algorithm) == expected).all()


LAYOUTS = [
    ((300,), (0,)),
    ((5, 9, 70), (1, 2)),
    ((13, 40, 3), (0, 1)),
    ((7, 9, 40), (0, 1)),
    ((90, 2), (0, 1)),
    ((6, 2, 7, 20), (0, 2, 3)),
    ((4, 5, 4, 33), (0, 1, 2)),
]


@each_way
@pytest.mark.parametrize(("shape", "axes"), LAYOUTS)
def test_any_axes_may_be_filtered(statistic, algorithm, shape, axes):
    x = guarded(noise(shape, np.float32, nans=0.002))
    assert_exact(statistic, x, 3, axes=axes, boundary="constant", cval=2.5, algorithm=algorithm)


@each_way
@pytest.mark.parametrize("form", FORMS)
def test_any_strides_and_byte_order_serve_for_x_and_out(statistic, algorithm, form):
    x = noise((11, 83), np.float32)
    function = getattr(halotile, f"{statistic}_filter")
    out = None if form == "read-only" else FORMS[form](np.full_like(x, NAN))
    result = function(FORMS[form](x), 3, algorithm=algorithm, out=out)
    assert (result == getattr(scipy.ndimage, f"{statistic}_filter")(x, 3)).all()


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize(
    "window", [disk(9), np.ones((23, 37), bool), disk(3, 3), ~disk(6)], ids=np.shape
)
def test_large_windows_on_many_ragged_tiles(statistic, window):
    x = noise((61, 157) if window.ndim == 2 else (19, 23, 31), np.uint8)
    algorithm = (
        Algorithm("histogram", scale=1) if statistic == "median" else Algorithm("runs", width=64)
    )
    function = getattr(halotile, f"{statistic}_filter")
    with using_threads(3):
        result = function(x, footprint=window, boundary="wrap", algorithm=algorithm)
    expected = getattr(scipy.ndimage, f"{statistic}_filter")(x, footprint=window, mode="wrap")
    assert (result == expected).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_patch_large_enough_for_wide_digits_is_sorted(dtype):
    assert_exact("median", noise((40, 45), dtype), footprint=~disk(16), algorithm="histogram")


@each_way
@pytest.mark.parametrize("boundary", ["constant", "mirror", "renormalize"])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_nans_and_outside_cells_are_skipped_as_asked(statistic, algorithm, boundary, nan_policy):
    x, corner = noise((20, 37), np.float32, nans=0.15), np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0]])
    for window in (corner, disk(2)):
        options = {"boundary": boundary, "cval": NAN, "nan_policy": nan_policy}
        assert_exact(statistic, x, footprint=window, algorithm=algorithm, **options)


def test_a_network_skips_the_cells_outside_a_volume_of_integers_with_channels():
    x, options = noise((5, 6, 70, 3), np.int8), {"axes": (0, 1, 2), "boundary": "renormalize"}
    algorithm = Algorithm("network", width=64)
    assert_exact(
        "median", np.where(x > 0, np.int8(127), x), (2, 3, 3), algorithm=algorithm, **options
    )


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_a_box_far_longer_than_the_array_costs_no_more_than_one_that_covers_it(boundary):
    x = noise((4, 5), np.float32)
    assert_exact("minimum", x, (30, 12), boundary=boundary, cval=-3)
    assert halotile.explain(halotile.minimum_filter, x, (200_001, 20)).scratch_bytes < 100_000


def test_known_values():
    assert halotile.median_filter([1, 5, 3, 2], 2, boundary="nearest").tolist() == [1, 5, 5, 3]
    x = [4, NAN, 1, 9, 2]
    np.testing.assert_array_equal(halotile.maximum_filter(x, 3), [NAN, NAN, NAN, 9, 9])
    assert halotile.maximum_filter(x, 3, nan_policy="omit").tolist() == [4, 4, 9, 9, 9]
    assert halotile.median_filter([1, 5, 3], 3, boundary="renormalize").tolist() == [5, 3, 5]
    assert np.isnan(halotile.minimum_filter([NAN, NAN], 2, nan_policy="omit")).all()


@pytest.mark.parametrize(("dtype", "base"), [(np.int64, -(2**62)), (np.uint64, 2**64 - 9)])
def test_64_bit_integers_keep_their_last_bits(dtype, base):
    x, options = np.array([base + n for n in (3, 1, 2)], dtype), {"boundary": "constant"}
    highest = halotile.maximum_filter(x, 3, cval=base + 7, **options)
    assert highest.tolist() == [base + 7, base + 3, base + 7]
    assert halotile.median_filter(x, 3, cval=base, **options).tolist() == [
        base + n for n in (1, 2, 1)
    ]


def test_subnormals_and_zeros_keep_their_bits():
    x = np.array([0.0, -0.0, 1e-45, -1e-45], np.float32)
    lowest = halotile.minimum_filter(x, 2, boundary="nearest")
    assert lowest.tobytes() == x[[0, 1, 1, 3]].tobytes()


def test_out_may_be_x_and_x_may_be_empty():
    x = noise((20, 30), np.uint8)
    expected = halotile.median_filter(x, 3)
    assert halotile.median_filter(x, 3, out=x) is x
    assert (x == expected).all()
    for statistic in STATISTICS:
        for shape in ((0, 5), (5, 0), (3, 4, 0)):
            function = getattr(halotile, f"{statistic}_filter")
            assert function(np.zeros(shape), 3, axes=(0, 1)).shape == shape


def test_new_sizes_and_large_windows_compile_nothing():
    def calls(x, size):
        halotile.median_filter(x, 3)
        halotile.median_filter(x, size)
        halotile.maximum_filter(x, 6 * size)
        halotile.maximum_filter(x, footprint=disk(size))

    calls(noise((30, 40), np.float32), 15)
    before = len(compiler._addresses)
    calls(noise((71, 93), np.float32), 51)
    assert len(compiler._addresses) == before


@pytest.mark.parametrize("rank", range(12))
def test_a_network_selects_from_every_input_of_zeros_and_ones(rank):
    """Which proves it for all inputs."""
    network = network_for(tuple((z, 0, x) for z in range(4) for x in range(3)), rank, 3)
    cells = (np.arange(1 << 18) >> np.arange(18)[:, None] & 1).astype(bool).reshape(6, 1, 3, -1)
    values = {}
    for index, value in network.values.items():
        if isinstance(value, Step):
            a, b = values[value.a], values[value.b]
            values[index] = a | b if value.takes_greater else a & b
        else:
            values[index] = cells[value]
    for n, result in enumerate(network.results):
        assert (values[result] == (cells[n : n + 4].sum((0, 1, 2)) >= 12 - rank)).all()
