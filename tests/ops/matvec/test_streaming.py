"""The algorithms that "auto" prefers on a GPU. test_cuda.py has what all algorithms must do."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import small_integers
from support.gpus import assert_launched, emulating, on_each_device, total

import halotile
from halotile import Algorithm, emulator
from halotile._core.elements import cast, element_of
from halotile._cuda.launch import compiled
from halotile._ops.devices import machine_for
from halotile._ops.matvec import reference
from halotile._ops.matvec.api import describe_matvec

HALF, BRAIN = np.float16, ml_dtypes.bfloat16
ARCHES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_120"]


def run(matrix, x, **options):
    with emulator.record() as reports:
        result = halotile.matvec(matrix, x, **options)
    assert_launched(describe_matvec(matrix, x, **options), reports)
    return result, reports


def order_of(name):
    return "C" if name.endswith("rows") else "F"


@on_each_device
@pytest.mark.parametrize(
    ("name", "matrix_type", "x_type", "batches", "capability"),
    [
        ("stream_rows", BRAIN, BRAIN, [1], 90),
        ("stream_rows", np.float32, np.float32, [5, 8], 80),
        ("stream_rows", np.int16, np.float32, [2], 120),
        ("stream_columns", HALF, np.float32, [1], 75),
        ("stream_columns", np.float32, np.float32, [3, 4], 90),
        ("stream_columns", np.float64, np.float64, [2], 90),
        ("mma_rows", HALF, HALF, [1, 7], 75),
        ("mma_rows", BRAIN, BRAIN, [9, 16, 19], 90),
        ("mma_columns", BRAIN, BRAIN, [2, 8], 90),
        ("mma_columns", HALF, HALF, [11, 33], 86),
    ],
)
@settings(max_examples=6)
@given(data=st.data())
def test_any_shape_and_split_gives_the_exact_product(
    device, name, matrix_type, x_type, batches, capability, data
):
    def one(*choices):
        return data.draw(st.sampled_from(choices))

    if device == "cuda":
        capability = machine_for(device).capability
    if capability < 80 and x_type == BRAIN:
        pytest.skip("this GPU is older than sm_80")
    rows, cols = one(131, 144, 2, 33, 16), one(1001, 1040, 3, 77, 320)
    has_clusters = capability == 90 and x_type != np.float64
    split = one(None, (3, 1), *[(1, 4), (2, 2)] * has_clusters)
    matrix = np.asarray(small_integers((rows, cols), matrix_type), order=order_of(name))
    x = small_integers((one(*batches), cols), x_type, seed=1)
    with emulating(capability):
        result, _ = run(matrix, x, algorithm=Algorithm(name, split=split), device=device)
    assert np.array_equal(result, cast(reference.matvec(matrix, x), element_of(x.dtype)))


@on_each_device
@pytest.mark.parametrize("name", ["stream_rows", "stream_columns", "mma_rows", "mma_columns"])
def test_nan_and_inf_stay_in_their_own_rows_and_vectors(device, name):
    """The loads around the end of an odd line also fetch the start of the next."""
    matrix, x = np.ones((37, 35), HALF, order_of(name)), np.ones((2, 35), HALF)
    matrix[4, 0], matrix[0, 9], matrix[36, 34], matrix[7, 5] = np.nan, np.inf, -np.inf, np.inf
    x[0, 5], x[1, 0] = 0, np.nan
    result = halotile.matvec(matrix, x, algorithm=name, device=device)
    assert np.array_equal(result, reference.matvec(matrix, x), equal_nan=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [HALF, np.float32])
def test_sixteen_vectors_read_the_matrix_once(order, dtype):
    matrix, x = np.empty((4096, 4096), dtype, order), np.empty((16, 4096), dtype)
    plan = describe_matvec(matrix, x, device="emulator:sm_90")
    assert plan.schedule.launches[0].grid[2] == 1
    assert plan.algorithm.name.startswith("mma" if dtype == HALF else "stream")


def test_tensor_cores_never_round_a_float32_x():
    matrix, x = np.ones((64, 64), HALF), np.full((8, 64), 1 + 2**-12, np.float32)
    assert (halotile.matvec(matrix, x, device="emulator") == 64 + 2**-6).all()
    with pytest.raises(ValueError, match="must both be float16"):
        describe_matvec(matrix, x, algorithm="mma_rows", device="emulator")


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 1), (64, 64), (256, 256), (10, 1000), (513, 700)])
def test_a_tiny_product_is_one_launch_with_no_scratch(arch, order, shape):
    matrix, x = np.empty(shape, np.float32, order), np.empty(shape[1], np.float32)
    plan = halotile.explain(halotile.matvec, matrix, x, device=f"emulator:{arch}")
    assert (len(plan.launches), plan.scratch_bytes) == (1, 0)


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("order", "CF")
def test_any_size_is_streamed_by_a_few_kernels_and_its_knobs_give_the_same_plan(arch, order):
    random, kernels, misses = np.random.default_rng(0), set(), compiled.cache_info().misses
    for rows, cols in (2 ** random.uniform(1, 15, (40, 2))).astype(int):
        operands = np.empty((rows, cols), HALF, order), np.empty(cols, HALF)
        plan = describe_matvec(*operands, device=f"emulator:{arch}")
        again = describe_matvec(*operands, algorithm=plan.algorithm, device=f"emulator:{arch}")
        assert again.schedule.launches == plan.schedule.launches
        assert rows * cols < 100_000 or plan.algorithm.name.startswith(("stream", "mma"))
        kernels |= {each.kernel for each in plan.schedule.launches}
    assert len(kernels) <= 12
    assert compiled.cache_info().misses == misses


def test_a_matrix_with_gaps_along_both_axes_goes_to_a_textbook_kernel():
    matrix = np.ones((64, 128), np.float32)[:, ::2]
    assert describe_matvec(matrix, matrix[0], device="emulator").algorithm.name == "warp_per_row"
    with pytest.raises(ValueError, match="each row of the matrix must be contiguous"):
        describe_matvec(matrix, matrix[0], algorithm="stream_rows", device="emulator")


def test_a_cluster_adds_its_sums_with_no_scratch_or_atomic():
    matrix = small_integers((8, 4096))
    algorithm = Algorithm("stream_rows", split=(1, 8))
    result, reports = run(matrix, matrix[0], algorithm=algorithm, device="emulator:sm_90")
    assert np.array_equal(result, matrix @ matrix[0])
    assert (len(reports), total(reports, "atomic_requests")) == (1, 0)
    with pytest.raises(ValueError, match="sm_90"):
        describe_matvec(matrix, matrix[0], algorithm=algorithm, device="emulator")
