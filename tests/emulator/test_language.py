import numpy as np
import pytest

from halotile import emulator

T = np.arange(64)


@pytest.fixture(params=["sm_80", "sm_120"])
def module(kernels, request):
    return kernels("language.cu", request.param)


def run(module, name, x, *args, threads=None):
    x = np.array(x, np.int32)
    module.launch(name, 1, threads or len(x), [x, *args])
    return x.tolist()


def test_structs_pass_by_value_and_may_hold_arrays(module):
    fields = [("rows", "i4"), ("scale", "f4"), ("cells", object), ("pads", "i2", 3)]
    cells = np.zeros(4, np.float32)
    matrix = np.array((100, 0.25, cells, (1, 2, 3)), np.dtype(fields, align=True))[()]
    module.launch("by_value", 1, 4, [matrix])
    assert cells.tolist() == [102.5, 104.5, 104.5, 103.5]


def test_recursion(module):
    assert run(module, "recursion", [7, 0, 1, 9, 4]) == [13, 0, 1, 34, 3]
    with pytest.raises(emulator.KernelFault, match="overflows its stack"):
        run(module, "endless_recursion", [0, 0])


def test_function_pointers_and_virtual_calls(module):
    assert run(module, "indirect", [2, 4, 6, 8, 10, 12]) == [-4, 8, 0, 32, -100, 0]


def test_one_instruction_may_reach_every_kind_of_memory(module):
    y = np.full(32, 100, np.int32)
    assert run(module, "generic", [0] * 32, y) == [1, 101, 201, 301] * 8


def test_switch(module):
    x = [*range(7), *[0] * 33, 10, 20, 30]
    assert run(module, "cases", x, threads=7)[:7] == [5, 17, 9, 3, 40, 28, -1]


def test_variables_last_across_launches_and_instances(kernels):
    module, y = kernels("language.cu"), np.zeros(6, np.float32)
    assert (module["launches"], module["offset"]) == (10, -3)
    module["weights"] = np.arange(6.0).reshape(2, 3)  # converted to the declared type
    module.launch("weigh<2>", 1, 6, [y])
    assert y.tolist() == [-3, -1, 1, 3, 5, 7]
    module["filters::offset"] = 1
    module.launch("weigh<2>", 1, 6, [y])
    assert y.tolist() == [1, 3, 5, 7, 9, 11]
    assert module["launches"] == 12
    assert module["weights"].dtype == np.float32
    assert module["weights"].tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="24 bytes"):
        module["weights"] = np.zeros(7, np.float32)
    with pytest.raises(ValueError, match="cannot represent"):
        module["offset"] = 70000
    with pytest.raises(KeyError, match="wieghts"):
        module["wieghts"]


def test_printf(module, capsys):
    module.launch("greet", 1, 2, [np.frombuffer("né\0".encode(), np.uint8)])
    rest = "| 1.50|7   |0xff|-1099511627776|z|1.000000e-03 100%\n"
    assert capsys.readouterr().out == f"né 0{rest}né -1{rest}"


