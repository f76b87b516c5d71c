"""`summary`: where each convolution of an accelerated model runs."""

from collections.abc import Iterator

from torch import nn

from halotile.torch import _layers
from halotile.torch._layers import Layer
from halotile.torch._parts import Part

_CONVOLUTION = nn.modules.conv._ConvNd


def summary(model: nn.Module) -> str:
    """Which layers run on halotile and what is fused into them, and why the others do not."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    fused: dict[nn.Module, list[str]] = {}
    untraced: dict[nn.Module, str] = {}
    for module, found in _parts(model, set()):
        if isinstance(found, str):
            untraced[module] = found
        else:
            fused.setdefault(found.conv, _fused_names(found))
    names = {module: name or "(the model)" for name, module in model.named_modules()}
    reasons = {m: _why_not(m) for m in names if isinstance(m, _CONVOLUTION)}
    ours = [module for module, reason in reasons.items() if not reason]
    words = [word for module in ours for word in fused.get(module, ())]
    norms, additions = words.count("batch norm"), words.count("residual")
    lines = [
        f"{len(ours)} of {len(reasons)} convolutions run on halotile. Fused into them: "
        f"{norms} batch norms, {additions} residual additions, "
        f"{len(words) - norms - additions} activations."
    ]
    width = max((len(names[module]) for module in [*reasons, *untraced]), default=0)
    for module, reason in reasons.items():
        where = f"PyTorch: {reason}" if reason else " + ".join(["halotile", *fused.get(module, ())])
        lines.append(f"  {names[module]:{width}}  {where}")
    if untraced:
        lines.append("These run as they are written, around the parts that were rewritten:")
        lines += (f"  {names[m]:{width}}  its forward {why}" for m, why in untraced.items())
    return "\n".join(lines)


def _parts(module: nn.Module, seen: set[nn.Module]) -> Iterator[tuple[nn.Module, Layer | str]]:
    """The fused layers of the largest parts that can be traced, and why the others cannot."""
    if module in seen:
        return
    seen.add(module)
    inner, part = list(module.children()), vars(module).get("forward")
    if isinstance(part, Part):
        program = part.usual_program()
        if isinstance(program, str):
            yield module, program
        else:
            yield from ((module, layer) for layer in program.layers)
            seen.update(program.inlined)
            inner = [child for parent in program.inlined for child in parent.children()]
    for child in inner:
        yield from _parts(child, seen)


def _fused_names(layer: Layer) -> list[str]:
    words = (
        layer.norm and "batch norm",
        layer.add and "residual",
        layer.activation and layer.activation.name,
    )
    return [word for word in words if isinstance(word, str)]


def _why_not(conv: nn.Module) -> str | None:
    if not isinstance(conv, nn.Conv2d):
        return f"halotile has no {type(conv).__name__}"
    if not _layers.is_replaceable(conv):
        return "it has a _conv_forward of its own"
    if not isinstance(vars(conv).get("_conv_forward"), _layers.Lone):
        return "it has not been through accelerate"
    used = type(conv).forward.__code__.co_names
    if "_conv_forward" not in used and "forward" not in used:
        return "its class calls PyTorch's conv2d by itself"
    return _layers.why_not(conv.weight)
