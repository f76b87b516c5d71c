"""Whole networks in float16, with random weights, as the caller waits."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from halotile._bench.cuda.data import Data
from halotile._bench.cuda.layers import cudnn_settings
from halotile._bench.cuda.suite import Case, Entrant, Race, Suite
from halotile._bench.suite import Comparison
from halotile._bench.suites import models_networks
from halotile.torch import accelerate

_TOLERANCE = 2e-2  # fifty layers' rounding to float16, against float32
_LAYOUTS = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}
_seeding = threading.Lock()


def _replayed(call: Callable[[], Any]) -> Callable[[], Any]:
    """It is captured on its first call."""

    @functools.cache
    def captured() -> tuple[Any, Any]:
        call()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = call()
        return graph, result

    def replay() -> Any:
        graph, result = captured()
        graph.replay()
        return result

    return replay


def _compiled(model: Any, x: Any) -> Callable[[], Any]:
    """The compiler is loaded on its first call."""
    compiled = functools.cache(lambda: torch.compile(model, dynamic=False))
    return lambda: compiled()(x)


def _case(title: str, name: str, shape: tuple[int, ...], flops: float, size: float) -> Case:
    def setup(data: Data) -> Race:
        with _seeding, torch.device(data.device):
            built: Any = models_networks.build(name, shape)
        model, x = (each.half() for each in built)
        expected = copy.deepcopy(model).float()(x.float())
        ours = functools.partial(accelerate(model), x)  # the input's layout is left as it is
        entrants = [
            Entrant("halotile", [ours], ours=True),
            Entrant("halotile, replayed", [_replayed(ours)], True, settings=contextlib.nullcontext),
        ]
        for form, layout in _LAYOUTS.items():
            own, given = copy.deepcopy(model).to(memory_format=layout), x.to(memory_format=layout)
            eager = functools.partial(own, given)
            peers: dict[str, Any] = {"eager": eager, "eager, replayed": _replayed(eager)}
            if layout is torch.channels_last:  # to which the compiler would convert it anyway
                peers["torch.compile"] = _compiled(own, given)
            entrants += [
                Entrant(peer, [call], settings=cudnn_settings, form=form)
                for peer, call in peers.items()
            ]
        return Race(entrants, expected)

    work = int(flops * shape[0]), int(size)
    return Case(title, setup, *work, (name,), _TOLERANCE, 4 * _TOLERANCE, waited=True)


SUITE = Suite(
    [
        *(
            _case(f"{title}, batch {batch}", name, (batch, 3, 224, 224), flops, size)
            for title, name, flops, size in (
                ("ResNet-50", "random_resnet", 8.17e9, 51e6),
                ("MobileNet with SiLU", "mobile", 0.6e9, 7e6),
            )
            for batch in (1, 32)
        ),
        _case("VAE decoder, 512×512", "decoder", (1, 4, 64, 64), 2472e9, 99e6),
    ],
    [
        Comparison("against eager PyTorch in its better layout", "halotile", ["eager"]),
        Comparison("against torch.compile", "halotile", ["torch.compile"]),
        Comparison("both replayed as CUDA graphs", "halotile, replayed", ["eager, replayed"]),
    ],
)
