"""The stored form of a layer: built-in values alone, so that it opens wherever halotile does.

Every version that was ever released must stay readable by `restore`.
"""

from typing import Any

import numpy as np

from halotile._core.elements import BFLOAT16_BITS, Array, cast, element_of
from halotile._core.plan import Algorithm
from halotile._ops.conv.calls import Parts
from halotile._ops.conv.options import Kind, parse
from halotile._ops.conv.weights import read

VERSION = 1


def state_of(parts: Parts) -> dict[str, Any]:
    weights, options, algorithm, device = parts
    extra = {"output_padding": options.output_padding} if options.kind.transposed else {}
    return {
        "version": VERSION,
        "weight": _stored(weights.plain.reshape(weights.facts.shape)),
        "weight_widens": weights.facts.widens,
        "bias": _stored(weights.bias),
        "slope": _stored(weights.slope),
        "stride": options.stride,
        "padding": options.padding or "same",
        "dilation": options.dilation,
        "groups": options.groups,
        "layout": options.layout,
        "activation": options.activation,
        "algorithm": algorithm.name,
        "knobs": dict(algorithm.knobs),
        "device": device,
        **extra,
    }


def restore(state: dict[str, Any], kind: Kind) -> Parts:
    if state.get("version") != VERSION:
        raise ValueError(
            f"this {kind.class_name} was stored in format {state.get('version')!r}, and this "
            f"release reads up to format {VERSION}: upgrade halotile"
        )
    weight, bias, slope = (_loaded(state[name]) for name in ("weight", "bias", "slope"))
    activation = state["activation"] if slope is None else (state["activation"], slope)
    geometry = {name: state[name] for name in ("stride", "padding", "dilation", "groups", "layout")}
    options, _ = parse(
        kind, **geometry, activation=activation, output_padding=state.get("output_padding", 0)
    )
    weights = read(weight, bias, slope, options, prepared=True)
    weights = weights.known_as(widens=state["weight_widens"])
    return Parts(weights, options, Algorithm(state["algorithm"], **state["knobs"]), state["device"])


def _stored(array: Array | None) -> tuple[str, tuple[int, ...], bytes] | None:
    """The name of the type, the shape, and the little-endian elements in C order."""
    if array is None:
        return None
    element = element_of(array.dtype).native
    if element.name == "bfloat16":
        array = cast(array, element).view(np.uint16)
    return element.name, array.shape, array.astype(array.dtype.newbyteorder("<")).tobytes()


def _loaded(stored: tuple[str, tuple[int, ...], bytes] | None) -> Array | None:
    if stored is None:
        return None
    name, shape, data = stored
    dtype = np.dtype("uint16" if name == "bfloat16" else name)
    array = np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(shape)
    return array.view(BFLOAT16_BITS) if name == "bfloat16" else array
