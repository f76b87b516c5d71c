"""A strict stand-in for NVIDIA's driver, which runs its launches on the emulator.

`install()` must come before anything looks for the driver, and lasts as long as the process. So
use it in a Python of its own, or as a plugin: `pytest -p support.stand_in tests/ops`.

It is as late as CUDA allows: a stream's work waits until something waits for it. So a missing
synchronisation, or memory that is freed too soon, gives a wrong result or an entry in `faults`.
"""

import ctypes
import itertools
import math
import os
import re
import subprocess
import tempfile
import threading
import traceback
from collections import deque
from ctypes import c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p

import numpy as np

from halotile import emulator
from halotile._cuda import driver as under_test
from halotile.emulator._arguments import Pointer

# (name, compute capability, multiprocessors, shared memory that a block may opt in to)
GPUS = [("Stand-in sm_86", 86, 4, 99 << 10), ("Stand-in sm_120", 120, 2, 99 << 10)]
MEMORY = 1 << 36
LEGACY_STREAM = 1
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, NOT_SUPPORTED = 1, 2, 100, 201, 801
_ADDRESS_SHIFT = 40  # each allocation has a range of its own, which the host cannot read
_FIRST_CONTEXT = 0x100

_LIBRARY = b"""
int (*look_up)(const char *, void **, int);
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    if (status) *status = 0;
    return look_up(name, function, version);
}
"""


class _Config(ctypes.Structure):
    _fields_ = [
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("count", c_uint),
    ]


class Stream:
    def __init__(self, ordinal):
        self.ordinal, self.work, self.done = ordinal, deque(), 0
        self.clock = 0.0  # ms

    def run_until(self, position=math.inf):
        while self.work and self.done < position:
            self.done += 1
            self.work.popleft()()


