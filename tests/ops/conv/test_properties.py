"""Every CPU algorithm against the reference, and the reference against PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import FLOATS, FORMS, assert_close, guarded, small_integers
from support.layers import layers, operands

import halotile
from halotile._ops.conv import api, reference
from halotile._ops.conv.algorithms import OPERATION

FAMILIES = {
    "implicit_gemm": ["any", "narrow groups", "pointwise"],
    "winograd": ["3x3"],
    "depthwise": ["depthwise"],
    "planar": ["few outputs"],
    "im2col": ["any"],
}


def test_every_cpu_algorithm_has_a_family():
    assert {m.name for m in OPERATION.methods if m.kind == "cpu"} == set(FAMILIES)


@pytest.mark.parametrize(("name", "family"), [(n, f) for n in FAMILIES for f in FAMILIES[n]])
@given(data=st.data())
def test_algorithm_matches_the_reference_for_any_strides(name, family, data):
    layer = data.draw(layers(family))
    x, weight, bias = operands(layer, small_integers)
    expected = reference.conv2d(x, weight, bias, **layer.options)
    plan = api.describe_conv2d(x, weight, bias, **layer.options, algorithm=name)
    knobs = data.draw(st.sampled_from(list(plan.method.variants(plan.problem, plan.machine))))
    x_form, out_form = (FORMS[data.draw(st.sampled_from(sorted(FORMS)))] for _ in "xo")
    out = out_form(np.full(expected.shape, np.nan, np.float32))
    out.flags.writeable = True
    algorithm = halotile.Algorithm(name, **knobs)
    halotile.conv2d(x_form(x), guarded(weight), bias, **layer.options, algorithm=algorithm, out=out)
    if name == "winograd":
        assert_close(out, expected)
    else:
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: np.dtype(dtype).name)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("name", "groups"),
    [("implicit_gemm", 1), ("winograd", 1), ("depthwise", 20), ("planar", 4), ("im2col", 2)],
)
def test_every_float_type_is_summed_wide_and_rounded_once(name, groups, layout, dtype):
    draw = np.random.default_rng(1)
    shape = (2, 20, 11, 19) if layout == "NCHW" else (2, 11, 19, 20)
    x, weight = (draw.standard_normal(s).astype(dtype) for s in (shape, (20, 20 // groups, 3, 3)))
    options = {"padding": 1, "groups": groups, "layout": layout}
    result = halotile.conv2d(guarded(x), weight, **options, algorithm=name)
    assert result.dtype == dtype
    assert_close(result, reference.conv2d(x, weight, **options))


@settings(max_examples=25)
@given(
    layer=st.sampled_from(["any", "3x3", "depthwise"]).flatmap(layers),
    activation=st.sampled_from([None, "relu", "relu6", "silu", "leaky_relu"]),
)
def test_auto_and_the_reference_agree_with_pytorch(layer, activation):
    draw = np.random.default_rng(2)
    x, weight, bias = operands(layer, lambda shape, seed: draw.standard_normal(shape, np.float32))
    slope = draw.random(len(weight))
    options = {**layer.options, "padding": layer.explicit_padding}
    options["activation"] = (activation, slope) if activation == "leaky_relu" else activation

    F, last = torch.nn.functional, options["layout"] == "NHWC"
    t, w, b = (torch.from_numpy(array).double() for array in (x, weight, bias))
    (top, bottom), (left, right) = options["padding"]
    t = F.pad(t.permute(0, 3, 1, 2) if last else t, (left, right, top, bottom))
    t = sums = F.conv2d(t, w, b, options["stride"], 0, options["dilation"], options["groups"])
    if activation:
        t = (
            F.prelu(t, torch.tensor(slope))
            if activation == "leaky_relu"
            else getattr(F, activation)(t)
        )
    expected = (t.permute(0, 2, 3, 1) if last else t).numpy()

    largest = float(sums.abs().max())
    for function, tolerance in ((reference.conv2d, 1e-12), (halotile.conv2d, 1e-5)):
        result = function(x, weight, bias, **options)
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * largest)


@pytest.mark.parametrize(
    ("name", "groups"),
    [("implicit_gemm", 1), ("implicit_gemm", 40), ("winograd", 1), ("planar", 32), ("auto", 160)],
)
def test_bits_depend_on_neither_threads_nor_strides(name, groups):
    draw = np.random.default_rng(3)
    x = draw.standard_normal((2, 21, 30, 160), np.float32)
    weight = draw.standard_normal((160, 160 // groups, 3, 3), np.float32)
    layer = halotile.Conv2d(weight, padding=1, groups=groups, layout="NHWC", algorithm=name)
    before = halotile.get_num_threads()
    try:
        halotile.set_num_threads(1)
        alone = layer(x)
        for threads in (2, 3, 7):
            halotile.set_num_threads(threads)
            np.testing.assert_array_equal(layer(x), alone)
        np.testing.assert_array_equal(layer(np.asfortranarray(x)), alone)
    finally:
        halotile.set_num_threads(before)
