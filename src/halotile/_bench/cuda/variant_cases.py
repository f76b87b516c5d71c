"""What `variants` runs: each operation in each storage order."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile._core.plan import Algorithm, Operation, Plan
from halotile._ops.conv import api as conv
from halotile._ops.conv import reference as conv_reference
from halotile._ops.conv.algorithms import OPERATION as CONV
from halotile._ops.filters import api as filters
from halotile._ops.filters import reference as filter_reference
from halotile._ops.filters.algorithms import OPERATION as FILTERS
from halotile._ops.matvec import api as matvec
from halotile._ops.matvec import reference as matvec_reference
from halotile._ops.matvec.algorithms import OPERATION as MATVEC


@dataclass(frozen=True)
class Case:
    name: str
    tags: tuple[str, ...]
    operands: Callable[[], tuple[Array, Array]]
    run: Callable[..., Array]  # (*operands, algorithm=, device=)
    describe: Callable[..., Plan]  # likewise
    expected: Callable[..., Array]  # (*operands)
    algorithms: Callable[[Plan], Iterator[Algorithm]]  # from the plan that "auto" makes

    def plans(self, operands: tuple[Array, Array], device: str) -> Iterator[Plan]:
        """One for each different way in which this GPU can run the case."""
        seen = set()
        for algorithm in self.algorithms(self.describe(*operands, device=device)):
            try:
                plan = self.describe(*operands, algorithm=algorithm, device=device)
            except ValueError:  # such as `mma` before sm_80
                continue
            if plan.schedule.launches not in seen:
                seen.add(plan.schedule.launches)
                yield plan


def small() -> list[Case]:
    """Sizes that the emulator runs in a moment."""
    return [
        *(_layer(16, 64, 128, np.float32, layout) for layout in ("NHWC", "NCHW")),
        *(_product(512, 512, order) for order in "CF"),
        _stencil(128, 5),
    ]


def reference_layer() -> Case:
    """It takes the emulator minutes."""
    names = (
        Algorithm("im2col"),
        Algorithm("wmma"),
        Algorithm("wmma", tables=False),
        Algorithm("mma"),
    )
    return _layer(64, 320, 320, np.float32, "NHWC", ("full",), lambda plan: iter(names))


def large() -> list[Case]:
    """Sizes that fill a GPU, and exceed its cache."""
    return [
        *(_layer(64, 320, 320, np.float16, layout) for layout in ("NHWC", "NCHW")),
        *(_product(8192, 8192, order) for order in "CF"),
        _stencil(4096, 5),
    ]


def _integers(shape: tuple[int, ...], dtype: Any, seed: int) -> Array:
    return np.random.default_rng(seed).integers(-2, 3, shape, np.int8).astype(dtype)


def _variants(operation: Operation, plan: Plan) -> Iterator[Algorithm]:
    for method in operation.methods_on(plan.machine).values():
        for knobs in method.variants(plan.problem, plan.machine):
            yield Algorithm(method.name, **knobs)
        if method.name == "wmma":
            yield Algorithm("wmma", tables=False)


def _layer(
    side: int,
    inputs: int,
    outputs: int,
    dtype: Any,
    layout: str,
    tags: tuple[str, ...] = ("conv",),
    algorithms: Callable[[Plan], Iterator[Algorithm]] | None = None,
) -> Case:
    shape = (1, side, side, inputs) if layout == "NHWC" else (1, inputs, side, side)
    options: dict[str, Any] = {"padding": 1, "layout": layout}

    return Case(
        f"conv2d {side}×{side}×{inputs}→{outputs}, 3×3, {np.dtype(dtype)} {layout}",
        tags,
        lambda: (_integers(shape, dtype, 0), _integers((outputs, inputs, 3, 3), np.float16, 1)),
        run=functools.partial(conv.conv2d, **options),
        describe=functools.partial(conv.describe_conv2d, **options),
        expected=functools.partial(conv_reference.conv2d, **options),
        algorithms=algorithms or functools.partial(_variants, CONV),
    )


def _product(rows: int, cols: int, order: str) -> Case:
    def operands() -> tuple[Array, Array]:
        matrix = _integers((rows, cols) if order == "C" else (cols, rows), np.float32, 0)
        return matrix if order == "C" else matrix.T, _integers((cols,), np.float32, 1)

    return Case(
        f"matvec {rows}×{cols}, float32 {'row' if order == 'C' else 'column'}-major",
        ("matvec",),
        operands,
        run=matvec.matvec,
        describe=matvec.describe_matvec,
        expected=matvec_reference.matvec,
        algorithms=functools.partial(_variants, MATVEC),
    )


def _stencil(side: int, width: int) -> Case:
    return Case(
        f"correlate {side}×{side}, {width}×{width}, float32",
        ("filters",),
        lambda: (_integers((side, side), np.float32, 0), _integers((width, width), np.float32, 1)),
        run=filters.correlate,
        describe=filters.describe_correlate,
        expected=filter_reference.correlate,
        algorithms=functools.partial(_variants, FILTERS),
    )
