"""Random depthwise, grouped, first and last layers, with small integers that sum exactly."""

import random
from typing import Any, NamedTuple

import numpy as np
from support.checks import small_integers

import halotile
from halotile._core.elements import cast, element_of
from halotile._ops.conv import reference
from halotile._ops.conv.api import plan_layer

_FAMILIES = "depthwise", "grouped", "first", "last"
KINDS = [(family, layout) for family in _FAMILIES for layout in ("NHWC", "NCHW")]
KINDS += ("planes", "NCHW"), ("wide", "NHWC")
_ALGORITHMS = {"depthwise": "depthwise", "planes": "depthwise_planes", "wide": "toeplitz"}


class Drawn(NamedTuple):
    algorithm: str
    x: np.ndarray
    weight: np.ndarray
    bias: np.ndarray | None
    residual: np.ndarray | None
    options: dict[str, Any]

    def layer(self, device, **knobs):
        algorithm = halotile.Algorithm(self.algorithm, **knobs)
        return halotile.Conv2d(
            self.weight, self.bias, **self.options, algorithm=algorithm, device=device
        )

    def variants(self, device):
        """The knobs that `tune` would time."""
        plan = plan_layer(self.layer(device), self.x, residual=self.residual).plan
        return list(plan.method.variants(plan.problem, plan.machine))

    def expected(self):
        """Only relu may follow a residual."""
        with np.errstate(invalid="ignore"):
            if self.residual is None:
                exact = reference.conv2d(self.x, self.weight, self.bias, **self.options)
            else:
                plain = self.options | {"activation": None}
                exact = reference.conv2d(self.x, self.weight, self.bias, **plain)
                exact = np.maximum(exact + self.residual.astype(np.float64), 0)
        return cast(exact, element_of(self.x.dtype))


def _channels(family, pick):
    """The groups, and the inputs and outputs of each."""
    if family == "depthwise":
        return pick((1, 3, 8, 12, 34)), 1, pick((1, 1, 1, 2, 3, 4))
    if family == "planes":
        return pick((1, 3, 8, 34)), 1, 1
    if family == "wide":
        return pick((8, 16, 24)), 1, 1
    if family == "grouped":
        inputs = pick((2, 3, 4, 4, 8, 12, 16, 24, 40))
        return pick((2, 3, 4, 8)[: 4 if inputs < 16 else 2]), inputs, pick((inputs, inputs, 5, 16))
    if family == "first":
        return 1, pick((1, 3, 3, 4, 6)), pick((16, 24, 33, 56, 96))
    return 1, pick((16, 27, 72, 136)), pick((1, 3, 4, 8))


def draw(family, layout, dtype, seed, longest=13):
    dice = random.Random(f"{family} {layout} {seed}")
    pick = dice.choice
    groups, inputs, outputs = _channels(family, pick)
    windows = [(3, 3), (3, 3), (1, 1), (2, 5), (4, 1)]
    windows += {"depthwise": [(5, 5), (9, 8), (1, 53)], "first": [(7, 7)]}.get(family, [])
    taps, stride = pick(windows), pick(((1, 1), (1, 1), (2, 2), (3, 1), (1, 4)))
    dilation = pick(((1, 1), (1, 1), (1, 1), (2, 3)))
    if family == "planes":
        stride, dilation = pick(((1, 1), (2, 2), (2, 1))), (1, 1)
    if family == "wide":
        taps, stride, dilation = pick(((7, 7), (5, 5), (2, 9), (1, 31), (11, 10))), (1, 1), (1, 1)
        dtype = np.float16 if dtype == np.float32 else dtype
    padding = pick(("same", "same", ((3, 0), (2, 1)), 0))
    size = [pick((1, 8, dice.randint(2, longest), 4 * dice.randint(1, longest // 4))) for _ in taps]
    if padding != "same":
        size = [n + (t - 1) * d for n, t, d in zip(size, taps, dilation, strict=True)]
    shape = (*size, groups * inputs) if layout == "NHWC" else (groups * inputs, *size)
    x = small_integers((pick((1, 2, 3)), *shape), dtype, seed)
    weight = small_integers((groups * outputs, inputs, *taps), dtype, seed + 1)
    bias = pick((None, small_integers(len(weight), dtype, seed + 2)))
    slopes = small_integers(len(weight), seed=seed + 3) / 4
    activation = pick((None, "relu", "relu6", ("leaky_relu", slopes)))
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    options |= {"layout": layout, "activation": activation}
    algorithm = _ALGORITHMS.get(family, "narrow_mma")
    drawn = Drawn(algorithm, x, weight, bias, None, options)
    if activation == "relu":
        return drawn._replace(residual=small_integers(drawn.expected().shape, dtype, seed + 4))
    return drawn


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))
