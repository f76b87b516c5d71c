"""A drawn array on a real GPU, with the strides and the alignment that it was drawn with."""

import numpy as np


def moved(array):
    """One that no GPU could hold as it is stays on the host."""
    import cupy

    if not (array.size and array.dtype.isnative and array.flags.aligned):
        return array
    cupy.cuda.set_allocator(None)  # each allocation is then the driver's, whose end is checked
    low, high = np.lib.array_utils.byte_bounds(array)
    memory = cupy.cuda.alloc(high - low + low % 16)
    (start := memory + low % 16).copy_from_host(low, high - low)
    return cupy.ndarray(array.shape, array.dtype, start + (array.ctypes.data - low), array.strides)


def fetched(array):
    if isinstance(array, np.ndarray):
        return array
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    data = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)
    if array.size:
        (array.data - before).copy_to_host(data.ctypes.data, len(data))
    return np.ndarray(array.shape, array.dtype, data, before * bool(array.size), array.strides)