def test_warps_are_cut_from_blocks_of_any_shape(module):
    out = np.zeros((12, 105), np.int32)
    module.launch("place", (2, 3, 2), (5, 7, 3), [out])
    np.testing.assert_array_equal(out, np.arange(12)[:, None] * 1000 + np.arange(105) // 32 * 32)


@pytest.mark.parametrize("width", [32, 8])
def test_the_four_shuffles(module, width):
    out = np.reshape(run(module, "shuffles", [0] * 256, width, threads=64), (4, 64))
    expected = [
        T // width * width + 3 * T % width,
        np.where(T % width >= 3, T - 3, T),
        np.where(T % width + 3 < width, T + 3, T),
        T ^ 5,
    ]
    np.testing.assert_array_equal(out, expected)


def test_votes_and_reductions_among_some_lanes(module):
    x = np.where(T < 32, T % 5 - 2, -T % 3 - 9).astype(np.int32)
    out = np.zeros((64, 10), np.uint32)
    module.launch("votes", 1, 64, [x, out])
    for t in (0, 7, 19, 32, 51):
        v, bits = x[t // 32 * 32 :][:20], 1 << np.arange(20)
        votes = [bits @ (v > 0), any(v > 0), all(v > -9), bits @ (v == x[t])]
        sums = [v.sum(), v.min(), v.view(np.uint32).max()]
        assert out[t].tolist() == [int(n) % 2**32 for n in [sum(x > 0), 0, 1, *votes, *sums]]


def test_lanes_may_meet_from_different_branches(module):
    assert run(module, "meeting_from_two_branches", [0] * 32)[:4] == [0, 100, -2, 300]


def test_cooperative_groups(module):
    t = np.arange(128)
    eights, wides, ranks = np.reshape(run(module, "groups", [0] * 384, threads=128), (3, 128))
    np.testing.assert_array_equal(eights, t.reshape(-1, 8).sum(axis=1).repeat(8))
    np.testing.assert_array_equal(wides, t.reshape(-1, 64).sum(axis=1).repeat(64))
    before = (t % 3 == 0).reshape(4, 32).cumsum(axis=1).ravel() - 1
    np.testing.assert_array_equal(ranks[::3], (before + 127 - t)[::3])


def test_named_barriers(module):
    assert run(module, "hand_over", [0] * 32, threads=96) == [6 * t for t in range(32)]


def test_atomics_take_turns_in_thread_order(module):
    cells, found = np.zeros(44, np.int32), np.zeros((64, 10), np.int32)
    cells[10] = -1
    sums, halves, wide = np.zeros(2, "f4"), np.zeros(2, "f2"), np.zeros(1, "u8")
    module.launch("atomics", 1, 64, [cells, found, sums, halves, wide])
    last = np.maximum(T - 1, 0)
    expected = [T * (T - 1) // 2, -2 * T, last, -last, last, np.bitwise_xor.accumulate(last)]
    np.testing.assert_array_equal(found.T, [*expected, T % 10, -T % 10, T, T % 2])
    assert cells[:11].tolist() == [2016, -128, 63, -63, 63, 0, 4, 6, 64, 255, -256]
    assert (sums.tolist(), halves.tolist(), wide[0]) == ([16, 16], [32, 32], 64 << 40)


def test_new_and_delete(module):
    assert run(module, "on_the_heap", [0] * 4) == [2, 2, 3, 4]


def test_vector_accesses_and_cache_hints(module):
    x, y = np.arange(128, dtype=np.float32).reshape(32, 4), np.zeros((32, 4), np.float32)
    report = module.launch("hinted", 1, 32, [x, y])
    np.testing.assert_array_equal(y, x[:, ::-1])
    assert (report.global_store_requests, report.global_store_sectors) == (1, 16)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_barrier_objects_and_their_copies(arch):
    source = """
    #include <cooperative_groups.h>
    #include <cuda/barrier>
    __global__ void reverse(int* x, const int* from, bool waits) {
        __shared__ alignas(16) int s[64];
        __shared__ cuda::barrier<cuda::thread_scope_block> arrived;
        auto block = cooperative_groups::this_thread_block();
        if (threadIdx.x == 0) init(&arrived, 64);
        block.sync();
        cuda::memcpy_async(block, s, from, cuda::aligned_size_t<16>(256), arrived);
        if (waits) arrived.arrive_and_wait();
        x[threadIdx.x] = s[63 - threadIdx.x];
    }"""
    module = emulator.Module.from_cuda(source, arch=arch)
    assert run(module, "reverse", [0] * 64, T.astype(np.int32), True) == T[::-1].tolist()
    with pytest.raises(emulator.KernelFault, match="race"):
        run(module, "reverse", [0] * 64, T.astype(np.int32), False)
