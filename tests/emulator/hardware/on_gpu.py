"""Run cases on a GPU: `python on_gpu.py FOLDER SUITE NAME...`.

FOLDER holds a cubin for each file, and gets the arrays that each case leaves. A line is printed as
each case ends. This uses the driver directly, so that the tools see nothing but these kernels.
"""

import ctypes
import functools
import sys
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np
from cases import SUITES, Mapped, Unset

_TYPES = {"float16": 6, "float32": 7, "tfloat32": 11}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
driver = functools.cache(lambda: ctypes.CDLL("libcuda.so.1"))


def call(name, *arguments):
    if status := getattr(driver(), name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")


def made(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def encoded(m, pointer):
    def several(kind, values):
        return (kind * 5)(*values)

    storage = (ctypes.c_char * 192)()
    result = (ctypes.c_char * 128).from_buffer(storage, -ctypes.addressof(storage) % 64)
    head = result, _TYPES[m.element.name], len(m.shape), pointer
    head += several(c_uint64, m.shape), several(c_uint64, m.strides)
    tail = several(c_uint, m.traversal_strides), 0, _SWIZZLES[m.swizzle], 0, 0
    if m.im2col:
        corners = [several(c_int, each) for each in m.im2col]
        call("cuTensorMapEncodeIm2col", *head, *corners, *m.box, *tail)
    else:
        call("cuTensorMapEncodeTiled", *head, several(c_uint, m.box), *tail)
    return result


def launch(module, case):
    """Run a case, and return its arrays as bytes."""
    values, arrays = [], []
    for arg in case.args:
        array = arg.array if isinstance(arg, Mapped) else arg
        if isinstance(arg, Unset):
            values.append(made("cuMemAlloc_v2", c_size_t(arg.size)))
        elif isinstance(array, np.ndarray):
            pointer = made("cuMemAlloc_v2", c_size_t(array.nbytes))
            call("cuMemcpyHtoD_v2", pointer, array.tobytes(), c_size_t(array.nbytes))
            arrays.append((pointer, np.empty(array.nbytes, np.uint8)))
            values.append(pointer if array is arg else encoded(arg.map, pointer))
        else:
            values.append(ctypes.create_string_buffer(np.asarray(arg).tobytes()))
    kernel = made("cuModuleGetFunction", module, case.kernel.encode())
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    shape = case.grid, 1, 1, case.block, 1, 1
    call("cuLaunchKernel", kernel, *shape, case.shared_bytes, None, pointers, None)
    call("cuCtxSynchronize")
    for pointer, data in arrays:
        call("cuMemcpyDtoH_v2", c_void_p(data.ctypes.data), pointer, c_size_t(data.nbytes))
    return [data for _, data in arrays]


def main(folder, suite, *names):
    call("cuInit", 0)
    call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
    load = functools.cache(lambda file: made("cuModuleLoadData", Path(folder, file).read_bytes()))
    for name in names:
        case = SUITES[suite]()[name]
        try:
            arrays = launch(load(f"{case.file}bin"), case)
        except RuntimeError as error:
            print(f"\nended {name}: {error}", flush=True)
            if driver().cuCtxSynchronize():
                return  # the context is of no more use
            continue
        if suite in ("bits", "random"):
            np.savez(Path(folder, f"{name}.npz"), *arrays[-2:])
        print(f"\nended {name}: ok", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
