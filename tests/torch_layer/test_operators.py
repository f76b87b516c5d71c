"""PyTorch's tracers, on accelerated models and on direct calls."""

import io

import numpy as np
import pytest
import torch
from support.networks import assert_same, checked, conv, counts, image, ready, stack
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import halotile
from halotile.torch import accelerate, summary

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def compiled(function, x, dynamic=False):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch._dynamo.reset()
    result = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
    result(x)
    return result, graphs[-1].graph


def exported(function, x):
    module = function if isinstance(function, nn.Module) else Function(function)
    torch.export.save(torch.export.export(module, (x,)), file := io.BytesIO())
    program = torch.export.load(file)
    return program.module(), program.graph


def made(function, x, **options):
    module = make_fx(lambda x: function(x), **options)(x)
    return module, module.graph


TRACERS = {
    "compile": compiled,
    "export": exported,
    "make_fx": made,
    "pre-dispatch": lambda function, x: made(function, x, pre_dispatch=True),
}


def ours(graph):
    return sum(str(node.target).startswith("halotile.") for node in graph.nodes)


@pytest.mark.parametrize("tracer", TRACERS)
@torch.no_grad()
def test_a_traced_model_holds_operators(tracer):
    model = nn.Sequential(nn.Sequential(stack(2)), nn.Flatten(), nn.Linear(960, 400))
    fast = checked(model)
    traced, graph = TRACERS[tracer](fast, torch.zeros(2, 8, 9, 11))
    assert ours(graph) == 4
    assert counts(fast) == (3, 3, 0, 0, 0)
    assert_same(traced(image()), model(image()))


@torch.no_grad()
def test_a_compiled_model_follows_its_weights_and_takes_other_sizes():
    model = ready(nn.Sequential(conv(stride=2), nn.ReLU(), nn.ConvTranspose2d(8, 8, 3, 2)))
    fast = accelerate(model)
    traced, _ = compiled(fast, image(), dynamic=True)
    for each in (model, fast):
        each[0].weight.mul_(2)
    for x in (image(3, 8, 14, 5), image().contiguous(memory_format=torch.channels_last)):
        assert_same(traced(x), model(x))
        assert traced(x).stride() == model(x).stride()


WEIGHT, KERNEL = image(4, 8, 3, 3), np.arange(6.0).reshape(2, 3)
LAYER = halotile.Conv2d(WEIGHT, [1, 2, 3, 4], padding="same", activation=("leaky_relu", 0.1))
CALLS = {
    "conv2d": lambda x: halotile.conv2d(
        x, WEIGHT, stride=2, padding=((0, 1), 2), activation="silu"
    ),
    "conv1d": lambda x: halotile.conv1d(x[0].transpose(1, 2), x[1, :4, :, :3], layout="NLC"),
    "transposed": lambda x: halotile.conv_transpose2d(x[0, :4], WEIGHT, stride=2, output_padding=1),
    "Conv2d": lambda x: LAYER(x, residual=x[:, :4]),
    "matvec": lambda x: halotile.matvec(x[0, 0].double(), x[1]),
    "correlate": lambda x: halotile.correlate(x, KERNEL, axes=(3, 1), mode="full"),
    "convolve": lambda x: halotile.convolve(x[0, 0], [[1, 2], [3, 4]], mode="valid", dtype="int16"),
    "box_blur": lambda x: halotile.box_blur(x, (3, 2), axes=(-2, -1), out=torch.empty_like(x)),
    "gaussian_blur": lambda x: halotile.gaussian_blur(2 * x, 1.0, axes=(2, 3)) + 1,
    "median_filter": lambda x: halotile.median_filter(x, 3, axes=2),
    "maximum_filter": lambda x: halotile.maximum_filter(x[0, 0], footprint=KERNEL > 1),
}


def every_call(x):
    return [call(x) for call in CALLS.values()]


@pytest.mark.parametrize("tracer", [*TRACERS, "jit"])
def test_direct_calls_are_traced(tracer):
    zeros = torch.zeros(2, 8, 9, 11)
    if tracer == "jit":
        traced = torch.jit.trace(lambda x: tuple(every_call(x)), zeros, check_trace=False)
    else:
        traced, graph = TRACERS[tracer](every_call, zeros)
        assert ours(graph) == len(CALLS)
    for found, expected in zip(traced(image()), every_call(image()), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("name", CALLS)
def test_the_operators_pass_pytorchs_checks(name):
    module = make_fx(CALLS[name])(image())

    class Checker(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if str(target).startswith("halotile."):
                results.append(torch.library.opcheck(target, args, kwargs))
            return super().call_function(target, args, kwargs)

    results = []
    Checker(module).run(image())
    assert [set(result.values()) for result in results] == [{"SUCCESS"}]


def test_the_schemas_are_those_that_saved_programs_name():
    found = [
        str(getattr(torch.ops.halotile, name).default._schema)
        for name in ("conv", "matvec", "filter")
    ]
    assert found == [
        "halotile::conv(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, Tensor? slope, "
        "int[] stride, int[] padding, int[] dilation, int[]? output_padding, int groups, "
        "bool channels_last, str? activation, str algorithm, bool prepared) -> Tensor",
        "halotile::matvec(Tensor matrix, Tensor x, str algorithm) -> Tensor",
        "halotile::filter(Tensor x, str name, Tensor? kernel, float[] sizes, float truncate, "
        "str mode, str boundary, float cval, int[]? axes, str nan_policy, ScalarType dtype, "
        "str algorithm) -> Tensor",
    ]


WITHOUT_OPERATORS = {
    "device": lambda x: halotile.gaussian_blur(x, 1.0, axes=3, device="cpu"),
    "knobs": lambda x: halotile.conv2d(x, WEIGHT, algorithm=halotile.Algorithm("implicit_gemm")),
    "a traced kernel": lambda x: torch.as_tensor(halotile.correlate(KERNEL, x[0, 0, :2, :2])),
    "a layer of traced weights": lambda x: halotile.Conv2d(x[:, :, :3, :3])(image()),
}


@pytest.mark.parametrize("name", WITHOUT_OPERATORS)
def test_a_call_with_no_operator_is_refused_or_ends_the_graph(name):
    call = WITHOUT_OPERATORS[name]
    for tracer in (made, exported, torch.jit.trace):
        with pytest.raises(TypeError, match=r"trac|no storage"):
            tracer(call, image())
    torch._dynamo.reset()
    traced = torch.compile(lambda x: call(x + 1) * 2, backend="eager")
    traced(torch.zeros(2, 8, 9, 11))
    assert_same(traced(image()), call(image() + 1) * 2)


@pytest.mark.parametrize("call", [*CALLS.values(), *WITHOUT_OPERATORS.values()])
def test_a_tangent_is_never_dropped(call):
    with forward_ad.dual_level(), pytest.raises(TypeError, match=r"tangent|differentiate"):
        call(forward_ad.make_dual(image(), image()))


@torch.no_grad()
def test_a_model_under_a_transform_runs_on_pytorch_and_says_so():
    model = stack(2)
    fast, x = checked(model), image()
    assert_same(torch.func.jvp(fast, (x,), (x,))[1], torch.func.jvp(model, (x,), (x,))[1])
    assert counts(fast) == (0, 3, 0, 0, 0)
    assert "torch.func" in summary(fast)


def test_a_scripted_child_runs_as_it_is():
    inner = torch.jit.script(ready(nn.Sequential(conv(), nn.ReLU())))
    fast = checked(nn.Sequential(conv(), nn.ReLU(), inner, conv()))
    assert counts(fast) == (2, 2, 0, 0, 1)
