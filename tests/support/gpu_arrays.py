"""As much of CuPy and of PyTorch's CUDA tensors as halotile uses, on the stand-in driver."""

import contextlib
import ctypes
import math
import struct
import sys
import threading
import types

import numpy as np
import torch
from support import stand_in

allocations = []  # the bytes of each array that a library was asked for
limit = math.inf  # past which it runs out of memory


class _Current(threading.local):
    def __init__(self):
        self.streams = {}  # by (library, ordinal)


_current = _Current()


class CupyOutOfMemoryError(MemoryError):
    pass


@contextlib.contextmanager
def new_stream(library, ordinal=0):
    driver = stand_in.installed
    _current.streams[library, ordinal] = driver.handle(stream := stand_in.Stream(ordinal))
    try:
        yield stream
    finally:
        del _current.streams[library, ordinal]


def current_stream(library, ordinal):
    driver, handle = stand_in.installed, _current.streams.get((library, ordinal))
    return driver.objects[handle] if handle else driver.legacy[ordinal]


class _Device:
    current = 0

    def __init__(self, ordinal):
        self.id = ordinal

    def __enter__(self):
        self._before, _Device.current = _Device.current, self.id

    def __exit__(self, *error):
        _Device.current = self._before


class CupyArray:
    """`cells` is what the GPU holds at this moment, whatever may still be queued."""

    def __init__(self, cells, pointer, ordinal):
        self.cells, self.device = cells, _Device(ordinal)
        self.data = types.SimpleNamespace(ptr=pointer, device_id=ordinal)
        self.shape, self.strides, self.dtype = cells.shape, cells.strides, cells.dtype

    def view(self, select):
        """The array on the same memory that `select` makes of a NumPy array."""
        cells = select(self.cells)
        shift = cells.ctypes.data - self.cells.ctypes.data
        return CupyArray(cells, self.data.ptr + shift, self.device.id)

    def get(self):
        current_stream("cupy", self.device.id).run_until()
        return self.cells.copy()

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")


def to_cupy(array, ordinal=0, copy=True):
    cells = np.array(array, order="A", copy=copy)
    pointer = stand_in.installed.allocate(cells.ravel(order="K").view(np.uint8), ordinal)
    return CupyArray(cells, pointer, ordinal)


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True
    device = torch.device("cuda", 0)

    def data_ptr(self):
        return self.pointer

    def get_device(self):
        return 0

    def new_empty(self, *shape, dtype=None):
        shape, dtype = shape if shape != ((),) else (), dtype or self.dtype
        _allocate(math.prod(shape) * dtype.itemsize, torch.cuda.OutOfMemoryError)
        return to_cuda(torch.full(shape, 255 if dtype is torch.uint8 else torch.nan).to(dtype))

    def detach(self):
        return _on(super().detach(), self.pointer)

    def cpu(self):
        current_stream("torch", 0).run_until()
        return self.as_subclass(torch.Tensor).clone()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")


def to_cuda(tensor):
    tensor = tensor.clone()
    data = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
    return _on(tensor, stand_in.installed.allocate(data))


def _on(tensor, pointer):
    tensor = tensor.as_subclass(CudaTensor)
    tensor.pointer = pointer
    return tensor


def _allocate(size, error):
    if size > limit:
        raise error("out of memory")
    allocations.append(size)


def _empty(shape, dtype):
    _allocate(math.prod(shape) * np.dtype(dtype).itemsize, CupyOutOfMemoryError)
    array = to_cupy(np.empty(shape, dtype), _Device.current)
    array.cells.reshape(-1).view(np.uint8).fill(0xFF)
    return array


def _cupy_stream(ordinal):
    return types.SimpleNamespace(ptr=_current.streams.get(("cupy", ordinal), 0))


def _torch_stream(ordinal):
    return types.SimpleNamespace(cuda_stream=_current.streams.get(("torch", ordinal), 0))


class Foreign:
    """Another library's array, on the memory of a CupyArray."""

    def __init__(self, array):
        self.array = array


class WithInterface(Foreign):
    """As Numba's."""

    stream, is_locked = None, False

    @property
    def __cuda_array_interface__(self):
        a = self.array
        layout = {"shape": a.shape, "strides": a.strides, "typestr": a.dtype.str}
        return {**layout, "data": (a.data.ptr, self.is_locked), "stream": self.stream}


class WithDlpack(Foreign):
    """As JAX's."""

    def __dlpack_device__(self):
        return 2, self.array.device.id

    def __dlpack__(self, stream=None):
        """NumPy's capsule, with the address and the device of the DLTensor in it replaced."""
        capsule = self.array.cells.__dlpack__()
        tensor = _capsule_pointer(capsule, b"dltensor")
        fields = struct.pack("Qii", self.array.data.ptr, *self.__dlpack_device__())
        ctypes.memmove(tensor, fields, len(fields))
        return capsule

    def __array__(self, *arguments, **options):
        return self.array.get()


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def install(monkeypatch):
    allocations.clear()
    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.empty = CupyArray, _empty
    cupy.get_default_memory_pool = lambda: types.SimpleNamespace(free_all_blocks=allocations.clear)
    runtime = types.SimpleNamespace(getDevice=lambda: _Device.current)
    cupy.cuda = types.SimpleNamespace(get_current_stream=_cupy_stream, runtime=runtime)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(torch.cuda, "current_stream", _torch_stream)
