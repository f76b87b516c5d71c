from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from support.checks import guarded

from halotile._core import elements
from halotile._core.elements import bfloat16, element_of, float16, float32, float64, int64
from halotile._core.machine import TARGETS, Isa, this_cpu
from halotile._cpu.compiler import assembly, compiled
from halotile._cpu.pool import Job
from halotile._cpu.values import transpose


class Size(NamedTuple):
    size: int


def run(writer, spec, numbers, *arrays, tasks=1, target=None):
    kernel = compiled(writer, spec, target or this_cpu().target)
    Job(kernel, numbers, tasks=tasks, seconds=1e-3)(*arrays)


def convert_all(k, spec):
    source, to, software = spec
    if software:
        k.isa = Isa("x86_64", "x86-64", "")
    x, out = k.arrays(source, to)
    for i, count in k.strips(k.params(Size).size, 8):
        out.store(i, x.load(i, 8, count).to(to), count)


def converted(x, dtype, software=False):
    out = guarded(np.zeros(x.shape, dtype))
    spec = (element_of(x.dtype), element_of(out.dtype), software)
    run(convert_all, spec, Size(x.size), guarded(x), out)
    return out


@pytest.mark.parametrize("source", ["?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", "u8", ">f8"])
def test_every_real_type_is_read_up_to_its_last_element(source):
    x = np.arange(-9, 10).astype(source)
    np.testing.assert_array_equal(converted(x, np.float32), x.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "software"), [(np.float16, False), (np.float16, True), (ml_dtypes.bfloat16, False)]
)
def test_16_bit_floats_convert_exactly_and_round_to_even(dtype, software):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        np.testing.assert_array_equal(converted(every, np.float32, software), wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        x = np.concatenate([wide, ties, *near, np.float32([65520, 1e30, -1e-30, 3.4e38])])
        np.testing.assert_array_equal(
            converted(x, dtype, software).astype(np.float32), x.astype(dtype).astype(np.float32)
        )


@pytest.mark.parametrize(("element", "ulp"), [(float16, 2.0**-10), (bfloat16, 2.0**-7)])
def test_float64_is_rounded_to_16_bits_once(element, ulp):
    x = np.array([1 + ulp / 2 + 2.0**-40, 1 + 1.5 * ulp - 2.0**-40, -1e300, np.nan])
    expected = [1 + ulp, 1 + ulp, -np.inf, np.nan]
    for result in (converted(x, elements.dtype_of(element)), elements.cast(x, element)):
        np.testing.assert_array_equal(result.astype(np.float64), expected)


def test_float16_needs_no_library_on_a_cpu_without_f16c():
    old = Isa("x86_64-unknown-linux-gnu", "x86-64", "")
    for spec in [(float16, float64, False), (float64, float16, False), (float32, bfloat16, False)]:
        assert "call" not in assembly(convert_all, spec, TARGETS["sse2"], old)


def transpose_square(k, element):
    x, out = k.arrays(element, element)
    n = k.target.lanes(element)
    for i, column in enumerate(transpose([x.load(i * n, n) for i in range(n)])):
        out.store(i * n, column)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("element", [float32, float64], ids=repr)
def test_a_square_of_vectors_is_transposed(target, element):
    n = target.lanes(element)
    x = np.arange(n * n, dtype=element.name).reshape(n, n)
    out = np.zeros_like(x)
    run(transpose_square, element, Size(0), x, out, target=target)
    np.testing.assert_array_equal(out, x.T)


class Nested(NamedTuple):
    inner: Size
    factor: float
    routine: int


def triple(k, _, address, value):
    k.pointer(address, int64)[0] = 3 * value


def exercise_control_flow(k, _):
    (out,) = k.arrays(int64)
    g, row = k.params(Nested), out + 4 * k.task
    total = k.variable(0)
    for i, _ in k.unrolled(k.task + g.inner.size, 4):
        total.add(i)
    row[0] = total
    for option in k.cases(k.task, [2, 5, -1]):
        row[1] = option
    row[2] = (k.opaque(k.task).to(float64) * g.factor).to(int64)
    k.call_address(g.routine, row + 3, k.task)


def test_loops_cases_numbers_and_routines():
    out = np.zeros((9, 4), np.int64)
    routine = compiled(triple, None, this_cpu().target)
    run(exercise_control_flow, None, Nested(Size(1), 2.5, routine), out, tasks=9)
    expected = [
        [sum(range(t + 1)), t if t in (2, 5) else -1, int(t * 2.5), 3 * t] for t in range(9)
    ]
    assert out.tolist() == expected


def branch_in_python(k, _):
    if k.task > 0:
        pass


def test_a_run_time_value_cannot_steer_python():
    with pytest.raises(TypeError, match="only at run time"):
        compiled(branch_in_python, None, this_cpu().target)


@pytest.mark.parametrize("has_pdep", [True, False])
def test_the_nth_set_bit_is_found_with_either_instruction_set(has_pdep):
    def places(k, has_pdep):
        k.isa = k.isa if has_pdep else k.isa._replace(features="")
        cells, out = k.arrays(elements.uint8, int64)
        out[k.task] = (cells.load(0, 64) > 0).bits().nth_bit(k.task)

    expected, out = [0, 1, 17, 31, 32, 62, 63], np.empty(7, np.int64)
    cells = np.isin(np.arange(64), expected).astype(np.uint8)
    run(places, has_pdep, Size(0), cells, out, tasks=7)
    assert out.tolist() == expected
