"""`summary`: where each convolution of an accelerated model runs."""

from collections.abc import Iterator

from torch import nn

from halotile.torch import _layers
from halotile.torch._layers import Layer, Outcome
from halotile.torch._lone import calls_pytorch_itself, is_replaceable, lone_of
from halotile.torch._parts import Part
from halotile.torch._tracing import Untraceable

_CONVOLUTION = nn.modules.conv._ConvNd
_LEFT = {
    Outcome.REFUSED: "halotile could not take its latest call, as when there is no batch axis",
    Outcome.TOO_SMALL: "it is quicker on a single pixel",
}


def summary(model: nn.Module) -> str:
    """Which layers run on halotile and what is fused into them, and why the others do not.

    It describes each part's latest call or, before the first, a call with tensors alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    names = {module: name or "(the model)" for name, module in model.named_modules()}
    layers: dict[nn.Module, Layer] = {}
    untraced: dict[nn.Module, Untraceable] = {}
    for module, found in _parts(model, set()):
        if isinstance(found, Layer):
            layers.setdefault(found.conv, found)
        else:
            untraced[module] = found
    layers = {module: lone.layer for module in names if (lone := lone_of(module))} | layers
    reasons = {m: _why_not(m, layers.get(m)) for m in names if isinstance(m, _CONVOLUTION)}
    ours = [module for module, reason in reasons.items() if not reason]
    words = [word for module in ours for word in _fused_names(layers[module])]
    idle = [module for module in ours if layers[module].latest is Outcome.NOT_CALLED]
    norms, additions = words.count("batch norm"), words.count("residual")
    activations = len(words) - norms - additions - words.count("padding")
    lines = [
        f"{len(ours)} of {len(reasons)} convolutions run on halotile. Fused into them: "
        f"{norms} batch norms, {additions} residual additions, "
        f"{activations} activations."
    ]
    width = max((len(names[module]) for module in [*reasons, *untraced]), default=0)
    for module, reason in reasons.items():
        if reason:
            where = f"PyTorch: {reason}"
        else:
            where = " + ".join(["halotile", *_fused_names(layers[module])])
            where += " (not called so far)" if module in idle and idle != ours else ""
        lines.append(f"  {names[module]:{width}}  {where}")
    if untraced:
        lines.append("These run as they are written, around the parts that were rewritten:")
        lines += (f"  {names[m]:{width}}  its forward {why}" for m, why in untraced.items())
    return "\n".join(lines)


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
        else:
            yield from ((module, layer) for layer in program.layers)
            seen.update(program.inlined)
            inner = [child for parent in program.inlined for child in parent.children()]
    for child in inner:
        yield from _parts(child, seen)


def _fused_names(layer: Layer) -> list[str]:
    words = ["padding"] if layer.zeros else []
    words += ["batch norm"] if layer.norm else []
    if layer.latest is not Outcome.ADDED_APART:
        words += ["residual"] if layer.add else []
        words += [layer.activation.name] if layer.activation else []
    return words


def _why_not(conv: nn.Module, layer: Layer | None) -> str | None:
    if not isinstance(conv, nn.Conv2d):
        return f"halotile has no {type(conv).__name__}"
    if not is_replaceable(conv):
        return "it has a _conv_forward of its own"
    if layer is None:
        return "it has not been through accelerate"
    if layer.latest is Outcome.NOT_CALLED and calls_pytorch_itself(conv):
        return "its class calls PyTorch's conv2d by itself"
    return _layers.why_not(conv.weight) or _LEFT.get(layer.latest)
