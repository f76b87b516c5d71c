"""`summary`: where each layer of an accelerated model runs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from halotile.torch import _eligibility, _linear, _modes, _modules
from halotile.torch._layers import FUSED, Layer, Outcome
from halotile.torch._lone import is_replaceable, lone_of, reaches_conv_forward
from halotile.torch._parts import SEEN, Part
from halotile.torch._tracing import Untraceable

_NOT_ACTIVATIONS = ("padding", "batch norm", "residual")


class _Row(NamedTuple):
    module: nn.Module
    reason: str | None  # why it runs on PyTorch
    fused: tuple[str, ...] = ()
    is_called: bool = True


def summary(model: nn.Module) -> str:
    """Which layers run on halotile and what is fused into them, and why the others do not.

    It describes each part's latest call or, before the first, a call with tensors alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    names = {module: name or "(the model)" for name, module in model.named_modules()}
    in_graphs: dict[nn.Module, list[Layer]] = {}
    untraced: dict[nn.Module, Untraceable] = {}
    for module, found in _parts(model, set()):
        if isinstance(found, Layer):
            in_graphs.setdefault(found.conv, []).append(found)
        else:
            untraced[module] = found
    layers = {m: _shown(lone.layer, in_graphs.get(m, [])) for m in names if (lone := lone_of(m))}
    convolutions = [row for module in names for row in _convolutions(module, layers.get(module))]
    linears = [row for module in names for row in _linears(module)]
    width = max(
        (len(names[m]) for m in [*untraced, *(r.module for r in convolutions + linears)]), default=0
    )
    is_used = any(row.is_called for row in convolutions + linears)

    def described(rows: list[_Row]) -> Iterator[str]:
        for row in rows:
            where = f"PyTorch: {row.reason}" if row.reason else " + ".join(["halotile", *row.fused])
            is_idle = is_used and not (row.is_called or row.reason)
            yield f"  {names[row.module]:{width}}  {where}{' (not called so far)' * is_idle}"

    words = [word for row in convolutions for word in row.fused]
    lines = [
        f"{_share(convolutions)} convolutions run on halotile. Fused into them: "
        f"{words.count('batch norm')} batch norms, {words.count('residual')} residual additions, "
        f"{sum(word not in _NOT_ACTIVATIONS for word in words)} activations.",
        *described(convolutions),
    ]
    if linears:
        lines.append(f"{_share(linears)} linear layers run on halotile, as matvec.")
        for reason in dict.fromkeys(row.reason for row in linears):  # a model may have hundreds
            first, *more = (row for row in linears if row.reason == reason)
            lines += (line + f" (and {len(more)} more)" * bool(more) for line in described([first]))
    if untraced:
        lines.append("These run as they are written, around the parts that were rewritten:")
        lines += (f"  {names[m]:{width}}  its forward {why}" for m, why in untraced.items())
    return "\n".join(lines)


def _shown(bare: Layer, in_graphs: list[Layer]) -> Layer:
    """Of a convolution that a graph calls more than once, the first call."""
    was_called_elsewhere = bare.newest.latest and bare.newest not in in_graphs
    return bare.newest if was_called_elsewhere or not in_graphs else in_graphs[0]


def _share(rows: list[_Row]) -> str:
    return f"{sum(not row.reason for row in rows)} of {len(rows)}"


def _parts(
    module: nn.Module, seen: set[nn.Module]
) -> Iterator[tuple[nn.Module, Layer | Untraceable]]:
    """The fused layers of the largest parts that can be traced, and why the others cannot."""
    if module in seen:
        return
    seen.add(module)
    inner, part = list(module.children()), vars(module).get("forward")
    if isinstance(part, Part):
        program = part.latest_program()
        if isinstance(program, Untraceable):
            yield module, program
            inner = [] if program is SEEN else inner
        else:
            yield from ((module, layer) for layer in program.layers)
            seen.update(program.inlined)
            inner = [child for parent in program.inlined for child in parent.children()]
    for child in inner:
        yield from _parts(child, seen)


def _convolutions(module: Any, layer: Layer | None) -> list[_Row]:
    """The module itself, or else each of its latest functional calls."""
    part = vars(module).get("forward")
    if isinstance(part, Part) and part.calls and not (layer and layer.latest):
        rows = [_Row(module, reason) for reason in part.calls.latest]
        return rows if part.is_called else [_Row(module, None, is_called=False)]
    if not isinstance(module, nn.modules.conv._ConvNd):
        return []
    outcome = (layer and layer.latest) or Outcome(_why_not(module, layer), *FUSED[1:])
    fused = tuple(_fused_names(layer, outcome)) if layer and not outcome.reason else ()
    return [_Row(module, outcome.reason, fused, bool(layer and layer.latest))]


def _fused_names(layer: Layer, outcome: Outcome) -> list[str]:
    words = ["padding"] if layer.zeros else []
    words += ["batch norm"] if layer.norm and outcome.normed else []
    if outcome.finished:
        words += ["residual"] if layer.add else []
        words += [layer.activation.name] if layer.activation else []
    return words


def _why_not(conv: Any, layer: Layer | None) -> str | None:
    """As far as can be told before a call."""
    if not isinstance(conv, _modules.CONVOLUTIONS):
        return f"halotile has no {type(conv).__name__}"
    if not (conv.transposed or is_replaceable(conv)):
        return "it has a _conv_forward of its own"
    if layer is None:
        return "it has not been through accelerate, or has a forward of its own"
    if not (_modules.has_standard_forward(conv) or reaches_conv_forward(conv)):
        return "its class makes no call that halotile can take over"
    weight: Any = conv.weight
    return _eligibility.why_not_convolution(weight, _modes.type_of_products(weight))


def _linears(module: Any) -> list[_Row]:
    method = vars(module).get("forward")
    if not isinstance(method, _linear.FewRows):
        return []
    if method.is_called:
        return [_Row(module, method.reason)]
    reason = _linear.why_not(module.weight, module.bias) or "it has not been called on a few rows"
    return [_Row(module, reason, is_called=False)]
