"""As much of CuPy and of PyTorch's CUDA tensors as halotile uses, on the stand-in driver."""

import contextlib
import sys
import types

import numpy as np
import torch
from support import stand_in

_streams = {}  # the current one, by (library, ordinal)


@contextlib.contextmanager
def new_stream(library, ordinal=0):
    driver = stand_in.installed
    _streams[library, ordinal] = driver.handle(stream := stand_in.Stream(ordinal))
    try:
        yield stream
    finally:
        del _streams[library, ordinal]


def current_stream(library, ordinal):
    driver, handle = stand_in.installed, _streams.get((library, ordinal))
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
        self.data = types.SimpleNamespace(ptr=pointer)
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
    cells = np.array(array, order="C", copy=copy)
    pointer = stand_in.installed.allocate(cells.reshape(-1).view(np.uint8))
    return CupyArray(cells, pointer, ordinal)


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True
    device = torch.device("cuda", 0)

    def data_ptr(self):
        return self.pointer

    def new_empty(self, shape, dtype):
        return to_cuda(torch.full(shape, torch.nan).to(dtype))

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


def _empty(shape, dtype):
    array = to_cupy(np.empty(shape, dtype), _Device.current)
    array.cells.reshape(-1).view(np.uint8).fill(0xFF)
    return array


def _cupy_stream():
    return types.SimpleNamespace(ptr=_streams.get(("cupy", _Device.current), 0))


def _torch_stream(device):
    return types.SimpleNamespace(cuda_stream=_streams.get(("torch", device.index), 0))


def install(monkeypatch):
    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.empty = CupyArray, _empty
    cupy.cuda = types.SimpleNamespace(get_current_stream=_cupy_stream)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(torch.cuda, "current_stream", _torch_stream)
