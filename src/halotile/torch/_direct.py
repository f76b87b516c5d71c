"""A public function's call on tensors, as an operator's, for PyTorch's tracers.

`torch.compile` reads this code, which must therefore stay plain. A call that no operator can stand
for ends its graph. The other tracers have no such way out, so there it is refused.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halotile._core import recording
from halotile._ops.conv.calls import Parts
from halotile._ops.conv.options import Options
from halotile.torch._operators import result_dtype


def convolution(
    x: Tensor, weight: Any, bias: Any, slope: Any, options: Options, algorithm: str, out: Any
) -> Any:
    dtype = result_dtype(
        x.dtype, None if isinstance(weight, (list, tuple)) else _tensor(weight).dtype
    )
    parameters = [_tensor(each, x.device) for each in (weight, bias, slope)]
    _check(x, *parameters)
    weight, bias, slope = parameters
    result = conv(x.to(dtype), weight, bias, None, slope, options, algorithm, prepared=False)
    return _delivered(result, out)


def layer(parts: Parts, tensors: Any, x: Tensor, residual: Any, out: Any) -> Any:
    """`tensors` are the layer's parameters, if PyTorch was loaded when it was made."""
    weight, bias, slope = tensors or [_tensor(each) for each in parts.weights.as_given()]
    dtype = result_dtype(x.dtype, weight.dtype if parts.weights.facts.widens else None)
    _check(x, residual := _tensor(residual, x.device))
    parameters = weight, bias, residual, slope
    result = conv(x.to(dtype), *parameters, parts.options, parts.algorithm.name, prepared=True)
    return _delivered(result, out)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    slope: Tensor | None,
    options: Options,
    algorithm: str,
    *,
    prepared: bool,
) -> Tensor:
    padding = [cells for pair in options.padding or () for cells in pair]
    geometry = options.stride, padding, options.dilation, options.output_padding, options.groups
    settings = options.channels_last, options.activation, algorithm, prepared
    result: Tensor = torch.ops.halotile.conv(x, weight, bias, residual, slope, *geometry, *settings)
    return result


def matvec(matrix: Any, x: Tensor, algorithm: str, out: Any) -> Any:
    listed = isinstance(matrix, (list, tuple))
    _check(x, matrix := _tensor(matrix, x.device))
    matrix = matrix.to(result_dtype(x.dtype)) if listed else matrix
    return _delivered(torch.ops.halotile.matvec(matrix, x, algorithm), out)


def filtered(name: str, x: Tensor, kernel: Any, sizes: Any, named: dict[str, Any]) -> Any:
    """`named` has the function's keyword arguments."""
    _check(x, kernel := _tensor(kernel))
    out, axes = named["out"], named["axes"]
    result = torch.ops.halotile.filter(
        x,
        name,
        kernel,
        [] if sizes is None else [float(size) for size in _listed(sizes)],
        float(named.get("truncate", 0)),
        named.get("mode", "same"),
        named["boundary"],
        float(named["cval"]),
        None if axes is None else _listed(axes),
        named["nan_policy"],
        _filter_dtype(x, named["dtype"], out) if "dtype" in named else x.dtype,
        named["algorithm"],
    )
    return _delivered(result, out)


def has_operator(x: Any, algorithm: Any, device: Any, out: Any) -> bool:
    on_tensors = isinstance(x, Tensor) and (out is None or isinstance(out, Tensor))
    return on_tensors and isinstance(algorithm, str) and device is None


def untraced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For a call that has no operator."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(function)(*args, **kwargs)  # type: ignore[no-untyped-call]
    raise TypeError(
        "PyTorch can trace or differentiate no call of halotile's with device=, with an "
        "algorithm's knobs, or with an out= that is no tensor: leave those out"
    )


def _check(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise TypeError(
                "a tensor needs gradients, which halotile does not compute: "
                "call under torch.no_grad(), or detach it"
            )
        if tensor is not None and recording.has_tangent(tensor):
            raise TypeError("a tensor has a tangent, which halotile does not compute: detach it")


def _tensor(value: Any, device: torch.device | None = None) -> Any:
    if value is None or isinstance(value, Tensor):
        return value
    listed = isinstance(value, (list, tuple, int, float))
    return torch.as_tensor(value, dtype=torch.float64 if listed else None, device=device)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple, range)) else [value]


def _filter_dtype(x: Tensor, given: Any, out: Tensor | None) -> torch.dtype:
    if given is None:
        return result_dtype(x.dtype) if out is None else out.dtype
    if isinstance(given, torch.dtype):
        return given
    name = given if isinstance(given, str) else getattr(given, "__name__", None) or given.name
    found = getattr(torch, {"float": "float64", "int": "int64"}.get(name, name), None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"dtype must name one of PyTorch's types while it traces, not {given!r}")
    return found


def _delivered(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    if out.dtype != result.dtype:
        raise TypeError(f"out has type {out.dtype}, but the result has type {result.dtype}")
    return out.copy_(result)
