"""Any array that a user passes, as one whose form can be read: on the host, or on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, uint8
from halotile._core.plan import Operation, as_algorithm
from halotile._core.resident import DeviceArray, extent, is_resident, ordinal_of
from halotile._cuda import foreign
from halotile._ops import devices


def converted(
    operation: Operation,
    options: tuple[Any, ...],
    names: Sequence[str],
    inputs: Sequence[Any],
    out: Any,
) -> tuple[tuple[Any, ...], Any]:
    """The inputs and `out`. Each is None, a NumPy or CuPy array, a CUDA tensor or a DeviceArray."""
    algorithm, device, *_ = options
    plain: list[Any] = []
    for value, name in zip(inputs, names, strict=True):
        if value is None:
            plain.append(None)
        elif foreign.is_on_gpu(value) and _stays_there(value, operation, algorithm, device):
            plain.append(foreign.view(value, name))
        else:
            plain.append(_unwrapped(arrays.as_operand(value, name)))
    if out is not None:
        out = foreign.view(out, "out", writable=True) if foreign.is_on_gpu(out) else out
        out = _unwrapped(arrays.as_output(out))
    return tuple(plain), out


def share_a_gpu(x: Any, other: Any) -> bool:
    """Whether `x` is a CUDA tensor or a CuPy array, and `other` any array on its GPU."""
    if type(other) is np.ndarray or not is_resident(x):
        return False
    return ordinal_of(other) == ordinal_of(x) if is_resident(other) else foreign.is_on_gpu(other)


def on_host(value: Any, name: str) -> Array:
    """As `arrays.on_host`, but for the GPU arrays of any library."""
    if hasattr(value, "__array__") or not foreign.is_on_gpu(value):
        return arrays.on_host(value, name)
    array = foreign.view(value, name)
    from halotile._cuda import driver, streams

    low, high = extent(array)
    data = arrays.empty((high - low,), uint8)
    if array.size:
        with driver.using(array.ordinal):
            driver.call("cuStreamSynchronize", array.stream or streams.LEGACY)
            driver.call("cuMemcpyDtoH", arrays.address(data), array.pointer + low, len(data))
    return np.ndarray(array.shape, array.dtype, data, -low, array.strides)


def _stays_there(value: Any, operation: Operation, algorithm: Any, device: Any) -> bool:
    """One that NumPy can read is copied to the host for a call that no GPU can serve."""
    gpu = devices.machine_for("cuda")
    if not hasattr(value, "__array__"):
        devices.require(gpu)
        return True
    names = ("auto", *operation.methods_on(gpu))
    is_wanted = device is None or str(device).startswith("cuda")
    return is_wanted and as_algorithm(algorithm).name in names and not devices.missing(gpu)


def _unwrapped(operand: Any) -> Any:
    return operand.owner if type(operand) is DeviceArray and operand.library else operand
