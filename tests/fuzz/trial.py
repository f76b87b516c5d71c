"""One call under a drawn algorithm and machine, held to the reference and to the common rules."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np
from fuzz import resident
from support.checks import FLOATS, TOLERANCE

from halotile import Algorithm
from halotile._core import machine
from halotile._core.plan import Operation
from halotile._core.threads import using_threads

# Small caches cut small problems into many tiles.
_CACHES = [None, None, (16 << 10, 64 << 10, 64 << 10), (4 << 10, 16 << 10, 16 << 10)]


class Refused(Exception):
    """The drawn algorithm does not take the drawn problem, and said so."""


class Setting(NamedTuple):
    """How the cases of one family are run."""

    device: str
    algorithm: str
    variant: int | None  # picks among the knob settings that tuning would try; None gives no knobs
    forms: list


class Trial(NamedTuple):
    operation: Operation
    function: Callable
    describe: Callable
    operands: tuple
    options: dict
    expected: np.ndarray  # in float64
    dtype: np.dtype  # of the result
    scale: float  # of the sums, against which their error is measured
    tolerance: float  # as a share of the scale


def draw_setting(dice, device, operation, forms):
    kind = "cpu" if device == "cpu" else "cuda"
    names = [method.name for method in operation.methods if method.kind == kind]
    variant = dice.one(None, dice.randrange(1000))
    if device == "emulator":
        device = dice.one(device, "emulator:sm_90", "emulator:sm_90", "emulator:sm_75")
    if device != "cpu":  # the fastest kernels are for arrays in C order
        forms = [*forms, *["guarded end"] * len(forms)]
    return Setting(device, dice.one("auto", *names), variant, dice.sample(forms, 3))


def sum_tolerance(*dtypes):
    """For sums that these types decide: wide integers count as float64."""
    wide = any(each.itemsize > (4 if each in FLOATS else 2) for each in dtypes)
    return TOLERANCE["float64" if wide else "float32"]


def float_type(dtype):
    return dtype if dtype in FLOATS else np.dtype("f4" if dtype.itemsize <= 2 else "f8")


def widened(x_type, weight_type):
    """The type of a layer's or a product's result."""
    result = float_type(x_type)
    if weight_type not in FLOATS or weight_type == result:
        return result
    if weight_type.itemsize == result.itemsize:
        return np.dtype("f4")
    return max(result, weight_type, key=lambda each: each.itemsize)


def largest(array):
    values = np.abs(np.asarray(array, np.float64))
    return float(values[np.isfinite(values)].max(initial=0))


def run(dice, setting, trial, note):
    """`note` is told what is about to run, so that a failure can show it."""
    options = {**trial.options, "algorithm": setting.algorithm}
    if setting.device != "cpu":
        options["device"] = setting.device
    caches, threads = dice.choice(_CACHES), dice.one(1, 2, 3, 8)
    out = dice.output(trial.expected.shape, trial.dtype, setting.forms)
    out = dice.one(out, out, None)
    before = [operand.tobytes() for operand in trial.operands]

    with _caches_of(caches, trial.operation):
        note(trial.function.__name__, *trial.operands, **options)
        options["algorithm"] = _with_knobs(setting, trial, options)
        note(trial.function.__name__, *trial.operands, **options, out=out, on=(threads, caches))
        with using_threads(threads):
            result = _call(dice, setting, trial, options, out)
        assert before == [operand.tobytes() for operand in trial.operands], "an input changed"
        _compare(result, trial)
        if setting.device == "cpu" and setting.algorithm != "im2col" and dice.chance(0.2):
            first = result.astype(np.float64)
            # An FFT's blocks may follow the strides. No other algorithm's bits depend on them.
            by_fft = trial.describe(*trial.operands, **options).method.name == "fft"
            with using_threads(threads % 3 + 1):
                again = trial.function(*trial.operands, **options, out=out if by_fft else None)
            same = np.array_equal(first, again.astype(np.float64), equal_nan=True)
            assert same, "the bits depend on the threads or on out"


def _call(dice, setting, trial, options, out):
    operands = trial.operands
    if setting.device == "cuda" and dice.chance(0.9):
        is_blur = trial.function.__name__.endswith("blur")
        operands = [a if n and is_blur else resident.moved(a) for n, a in enumerate(operands)]
        out = None if out is None else resident.moved(out)
        if trial.function.__name__ in ("correlate", "convolve"):
            with _refusals():  # of a kernel on the GPU it is not known whether it is separable
                trial.describe(*operands, **options)
    result = trial.function(*operands, **options, out=out)
    assert out is None or result is out
    for given, drawn in zip(operands, trial.operands, strict=True):
        assert resident.fetched(given).tobytes() == drawn.tobytes(), "an input changed"
    return resident.fetched(result)


@contextlib.contextmanager
def _caches_of(caches, operation):
    if caches is None:
        yield
        return
    target = machine.this_cpu().target
    operation.forget()
    with mock.patch.object(machine, "_cpu_with", lambda n: machine.Cpu(target, *caches, n)):
        yield
    operation.forget()


@contextlib.contextmanager
def _refusals():
    try:
        yield
    except ValueError as error:
        if "cannot run this problem" in str(error):
            raise Refused from error
        raise


def _with_knobs(setting, trial, options):
    with _refusals():
        plan = trial.describe(*trial.operands, **options)
        if setting.variant is None or setting.algorithm == "auto":
            return setting.algorithm
        variants = list(plan.method.variants(plan.problem, plan.machine))
        algorithm = Algorithm(setting.algorithm, **variants[setting.variant % len(variants)])
        trial.describe(*trial.operands, **{**options, "algorithm": algorithm})
    return algorithm


def _compare(result, trial):
    expected, dtype = trial.expected, trial.dtype
    assert (result.shape, result.dtype.name) == (expected.shape, dtype.name)
    actual, slack = result.astype(np.float64), trial.tolerance * max(trial.scale, largest(expected))
    with np.errstate(all="ignore"):
        if dtype in FLOATS:
            limits = ml_dtypes.finfo(dtype)
            slack += np.abs(expected) * float(limits.eps) / 2 + float(limits.smallest_subnormal)
            stored = expected.astype(dtype).astype(np.float64)
            right = np.isfinite(expected) & (np.abs(actual - expected) <= slack)
            right |= (actual == stored) | (np.isnan(actual) & np.isnan(expected))
        else:
            ends = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            bounded = np.clip(np.nan_to_num(expected), *map(float, ends))
            right = np.abs(actual - bounded) <= 0.5 + slack
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(
            f"{np.count_nonzero(~right)} of {right.size} outputs are wrong: "
            f"the one at {at} is {actual[at]}, and should be {expected[at]}"
        )