class Driver:
    """Each method whose name starts with `cu` is that function of the driver API."""

    def __init__(self, gpus, version):
        self.gpus, self.version = gpus, version
        self.faults, self.launches, self.copies = [], [], []
        self.memory, self.live = {}, set()  # `live` is what halotile has not yet freed
        self.objects = {}  # by handle
        self.legacy = [Stream(ordinal) for ordinal in range(len(gpus))]
        self.programs = {}  # by cubin: the emulator needs its PTX
        self.local = threading.local()
        self._numbers = itertools.count(0x1000)

    def handle(self, thing):
        self.objects[number := next(self._numbers)] = thing
        return number

    def allocate(self, data):
        self.memory[number := next(self._numbers)] = data
        return number << _ADDRESS_SHIFT

    def bytes_at(self, pointer, size):
        data, offset = self._find(pointer)
        assert offset + size <= len(data), "a copy passes the end of its allocation"
        return data[offset : offset + size]

    def stream(self, handle):
        ordinal = self.ordinal()
        stream = self.legacy[ordinal] if handle in (0, LEGACY_STREAM) else self.objects[handle]
        assert stream.ordinal == ordinal, "the stream belongs to another context"
        return stream

    def ordinal(self):
        context = getattr(self.local, "context", 0)
        assert context, "no context is current"
        return context - _FIRST_CONTEXT

    def finish(self):
        for stream in [*self.legacy, *self.objects.values()]:
            if isinstance(stream, Stream):
                stream.run_until()

    def _find(self, pointer):
        number, offset = divmod(pointer, 1 << _ADDRESS_SHIFT)
        assert number in self.memory, f"{pointer:#x} is not, or no longer, device memory"
        return self.memory[number], offset

    def cuInit(self, flags):
        return 0 if self.gpus else NO_DEVICE

    def cuDriverGetVersion(self, out):
        _put(out, self.version, c_int)

    def cuGetErrorName(self, error, out):
        _put(out, ctypes.addressof(_ERROR_TEXT))

    cuGetErrorString = cuGetErrorName

    def cuDeviceGetCount(self, out):
        _put(out, len(self.gpus), c_int)

    def cuDeviceGet(self, out, ordinal):
        _put(out, _int(ordinal), c_int)

    def cuDeviceGetName(self, out, size, ordinal):
        name = self.gpus[_int(ordinal)][0].encode() + b"\0"
        ctypes.memmove(out, name, len(name))

    def cuDeviceGetAttribute(self, out, attribute, ordinal):
        _, capability, processors, shared = self.gpus[_int(ordinal)]
        major, minor = divmod(capability, 10)
        known = {16: processors, 75: major, 76: minor, 97: shared, 115: 1}  # 115: memory pools
        _put(out, known[_int(attribute)], c_int)

    def cuDevicePrimaryCtxRetain(self, out, ordinal):
        _put(out, _FIRST_CONTEXT + _int(ordinal))

    def cuDevicePrimaryCtxRelease(self, ordinal):
        pass

    def cuCtxGetCurrent(self, out):
        _put(out, getattr(self.local, "context", 0))

    def cuCtxSetCurrent(self, context):
        assert not context or 0 <= context - _FIRST_CONTEXT < len(self.gpus)
        self.local.context = context

    def cuCtxGetDevice(self, out):
        if not getattr(self.local, "context", 0):
            return INVALID_CONTEXT
        return _put(out, self.ordinal(), c_int)

    def cuCtxSynchronize(self):
        self.finish()

    def cuStreamGetCtx(self, handle, out):
        ordinal = self.objects[handle].ordinal if handle in self.objects else self.ordinal()
        _put(out, _FIRST_CONTEXT + ordinal)

    def cuStreamSynchronize(self, handle):
        self.stream(handle).run_until()

    def cuStreamIsCapturing(self, handle, out):
        _put(out, 0, c_int)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        pass

    def cuStreamWaitEvent(self, handle, event, flags):
        other, position = self.objects[event]["place"]
        self.stream(handle).work.append(lambda: other.run_until(position))

    def cuEventCreate(self, out, flags):
        _put(out, self.handle({"timed": not flags & 2}))

    def cuEventRecord(self, handle, stream):
        event, stream = self.objects[handle], self.stream(stream)
        stream.work.append(lambda: event.update(time=stream.clock))
        event["place"] = stream, stream.done + len(stream.work)

    def cuEventSynchronize(self, handle):
        stream, position = self.objects[handle]["place"]
        stream.run_until(position)

    def cuEventElapsedTime(self, out, first, second):
        first, second = self.objects[first], self.objects[second]
        assert first["timed"]
        assert second["timed"]
        _put(out, second["time"] - first["time"], c_float)

    def cuEventDestroy(self, handle):
        del self.objects[handle]

    def cuDeviceGetMemPool(self, out, ordinal):
        _put(out, self.handle(_int(ordinal)))

    def cuMemPoolGetAttribute(self, pool, attribute, out):
        _put(out, 0)

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert pool in self.objects

    def cuMemAllocFromPoolAsync(self, out, size, pool, stream):
        assert size
        assert self.objects[pool] == self.stream(stream).ordinal
        if size > MEMORY:
            return OUT_OF_MEMORY
        self.live.add(pointer := self.allocate(np.full(size, 0xFF, np.uint8)))
        return _put(out, pointer)

    def cuMemFreeAsync(self, pointer, stream):
        self.live.remove(pointer)
        self.stream(stream).work.append(lambda: self.memory.pop(pointer >> _ADDRESS_SHIFT))

    def cuMemsetD8Async(self, pointer, value, size, stream):
        self.stream(stream).work.append(lambda: self.bytes_at(pointer, size).fill(value & 0xFF))

    def cuMemcpyHtoDAsync(self, pointer, host, size, stream):
        self.copies.append(("up", size))
        work = self.stream(stream).work
        work.append(lambda: np.copyto(self.bytes_at(pointer, size), _host(host, size)))

    def cuMemcpyDtoHAsync(self, host, pointer, size, stream):
        self.copies.append(("down", size))
        work = self.stream(stream).work
        work.append(lambda: np.copyto(_host(host, size), self.bytes_at(pointer, size)))

    def cuLibraryLoadData(self, out, code, *options):
        for cubin, (arch, compiled) in list(self.programs.items()):
            starts_alike = ctypes.string_at(code, 64) == cubin[:64]  # the header holds the size
            if starts_alike and ctypes.string_at(code, len(cubin)) == cubin:
                module = emulator.Module.from_ptx(compiled.ptx)
                return _put(out, self.handle((arch, compiled, module)))
        raise AssertionError("this is no cubin")

    def cuLibraryGetKernel(self, out, library, name):
        arch, compiled, module = self.objects[library]
        name = ctypes.string_at(name).decode()
        signature = re.search(rf"\.entry {name}\((.*?)\)", compiled.ptx, re.DOTALL)[1]
        kernel = {"name": name, "arch": arch, "module": module, "shared": {}}
        kernel["types"] = [f"{k}{int(n) // 8}" for k, n in re.findall(r"m \.(\w)(\d+)", signature)]
        kernel["registers"] = compiled.resources[name].registers
        _put(out, self.handle(kernel))

    def cuLibraryUnload(self, library):
        del self.objects[library]

    def cuKernelSetAttribute(self, attribute, value, kernel, ordinal):
        assert _int(attribute) == 8, "only the limit on dynamic shared memory is known"
        assert _int(value) <= self.gpus[_int(ordinal)][3]
        self.objects[kernel]["shared"][_int(ordinal)] = _int(value)

    def cuLaunchKernelEx(self, config, handle, arguments, extra):
        config, kernel, ordinal = _Config.from_address(config), self.objects[handle], self.ordinal()
        grid, block, shared = tuple(config.grid), tuple(config.block), config.shared
        assert kernel["arch"] == f"sm_{self.gpus[ordinal][1]}", "the cubin is for another GPU"
        assert all(0 < n <= most for n, most in zip(grid, (2**31 - 1, 65535, 65535), strict=True))
        assert all(0 < n <= most for n, most in zip(block, (1024, 1024, 64), strict=True))
        assert math.prod(block) <= 1024
        assert -(-math.prod(block) // 128) * 128 * -(-kernel["registers"] // 8) * 8 <= 65536
        assert shared <= kernel["shared"].get(ordinal, 48 << 10), "too much shared memory"
        assert self.local.given == [kind.replace("u", "i") for kind in kernel["types"]]
        places = (c_void_p * len(kernel["types"])).from_address(arguments)
        values = [
            _host(place, int(kind[1])).view(kind)[0]
            for place, kind in zip(places, self.local.given, strict=True)
        ]
        stream = self.stream(config.stream or 0)
        self.launches.append((kernel["name"], grid, block, shared, stream))

        def run():
            is_pointer = [v.dtype == np.int64 and v >> _ADDRESS_SHIFT > 0 for v in values]
            args = [
                Pointer(*self._find(int(value))) if points else value
                for value, points in zip(values, is_pointer, strict=True)
            ]
            kernel["module"].launch(kernel["name"], grid, block, args, shared, 2**62)
            stream.clock += 1.0

        stream.work.append(run)


_ERROR_TEXT = ctypes.create_string_buffer(b"an error of the stand-in driver")
_LOCK = threading.RLock()
_callbacks = []
installed = None


def install(gpus=GPUS, version=13000):
    global installed
    installed = driver = Driver(gpus, version)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(command, input=_LIBRARY, check=True)
        library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)

    def look_up(name, out, version):
        _put(out, _callback(driver, ctypes.string_at(name).decode(), _int(version)))

    c_void_p.in_dll(library, "look_up").value = _exported(driver, look_up, 3)
    _watch(driver)
    return driver


