"""1-D, 3-D and transposed layers."""

import copy
import math
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.checks import FLOATS, FORMS, assert_close, guarded, small_integers
from support.gpus import NO_GPU

import halotile
from halotile._ops.conv import api, reference
from halotile._ops.conv.algorithms import OPERATIONS
from halotile._ops.conv.options import LAYOUTS, Kind

KINDS = list(api.FUNCTIONS)
for_each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.function_name)
NEW_KINDS = [kind for kind in KINDS if kind != Kind(2)]
GPUS = ["emulator", "emulator:sm_90", *["cuda"] * (not NO_GPU)]
DEVICES = ["cpu", *GPUS]


@st.composite
def layers(draw, kind, most_size=9, channels=(1, 2, 3, 17, 33), groups=(1, 1, 2, 17), planar=False):
    """The shapes of x and the weight, and the options."""

    def each(*choices):
        return [draw(st.sampled_from(choices)) for _ in range(kind.rank)]

    group_count = draw(st.sampled_from(groups))
    inputs, outputs = (draw(st.sampled_from(channels if group_count < 9 else (1, 2))) for _ in "io")
    taps, stride, dilation = each(1, 2, 3, 3, 4, 7), each(1, 1, 2, 3), each(1, 1, 1, 2, 3)
    if planar and not kind.transposed:
        stride[-2:] = [1] * len(stride[-2:])
    padding = list(zip(each(0, 1, 2, 5), each(0, 1, 3), strict=True))
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": group_count}
    sizes = each(*range(1, most_size + 1))
    geometry = list(zip(sizes, taps, stride, dilation, map(sum, padding), strict=True))
    if kind.transposed:
        options["output_padding"] = [
            draw(st.integers(0, max(s, d) - 1)) for _, _, s, d, _ in geometry
        ]
        sizes = [max(n, -(-(p - (k - 1) * d) // s) + 1) for n, k, s, d, p in geometry]
        weight = (group_count * inputs, outputs, *taps)
    else:
        sizes = [max(n, (k - 1) * d + 1 - p) for n, k, _, d, p in geometry]
        weight = (group_count * outputs, inputs, *taps)
    options["layout"] = layout = draw(st.sampled_from(LAYOUTS[kind.rank]))
    image = (*sizes, group_count * inputs) if layout[-1] == "C" else (group_count * inputs, *sizes)
    return (*draw(st.sampled_from([(), (1,), (2,)])), *image), weight, options


def check(data, kind, layer, dtype, forms, **choice):
    """By the function or by the class, which also adds a residual."""
    x_shape, weight_shape, options = layer
    x_form, out_form = (FORMS[data.draw(st.sampled_from(forms))] for _ in "xo")
    x, weight = x_form(small_integers(x_shape, dtype)), small_integers(weight_shape, dtype, 1)
    channels = weight_shape[1] * options["groups"] if kind.transposed else weight_shape[0]
    bias = small_integers(channels, dtype, 2)
    options["activation"] = "leaky_relu", data.draw(st.sampled_from([0.5, bias / 4]))
    expected = reference.layer(kind, x, weight, bias, **options)
    out = out_form(np.full(expected.shape, np.nan, dtype))
    try:
        if data.draw(st.booleans()):
            api.FUNCTIONS[kind](x, guarded(weight), bias, **options, **choice, out=out)
        else:
            residual = small_integers(out.shape, dtype, 3)
            expected = reference.layer(kind, x, weight, bias, **options, residual=residual)
            api.CLASSES[kind](weight, bias, **options, **choice)(x, out, residual=residual)
    except ValueError as error:
        assume("cannot run this problem" not in str(error))
        raise
    if choice["algorithm"] in ("auto", "winograd") and choice["device"] == "cpu":
        assert_close(out, expected)
    else:
        assert np.array_equal(out, expected.astype(dtype))


@for_each_kind
@settings(max_examples=25)
@given(data=st.data())
def test_the_reference_means_what_pytorch_means(kind, data):
    x_shape, weight_shape, options = data.draw(layers(kind, channels=(1, 3), groups=(1, 2)))
    layout = options.pop("layout")
    x, weight = small_integers(x_shape, float), small_integers(weight_shape, float, 1)
    x = np.moveaxis(x, -1, -kind.rank - 1) if layout[-1] == "C" else x
    sides = options.pop("padding")
    function = getattr(torch.nn.functional, kind.function_name)
    if kind.transposed:
        whole = function(torch.tensor(x), torch.tensor(weight), **options).numpy()
        expected = whole[..., *(slice(before, -after or None) for before, after in sides)]
    else:
        padded = np.pad(x, [(0, 0)] * (x.ndim - kind.rank) + sides)
        expected = function(torch.tensor(padded), torch.tensor(weight), **options).numpy()
    assert np.array_equal(reference.layer(kind, x, weight, padding=sides, **options), expected)


@for_each_kind
@pytest.mark.parametrize("algorithm", ["auto", "implicit_gemm", "winograd", "depthwise", "im2col"])
@settings(max_examples=12)
@given(data=st.data())
def test_each_cpu_algorithm_matches_the_reference(kind, algorithm, data):
    channels = (1,) if algorithm == "depthwise" else (1, 3, 16, 33)
    layer = data.draw(layers(kind, 40 if kind.rank == 1 else 9, channels))
    forms = ["guarded start", "guarded end", "guarded end", "strided", "reversed"]
    check(data, kind, layer, np.dtype("f4"), forms, algorithm=algorithm, device="cpu")


@for_each_kind
@settings(max_examples=12)
@given(data=st.data())
def test_planar_matches_the_reference(kind, data):
    layer = data.draw(layers(kind, 40 if kind.rank == 1 else 9, (1, 3, 8), planar=True))
    forms = ["guarded start", "guarded end", "strided", "reversed"]
    check(data, kind, layer, np.dtype("f4"), forms, algorithm="planar", device="cpu")


@pytest.mark.parametrize("kind", NEW_KINDS, ids=lambda kind: kind.function_name)
@pytest.mark.parametrize("device", GPUS)
@settings(max_examples=3)
@given(data=st.data())
def test_a_gpu_matches_the_reference(kind, device, data):
    layer = data.draw(layers(kind, 4, (3, 8, 16), (1, 1, 1, 2)))
    assume(math.prod(layer[1][2:]) <= 36 and math.prod(layer[2]["stride"]) <= 6)
    check(data, kind, layer, np.dtype("f2"), ["guarded end"], algorithm="auto", device=device)


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("u1")], ids=str)
def test_every_type_runs_in_three_dimensions(dtype):
    x, weight = small_integers((2, 4, 5, 6), dtype), small_integers((2, 2, 3, 3, 3), dtype, 1)
    for kind in (Kind(3), Kind(3, transposed=True)):
        result = api.FUNCTIONS[kind](x, weight, stride=2, padding=1)
        assert result.dtype == (dtype if dtype in FLOATS else np.float32)
        assert_close(result, reference.layer(kind, x, weight, stride=2, padding=1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("taps", "options", "expected"),
    [
        ([1, 2, 3], {"stride": 2}, [1, 2, 13, 20, 130, 200, 300]),
        ([1, 2, 3], {"stride": 2, "padding": 1, "output_padding": 1}, [2, 13, 20, 130, 200, 300]),
        ([2], {"stride": 3, "bias": [5]}, [7, 5, 5, 25, 5, 5, 205]),
    ],
)
def test_small_transposed_layers(device, taps, options, expected):
    x = np.array([[1, 10, 100]], np.float32)
    assert halotile.conv_transpose1d(x, [[taps]], **options, device=device).tolist() == [expected]


@pytest.mark.parametrize("kind", NEW_KINDS, ids=lambda kind: kind.function_name)
@pytest.mark.parametrize("algorithm", ["implicit_gemm", "winograd"])
def test_a_nan_reaches_the_outputs_that_it_feeds_and_no_others(kind, algorithm):
    x = small_integers((2, *[9] * kind.rank, 16))
    x[1, *[4] * kind.rank, 3] = np.nan
    weight = small_integers((16, 16, *[5] * kind.rank), seed=1)
    options = {"stride": 2, "padding": 1, "layout": LAYOUTS[kind.rank][1]}
    expected = reference.layer(kind, x, weight, **options)
    result = api.FUNCTIONS[kind](x, weight, **options, algorithm=algorithm)
    assert np.array_equal(np.isnan(result), np.isnan(expected))
    assert_close(np.nan_to_num(result), np.nan_to_num(expected))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_phases_with_their_channels_first_read_the_residual_and_write_only_their_own(dtype):
    x, weight = small_integers((2, 3, 2, 37), dtype), small_integers((3, 19, 2, 3), dtype, 1)
    options = {"stride": (2, 3), "activation": ("leaky_relu", np.arange(19) / 4)}
    residual = small_integers((2, 19, 4, 111), dtype, 2)
    expected = reference.layer(Kind(2, True), x, weight, **options, residual=residual)
    layer, out = halotile.ConvTranspose2d(weight, **options), guarded(residual)
    assert np.array_equal(layer(x, out, residual=out), expected.astype(dtype))


@pytest.mark.parametrize("dtype", ["i1", "f2", ">f4", "i8"])
@pytest.mark.parametrize(("layout", "groups"), [("NCHW", 2), ("NHWC", 1)])
def test_one_call_cuts_large_weights_of_any_type_into_phases(dtype, layout, groups):
    x, weight = small_integers((1, 38, 3, 38)), small_integers((38, 35, 3, 4), dtype, 1)
    options = {"stride": 2, "layout": layout, "groups": groups}
    result = halotile.conv_transpose2d(x, guarded(weight), **options, algorithm="implicit_gemm")
    assert np.array_equal(result, reference.layer(Kind(2, True), x, weight, **options))


@pytest.mark.parametrize("odd", [1, np.inf, np.nan])
@pytest.mark.parametrize("tap", [0, 2])
def test_a_plane_of_padding_adds_nothing_unless_a_weight_is_not_finite(odd, tap):
    x, weight = small_integers((2, 5, 41, 41, 80)), small_integers((20, 80, 3, 3, 3), seed=1)
    x, weight[19, 79, tap, 2, 2] = np.abs(x) + 1, odd
    options = {"stride": 2, "padding": (3, 0, 0), "layout": "NDHWC"}  # whole windows in padding
    with np.errstate(invalid="ignore"):
        expected = reference.layer(Kind(3), x, weight, **options)
    assert np.isnan(expected[:, 0, :, :, 19]).all() == (odd != 1)
    result = halotile.conv3d(x, weight, **options, algorithm="implicit_gemm")
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("shape", "padding"), [((400_000,), ((2, 0),)), ((40, 100, 100), ((2, 0), (1, 1), (1, 1)))]
)
def test_a_causal_layer_makes_no_padded_copy(shape, padding):
    kind = Kind(len(shape))
    x, weight = np.ones((*shape, 16), "f4"), np.ones((16, 16, *[3] * kind.rank), "f4")
    layer, out = api.CLASSES[kind](weight, padding=padding, layout=LAYOUTS[kind.rank][1]), x.copy()
    layer(x, out)
    tracemalloc.start()
    layer(x, out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak + halotile.explain(layer, x).scratch_bytes < x.nbytes / 4
    middle = (1,) * (kind.rank - 1)
    assert np.allclose(out[:3, *middle, 0] / out[-1, *middle, 0], [1 / 3, 2 / 3, 1])


@for_each_kind
def test_the_bits_do_not_depend_on_the_threads(kind):
    x = np.random.default_rng(0).random(
        (2, *[{1: 3000, 2: 40, 3: 13}[kind.rank]] * kind.rank, 32), "f"
    )
    weight = np.random.default_rng(1).random((32, 32, *[3] * kind.rank), "f")
    layer = api.CLASSES[kind](weight, padding=1, layout=LAYOUTS[kind.rank][1])
    before, results = halotile.get_num_threads(), []
    for threads in (1, 3, before):
        halotile.set_num_threads(threads)
        results.append(layer(x))
    assert np.array_equal(*results[:2])


def stored_layer(kind):
    """The arguments of a layer in layers_format_1.pickle."""
    weight = small_integers((4, 2, *(2, 3, 4)[: kind.rank]), np.float16, 1)
    options = {"stride": (2, 1, 3)[: kind.rank], "padding": ((1, 0), (0, 1), (1, 1))[: kind.rank]}
    options |= {"dilation": 2, "groups": 2, "layout": LAYOUTS[kind.rank][1]}
    options |= {"output_padding": 1} if kind.transposed else {}
    return (weight, [1, 2, 3, 4]), {**options, "activation": ("leaky_relu", [0.5, 0.25, 2, -1])}


@pytest.mark.parametrize("kind", NEW_KINDS, ids=lambda kind: kind.class_name)
def test_a_pickle_of_format_1_opens_whole(kind):
    stored = pickle.loads(Path(__file__).with_name("layers_format_1.pickle").read_bytes())
    layer, (numbers, options) = stored[kind.class_name], stored_layer(kind)
    assert type(layer) is getattr(halotile, kind.class_name)
    assert pickle.dumps(layer) == pickle.dumps(api.CLASSES[kind](*numbers, **options))
    x = small_integers((*[8] * kind.rank, 4))
    assert_close(layer(x), reference.layer(kind, x, *numbers, **options))
    assert repr(layer).startswith(f"{kind.class_name}(4→4, 2")


class Named(halotile.Conv2d):
    def __init__(self, weight, name):
        super().__init__(weight)
        self.name = name


def test_a_subclass_keeps_its_attributes():
    layer = Named(np.ones((1, 1, 3, 3)), "stem")
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert (type(twin), twin.name, twin(np.ones((1, 3, 3))).item()) == (Named, "stem", 9)


@pytest.mark.parametrize("kind", NEW_KINDS, ids=lambda kind: kind.function_name)
def test_explain_draws_it_and_tune_decides_it(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("HALOTILE_CACHE_DIR", str(tmp_path))
    x, weight = (
        small_integers((1, 16, *[6] * kind.rank)),
        small_integers((16, 16, *[4] * kind.rank)),
    )
    call = api.CLASSES[kind](weight, stride=2), x
    plan = halotile.explain(*call)
    assert f"{kind.class_name} of 1×16×6" in repr(plan)
    assert plan.flops == 2 * weight.size * (6 if kind.transposed else 2) ** kind.rank
    assert plan.plot().axes
    trials = halotile.tune(*call)
    assert halotile.explain(*call).algorithm == trials[0].algorithm
    assert "tuned" in halotile.explain(*call).reason
    assert "tuned" not in halotile.explain(call[0], x[:, :, 1:]).reason


LINE, TAPS = np.ones((2, 9)), np.ones((2, 2, 3))


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        ("conv1d", (LINE, TAPS[None]), {}, r"\(Cout, Cin/groups, k\), .* not \(1, 2, 2, 3\)"),
        ("conv1d", (LINE[0], TAPS), {}, "x must have the axes NCL or CL"),
        ("conv1d", (LINE.T, TAPS), {}, 'if x is NLC, pass layout="NLC"'),
        ("conv1d", (LINE, TAPS), {"layout": "NHWC"}, "layout must be .*'NCL'"),
        ("conv1d", (LINE, TAPS), {"padding": (2, 0)}, r"pass \(\(before, after\),\)"),
        ("conv1d", (LINE, TAPS), {"dilation": 5}, "spans 11 cells, .* only 9"),
        ("conv3d", (LINE, TAPS), {"stride": (1, 2)}, "stride must be one value or three"),
        ("conv_transpose1d", (LINE, TAPS), {"padding": "same"}, "padding crops"),
        ("conv_transpose1d", (LINE, TAPS), {"padding": 6}, "reaches 11 outputs, and padding"),
        ("conv_transpose1d", (LINE, TAPS), {"output_padding": 1}, "output_padding must be less"),
        ("conv_transpose1d", (LINE, TAPS), {"output_padding": -1}, "output_padding must be"),
        ("conv_transpose1d", (LINE, TAPS), {"groups": 3}, "divide weight's 2 inputs"),
        ("conv_transpose1d", (LINE, TAPS, [1, 2]), {"groups": 2}, r"bias .* shape \(4,\)"),
        ("conv_transpose1d", (LINE, TAPS), {"stride": 5000}, "limit is 4,096 phases"),
        ("conv_transpose2d", (LINE, TAPS), {}, r"\(Cin, Cout/groups, kH, kW\)"),
    ],
)
def test_bad_arguments_are_named(function, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(halotile, function)(*arguments, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_a_transposed_layer_whose_taps_reach_no_output_gives_its_bias(device):
    x, weight = np.ones((1, 1, 8), np.float32), np.ones((8, 1, 2), np.float32)
    options = {"stride": 4, "dilation": 4, "padding": 1, "layout": "NLC", "device": device}
    layer = halotile.ConvTranspose1d(weight, [7], **options)
    assert layer(x).tolist() == [[[7], [7], [7]]]
    plan = halotile.explain(layer, x)._plan
    for method in OPERATIONS[Kind(1, transposed=True)].methods_on(plan.machine).values():
        assert list(method.variants(plan.problem, plan.machine)) == [{}]
