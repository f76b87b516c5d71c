"""`halotile bench models`: whole networks at batch 1, on the CPU."""

import copy
import functools
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._bench.suites.conv_peers import onnx_session
from halotile._core.elements import Array


class Network(NamedTuple):
    name: str
    shape: tuple[int, ...]

    @property
    def keeps_state(self) -> bool:
        """A cache, which no graph of fixed sizes holds: only eager PyTorch is its peer."""
        return self.name == "llama"

    def build(self, threads: int = 0) -> tuple[Any, Any]:
        import torch

        from halotile._bench.suites import models_networks

        torch.set_num_threads(threads or torch.get_num_threads())
        return models_networks.build(self.name, self.shape)


def _in_both_layouts(network: Network, threads: int, wrap: Callable[[Any], Any]) -> Iterator[Form]:
    import torch

    torch.set_grad_enabled(False)
    model, x = network.build(threads)
    yield Form("channels first", functools.partial(wrap(model), x))
    if layout := {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim()):
        own = wrap(copy.deepcopy(model).to(memory_format=layout))
        yield Form("channels last", functools.partial(own, x.contiguous(memory_format=layout)))


def _halotile(network: Network, threads: int) -> Iterator[Form]:
    """As the one line gives it: the input's layout is left as it is."""
    from halotile.torch import accelerate

    model, x = network.build(threads)
    yield Form("channels first", functools.partial(accelerate(model), x))


def _compiled(network: Network, threads: int) -> Iterator[Form]:
    import torch

    if not network.keeps_state:
        yield from _in_both_layouts(network, threads, torch.compile)


def _onnx_runtime(network: Network, threads: int) -> Iterator[Form]:
    import torch

    if network.keeps_state:
        return
    (model, x), file = network.build(threads), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    run = functools.partial(onnx_session(file.getvalue(), threads).run, None, {"x": x.numpy()})
    yield Form("channels first", run, lambda results: np.asarray(results[0]))


def _expected(network: Network) -> Array:
    model, x = network.build()
    return np.asarray(model(x))


def _case(title: str, network: Network, flops: float, size: float) -> Case:
    tolerance = 5e-2 if network.name == "llama" else 1e-4  # bfloat16, through thirty layers
    return Case(title, network, int(flops), int(size), (network.name,), tolerance, 10 * tolerance)


SUITE = Suite(
    "models",
    cases=[  # The operations are those of the layers, and the bytes those of the weights.
        _case("ResNet-50, 224×224", Network("resnet", (1, 3, 224, 224)), 8.17e9, 102e6),
        _case("VAE decoder, 256×256", Network("decoder", (1, 4, 32, 32)), 618e9, 198e6),
        _case("MobileNet with SiLU, 224×224", Network("mobile", (1, 3, 224, 224)), 0.6e9, 14e6),
        _case("3-D U-Net, 64×64×64", Network("unet", (1, 1, 64, 64, 64)), 112e9, 22e6),
        _case("SmolLM2-135M, one token, bfloat16", Network("llama", (1, 1)), 0.27e9, 269e6),
    ],
    entrants=[
        Entrant("halotile", _halotile, ("torch",), ours=True),
        Entrant("eager", functools.partial(_in_both_layouts, wrap=lambda m: m), ("torch",)),
        Entrant("torch.compile", _compiled, ("torch",)),
        Entrant("ONNX Runtime", _onnx_runtime, ("torch", "onnx", "onnxruntime")),
    ],
    expected=_expected,
    comparisons=[
        Comparison("against eager PyTorch in its better layout", "halotile", ["eager"]),
        Comparison("against torch.compile", "halotile", ["torch.compile"]),
        Comparison("against ONNX Runtime", "halotile", ["ONNX Runtime"]),
    ],
    bound="flops",
)