def pytest_configure(config):
    install()


def _watch(driver):
    """A driver is shown neither a cubin's PTX nor an argument's size, so it is told of both."""
    import cuda.core

    compile_kernel, launch = under_test.compiled, cuda.core.launch

    def compiled(kernel, arch):
        result = compile_kernel(kernel, arch)
        driver.programs[result.cubin] = arch, result
        return result

    def launching(stream, config, kernel, *args):
        driver.local.given = [np.asarray(each).dtype.str[1:] for each in args]
        launch(stream, config, kernel, *args)

    under_test.compiled, cuda.core.launch = compiled, launching


def _callback(driver, name, version):
    def unknown(*arguments):
        driver.faults.append(f"{name} was called, which the stand-in does not know")
        return NOT_SUPPORTED

    if (name, version) == ("cuCtxSynchronize", 13000):  # it gained a parameter
        return _exported(driver, lambda context: driver.finish(), 1)
    method = getattr(driver, name, unknown)
    return _exported(driver, method, method.__code__.co_argcount - (method is not unknown))


def _exported(driver, function, count):
    def guarded(*arguments):
        try:
            with _LOCK:
                return function(*arguments) or 0
        except BaseException:
            driver.faults.append(traceback.format_exc())
            return INVALID_VALUE

    _callbacks.append(callback := ctypes.CFUNCTYPE(c_int, *[c_uint64] * count)(guarded))
    return ctypes.cast(callback, c_void_p).value


def _put(address, value, kind=c_size_t):
    kind.from_address(address).value = value


def _int(register):
    """An int fills only half of the register in which it is passed."""
    return c_int(register).value


def _host(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
