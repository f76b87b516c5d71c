"""The GPU arrays of libraries such as JAX and Numba, read by DLPack or the CUDA array interface."""

import ctypes
from typing import Any

import numpy as np

from halotile._core.elements import dtype_of
from halotile._core.libraries import library_of
from halotile._core.resident import DeviceArray, element_named
from halotile._cuda import driver, streams
from halotile._cuda.views import dense_strides

_INTERFACE = "__cuda_array_interface__"
_DLPACK_GPUS = (2, 13)  # kDLCUDA and kDLCUDAManaged
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_BOOL = 6


class _DlTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # elements; null for C order
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_on_gpu(value: Any) -> bool:
    """Whether this is such an array. PyTorch's and CuPy's are not: more is known of those."""
    if type(value) is np.ndarray or library_of(value):
        return False
    if hasattr(value, "__dlpack_device__"):
        try:
            return value.__dlpack_device__()[0] in _DLPACK_GPUS
        except (BufferError, RuntimeError, ValueError):  # such as one that lies on several GPUs
            return False
    return hasattr(value, _INTERFACE)


def view(value: Any, name: str, writable: bool = False) -> DeviceArray:
    """Only the interface says whether an array may be written, and only DLPack has bfloat16."""
    offers_interface = hasattr(type(value), _INTERFACE) or _INTERFACE in getattr(
        value, "__dict__", ()
    )
    try:
        if hasattr(value, "__dlpack__") and not (writable and offers_interface):
            return _by_dlpack(value, name).checked(name)
        return _by_interface(value, name, writable).checked(name)
    except (AttributeError, BufferError) as error:
        raise TypeError(f"{name}, a {type(value).__name__}, cannot be used: {error}") from error


def _by_dlpack(value: Any, name: str) -> DeviceArray:
    # Its library makes that stream wait for the values. The capsule keeps the memory alive.
    capsule = value.__dlpack__(stream=streams.LEGACY)
    tensor = _DlTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    kind = _DLPACK_KINDS.get(tensor.code, f"DLPack's type {tensor.code} of bits: ")
    type_name = "bool" if tensor.code == _DLPACK_BOOL else f"{kind}{tensor.bits}"
    element = element_named(type_name + f"x{tensor.lanes}" * (tensor.lanes != 1), name)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape)
    return DeviceArray(
        (value, capsule),
        tensor.data + tensor.byte_offset,
        shape,
        tuple(stride * element.size for stride in strides),
        dtype_of(element),
        tensor.device_id,
        stream=streams.LEGACY,
    )


def _by_interface(value: Any, name: str, writable: bool) -> DeviceArray:
    facts = getattr(value, _INTERFACE)
    (pointer, is_locked), dtype, shape = facts["data"], np.dtype(facts["typestr"]), facts["shape"]
    if writable and is_locked:
        raise ValueError(f"{name} is a read-only {type(value).__name__}: pass a writable array")
    if facts.get("mask") is not None:
        raise TypeError(f"{name} has a mask, which would be lost: fill it with NaN")
    element = element_named(dtype.name if dtype.isnative else dtype.str, name)
    strides = facts.get("strides") or [n * element.size for n in dense_strides(shape)]
    return DeviceArray(
        value,
        pointer or 0,
        tuple(shape),
        tuple(strides),
        dtype_of(element),
        _ordinal_of(pointer),
        stream=facts.get("stream"),
    )


def _ordinal_of(pointer: int | None) -> int:
    driver.count()  # which starts the driver
    if not pointer:  # it is empty
        return driver.current_ordinal()
    attribute = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(driver.call("cuPointerGetAttribute", attribute, pointer))
