"""Convolution layers for Hypothesis to draw."""

from typing import NamedTuple

from hypothesis import strategies as st


class Layer(NamedTuple):
    x_shape: tuple
    weight_shape: tuple
    options: dict
    explicit_padding: tuple


@st.composite
def layers(draw, family):
    def one(*choices):
        return draw(st.sampled_from(choices))

    groups, inputs, outputs = one(1, 1, 2, 3), one(1, 3, 16, 17, 70, 150), one(1, 3, 16, 17, 65)
    taps = [one(1, 2, 3, 5), one(1, 3, 4)]
    stride, dilation = [one(1, 1, 2, 3), one(1, 1, 2, 5)], [one(1, 1, 2, 7), one(1, 1, 3)]
    padding = [(one(0, 1, 9), one(0, 2)), (one(0, 1, 6), one(0, 1))]
    if family == "3x3":
        taps, stride = [3, 3], [1, 1]
    elif family == "pointwise":
        taps, stride, padding = [1, 1], [one(1, 2)] * 2, [(0, 0)] * 2
    elif family == "depthwise":
        groups, inputs, outputs = one(1, 3, 16, 17, 40, 260), 1, one(1, 1, 2, 3)
        taps[1] = one(1, 3, 3, 9)
    elif family == "few outputs":
        outputs, stride = one(1, 2, 3, 8), [1, 1]
    elif family == "narrow groups":
        groups, inputs = one(2, 9), one(2, 4)
        outputs = inputs
    size = [one(1, 5, 9, 20), one(1, 7, 14, 21, 100)]
    windows = [(t - 1) * d + 1 for t, d in zip(taps, dilation, strict=True)]
    size = [max(n, w - sum(p)) for n, w, p in zip(size, windows, padding, strict=True)]
    layout, batch = one("NCHW", "NHWC"), one(1, 1, 3)
    shape = (*size, groups * inputs) if layout == "NHWC" else (groups * inputs, *size)
    options = {"stride": stride, "dilation": dilation, "groups": groups, "layout": layout}
    options["padding"] = "same" if family != "pointwise" and one(False, True) else padding
    if options["padding"] == "same":
        missing = [
            max(0, (n - 1) // s * s + w - n) for n, s, w in zip(size, stride, windows, strict=True)
        ]
        padding = [(m // 2, m - m // 2) for m in missing]
    return Layer((batch, *shape), (groups * outputs, inputs, *taps), options, tuple(padding))


def operands(layer, fill):
    shapes = (layer.x_shape, layer.weight_shape, layer.weight_shape[:1])
    return [fill(shape, seed=seed) for seed, shape in enumerate(shapes)]
