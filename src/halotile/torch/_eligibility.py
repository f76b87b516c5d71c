"""Why a layer stays with PyTorch. It is asked before the layer runs, and None means it need not.

`torch.compile` reads this code, which must therefore stay plain.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from halotile._core.machine import host_isa
from halotile._core.plan import Plan
from halotile._ops import devices

_PLAIN = (Tensor, nn.Parameter, FakeTensor, FunctionalTensor)
_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_NATIVE_PRODUCTS = [
    dtype
    for dtype, features in (
        (torch.bfloat16, ("avx512bf16", "bf16")),
        (torch.float16, ("avx512fp16", "fullfp16")),
    )
    if any(map(host_isa().has, features))
]
_LAUNCH_BOUND = 1e-5  # seconds; in a shorter kernel, what is fused counts for more than its sums


def is_plain(tensor: Any) -> bool:
    return type(tensor) in _PLAIN and tensor.layout is torch.strided and not tensor.is_nested


def why_not_weights(weight: Tensor, dtype: torch.dtype) -> str | None:
    """For any layer, whose products are of that type."""
    if not is_plain(weight):
        return "its weights are not a plain, dense tensor"
    if not (weight.is_cpu or weight.is_cuda):
        return f"its weights are on {weight.device}"
    if dtype not in _TYPES:
        return f"its weights are {dtype}"
    return _why_not_gpu(weight.device.index) if weight.is_cuda else None


def why_not_convolution(weight: Tensor, dtype: torch.dtype) -> str | None:
    if reason := why_not_weights(weight, dtype):
        return reason
    if weight.is_cuda:
        return "cuDNN is quicker in float64" if dtype == torch.float64 else None
    return f"PyTorch uses this CPU's {dtype} products" if dtype in _NATIVE_PRODUCTS else None


def why_not_input(x: Any, weight: Tensor, dtype: torch.dtype, x_dtype: torch.dtype) -> str | None:
    """Of a convolution. In most of these cases PyTorch then words an error, as users know it."""
    if x.dim() != weight.dim():
        return "its latest input had no batch axis"
    if x_dtype != dtype or x.device != weight.device:
        return "its latest input had another type or device than its weights"
    return None


def why_not_plan(plan: Plan) -> str | None:
    on_plain_cores = plan.machine.kind != "cpu" and plan.algorithm.name == "implicit_gemm"
    if on_plain_cores and plan.problem.groups == 1 and plan.schedule.seconds > _LAUNCH_BOUND:
        return "cuDNN is quicker where halotile uses no tensor cores"
    return None


def _why_not_gpu(ordinal: int) -> str | None:
    if ordinal not in _gpus:
        missing = devices.missing(devices.machine_for(f"cuda:{ordinal}"))
        _gpus[ordinal] = f"halotile cannot use its GPU, because {missing}" if missing else None
    return _gpus[ordinal]


_gpus: dict[int, str | None] = {}
# As `torch.compiler.assume_constant_result` marks it, which would take seconds to import.
vars(_why_not_gpu)["_dynamo_marked_constant"] = True
