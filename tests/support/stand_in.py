"""A strict stand-in for NVIDIA's driver, which runs its launches on the emulator.

`install()` must come before anything looks for the driver, and lasts as long as the process. So
use it in a Python of its own, or as a plugin: `pytest -p support.stand_in tests/ops`.

It is as late as CUDA allows: a stream's work waits until something waits for it. So a missing
synchronisation, or memory that is freed too soon, gives a wrong result or an entry in `faults`.

While a stream is captured it refuses what a real driver refuses then, which ruins the capture.
"""

import contextlib
import ctypes
import functools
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
import pytest

from halotile import emulator
from halotile._core.elements import bfloat16, float16, float32, uint8, uint16
from halotile._cuda import modules
from halotile._cuda.tensor_map import Im2col, TensorMap
from halotile.emulator import _packed, _tensor_maps
from halotile.emulator._heap import Heap

# (name, compute capability, multiprocessors, shared memory that a block may opt in to)
GPUS = [("Stand-in sm_86", 86, 4, 99 << 10), ("Stand-in sm_90", 90, 4, 227 << 10)]
MEMORY = 1 << 36
LEGACY_STREAM = 1
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, NOT_SUPPORTED = 1, 2, 100, 201, 801
NOT_READY, UNSUPPORTED_PTX, CAPTURE_UNSUPPORTED = 600, 222, 900
_FIRST_CONTEXT = 0x100
_RELAXED = 2
_MAP_TYPES = {0: uint8, 1: uint16, 6: float16, 7: float32, 9: bfloat16}
_MAP_TYPES[11] = float32._replace(name="tfloat32")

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


class _Attribute(ctypes.Structure):
    _fields_ = [("id", c_int), ("padding", c_int), ("value", c_uint * 16)]


class Graph:
    def __init__(self):
        self.work, self.ruined_by = [], None

    def replay(self):
        assert not self.ruined_by, f"{self.ruined_by} ruined the capture"
        installed.finish()
        for each in self.work:
            each()


class Stream:
    def __init__(self, ordinal):
        self.ordinal, self.work, self.done = ordinal, deque(), 0
        self.clock = 0.0  # ms
        self.graph = None  # that is being captured

    def add(self, work):
        (self.graph or self).work.append(work)

    def run_until(self, position=math.inf):
        while self.work and self.done < position:
            self.done += 1
            self.work.popleft()()


class Driver:
    """Each method whose name starts with `cu` is that function of the driver API."""

    def __init__(self, gpus, version):
        self.gpus, self.version = gpus, version
        self.faults, self.launches, self.copies = [], [], []
        self.heap, self.live = Heap(), set()  # `live` is what halotile has not yet freed
        self.calls, self.ordinals = [], {}  # the name of each function called; by allocation
        self.newest_ptx = 999  # the last architecture whose PTX it compiles
        self.graphs = []  # that are being captured
        self.objects = {}  # by handle
        self.legacy = [Stream(ordinal) for ordinal in range(len(gpus))]
        self.programs = {}  # by cubin: the emulator needs its PTX
        self.local = threading.local()
        self._numbers = itertools.count(0x1000)

    def handle(self, thing):
        self.objects[number := next(self._numbers)] = thing
        return number

    def allocate(self, data, ordinal=0):
        self.ordinals[pointer := self.heap.add(data, "an allocation")] = ordinal
        return pointer

    def bytes_at(self, pointer, size):
        return self.heap.bytes_at(pointer, size)

    @contextlib.contextmanager
    def capturing(self, stream):
        """In CUDA's global mode, which binds every thread."""
        stream.graph = graph = Graph()
        self.graphs.append(graph)
        try:
            yield graph
        finally:
            stream.graph = None
            self.graphs.remove(graph)

    def refuses(self, name, stream=None):
        """Whether a call that may wait or allocate is forbidden now."""
        is_relaxed = getattr(self.local, "mode", 0) == _RELAXED
        ruined = [stream.graph] if stream and stream.graph else [] if is_relaxed else self.graphs
        for graph in ruined:
            graph.ruined_by = name
        return bool(ruined)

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
        memory = {36: 2_000_000, 37: 256, 38: 4 << 20}  # its clock, its width, and the L2 cache
        known = {16: processors, 75: major, 76: minor, 97: shared, **memory}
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

    def cuPointerGetAttribute(self, out, attribute, pointer):
        assert _int(attribute) == 9, "only the ordinal is known"
        _put(out, self.ordinals[max(each for each in self.ordinals if each <= pointer)], c_int)

    def cuStreamCreate(self, out, flags):
        _put(out, self.handle(Stream(self.ordinal())))

    def cuStreamSynchronize(self, handle):
        if self.refuses("cuStreamSynchronize", stream := self.stream(handle)):
            return CAPTURE_UNSUPPORTED
        return stream.run_until()

    def cuStreamIsCapturing(self, handle, out):
        _put(out, self.stream(handle).graph is not None, c_int)

    def cuThreadExchangeStreamCaptureMode(self, place):
        mode = c_int.from_address(place)
        mode.value, self.local.mode = getattr(self.local, "mode", 0), mode.value

    def cuStreamWaitEvent(self, handle, event, flags):
        stream, (other, position) = self.stream(handle), self.objects[event]["place"]
        assert stream.graph is other.graph, "a graph cannot wait for work outside it"
        stream.add(lambda: other.run_until(position))

    def cuEventCreate(self, out, flags):
        _put(out, self.handle({"timed": not flags & 2}))

    def cuEventRecord(self, handle, stream):
        event, stream = self.objects[handle], self.stream(stream)
        stream.add(lambda: event.update(time=stream.clock))
        event["place"] = stream, stream.done + len(stream.work)

    def cuEventQuery(self, handle):
        if self.refuses("cuEventQuery"):
            return CAPTURE_UNSUPPORTED
        return 0 if "time" in self.objects[handle] else NOT_READY

    def cuEventSynchronize(self, handle):
        stream, position = self.objects[handle]["place"]
        if self.refuses("cuEventSynchronize", stream):
            return CAPTURE_UNSUPPORTED
        return stream.run_until(position)

    def cuEventElapsedTime(self, out, first, second):
        first, second = self.objects[first], self.objects[second]
        assert first["timed"]
        assert second["timed"]
        _put(out, second["time"] - first["time"], c_float)

    def cuEventDestroy(self, handle):
        del self.objects[handle]

    def cuMemAlloc(self, out, size):
        return CAPTURE_UNSUPPORTED if self.refuses("cuMemAlloc") else self._alloc(out, size)

    def cuMemAllocAsync(self, out, size, stream):
        self.stream(stream)
        return self._alloc(out, size)

    def _alloc(self, out, size):
        assert size
        if size > MEMORY:
            return OUT_OF_MEMORY
        self.live.add(pointer := self.allocate(np.full(size, 0xFF, np.uint8), self.ordinal()))
        return _put(out, pointer)

    def cuMemFree(self, pointer):
        if self.refuses("cuMemFree"):
            return CAPTURE_UNSUPPORTED
        self.finish()
        self.live.remove(pointer)
        return self.heap.remove(pointer)

    def cuMemFreeAsync(self, pointer, stream):
        self.live.remove(pointer)
        if not (stream := self.stream(stream)).graph:  # a graph owns what it allocates
            stream.add(lambda: self.heap.remove(pointer))

    def cuMemsetD8Async(self, pointer, value, size, stream):
        self.stream(stream).add(lambda: self.bytes_at(pointer, size).fill(value & 0xFF))

    def cuMemcpyHtoDAsync(self, pointer, host, size, stream):
        self.copies.append(("up", size))
        self.stream(stream).add(lambda: np.copyto(self.bytes_at(pointer, size), _host(host, size)))

    def cuMemcpyDtoHAsync(self, host, pointer, size, stream):
        self.copies.append(("down", size))
        self.stream(stream).add(lambda: np.copyto(_host(host, size), self.bytes_at(pointer, size)))

    def cuMemcpyDtoH(self, host, pointer, size):
        self.cuMemcpyDtoHAsync(host, pointer, size, 0)
        return self.cuStreamSynchronize(0)

    def cuModuleLoadData(self, out, image):
        if self.refuses("cuModuleLoadData"):
            return CAPTURE_UNSUPPORTED
        capability, (arch, compiled) = self.gpus[self.ordinal()][1], self.local.compiled
        if ctypes.string_at(image, 4) == b"\x7fELF":
            assert ctypes.string_at(image, len(compiled.cubin)) == compiled.cubin
            assert arch == f"sm_{capability}", "the cubin is for another GPU"
        else:
            assert ctypes.string_at(image).decode() == compiled.ptx
            if int(arch.removeprefix("sm_")) > min(capability, self.newest_ptx):
                return UNSUPPORTED_PTX
        return _put(out, self.handle((compiled, self.ordinal())))

    def cuModuleGetFunction(self, out, module, name):
        (compiled, ordinal), name = self.objects[module], ctypes.string_at(name).decode()
        signature = re.search(rf"\.entry {name}\((.*?)\)", compiled.ptx, re.DOTALL)[1]
        (size,) = re.findall(r"\.param [^,]*\[(\d+)\]", signature)  # one struct
        function = {"name": name, "ordinal": ordinal, "size": int(size), "shared": 48 << 10}
        function["module"] = functools.cache(lambda: emulator.Module.from_ptx(compiled.ptx))
        function["resources"] = compiled.resources[name]
        _put(out, self.handle(function))

    def cuFuncGetAttribute(self, out, attribute, function):
        assert _int(attribute) == 1, "only the static shared memory is known"
        _put(out, self.objects[function]["resources"].static_shared_bytes, c_int)

    def cuFuncSetAttribute(self, function, attribute, value):
        assert _int(attribute) == 8, "only the limit on dynamic shared memory is known"
        static = self.objects[function]["resources"].static_shared_bytes
        assert static + _int(value) <= self.gpus[self.ordinal()][3]
        self.objects[function]["shared"] = _int(value)

    def cuOccupancyMaxActiveClusters(self, out, function, config):
        cluster, _ = _attributes(_Config.from_address(config))
        _put(out, self.gpus[self.ordinal()][2] // math.prod(cluster), c_int)

    def cuTensorMapEncodeTiled(
        self, out, kind, rank, address, shape, strides, box, steps, interleave, swizzle, l2, fill
    ):
        access = _values(box, c_uint, _int(rank)), steps, swizzle, l2, None
        _encode(out, kind, _int(rank), address, shape, strides, *access)

    def cuTensorMapEncodeIm2col(
        self, out, kind, rank, address, shape, strides, lower, upper, channels, pixels, steps,
        interleave, swizzle, l2, fill,
    ):  # fmt: skip
        corners = Im2col(*(_values(each, c_int, _int(rank) - 2) for each in (lower, upper)))
        access = (_int(channels), _int(pixels)), steps, swizzle, l2, corners
        _encode(out, kind, _int(rank), address, shape, strides, *access)

    def cuTensorMapReplaceAddress(self, place, address):
        assert place % 64 == 0
        _tensor_maps.replace_address(memoryview(_host(place, 128)), address)

    def cuLaunchKernelEx(self, config, handle, arguments, extra):
        config, function = _Config.from_address(config), self.objects[handle]
        name, grid, block = function["name"], tuple(config.grid), tuple(config.block)
        shared, (cluster, overlaps) = config.shared, _attributes(config)
        assert function["ordinal"] == self.ordinal(), "the function belongs to another context"
        assert all(0 < n <= most for n, most in zip(grid, (2**31 - 1, 65535, 65535), strict=True))
        assert all(0 < n <= most for n, most in zip(block, (1024, 1024, 64), strict=True))
        assert math.prod(block) <= 1024
        assert (
            -(-math.prod(block) // 128) * 128 * -(-function["resources"].registers // 8) * 8
            <= 65536
        )
        assert shared <= function["shared"], "too much shared memory"
        assert not overlaps or self.gpus[self.ordinal()][1] >= 90
        params = ctypes.string_at(c_void_p.from_address(arguments).value, function["size"])
        stream = self.stream(config.stream or 0)
        if name == "delay":
            return
        self.launches.append((name, grid, block, shared, stream))

        def run():
            options = {"shared_bytes": shared, "cluster": cluster, "max_steps": 2**62}
            _packed.launch(function["module"](), name, grid, block, params, self.heap, **options)
            stream.clock += 1.0

        stream.add(run)


def _attributes(config):
    """The cluster's size, and whether the launch may overlap the last."""
    given = (_Attribute * config.count).from_address(config.attributes or 0)
    values = {each.id: tuple(each.value[:3]) for each in given}
    assert values.keys() <= {4, 6}
    return values.get(4, (1, 1, 1)), bool(values.get(6, [0])[0])


def _encode(out, kind, rank, address, shape, strides, box, steps, swizzle, l2, corners):
    sizes = _values(shape, c_uint64, rank), _values(strides, c_uint64, rank - 1)
    choices = (0, 32, 64, 128)[_int(swizzle)], (0, 64, 128, 256)[_int(l2)]
    element, steps = _MAP_TYPES[_int(kind)], _values(steps, c_uint, rank)
    value = TensorMap(None, element, *sizes, box, steps, *choices, corners)
    ctypes.memmove(out, bytes(_tensor_maps.encode(value, address)), 128)


def _values(address, kind, count):
    return tuple((kind * count).from_address(address))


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
        name = ctypes.string_at(name).decode()
        itself = ctypes.cast(library.cuGetProcAddress_v2, c_void_p).value
        _put(out, itself if name == "cuGetProcAddress" else _callback(driver, name))

    c_void_p.in_dll(library, "look_up").value = _exported(driver, look_up, 3)
    _watch(driver)
    return driver


def pytest_configure(config):
    install()


@pytest.fixture(name="driver")
def checked_driver(monkeypatch):
    """With imitations of CuPy and of CUDA tensors, clean logs, and no fault at the end."""
    from support import gpu_arrays

    gpu_arrays.install(monkeypatch)
    for log in (installed.faults, installed.launches, installed.copies, installed.calls):
        log.clear()
    installed.local.context = 0
    yield installed
    installed.finish()
    assert not installed.faults, "\n".join(installed.faults)


def _watch(driver):
    """A driver is not shown a cubin's PTX, which the emulator needs."""
    compile_kernel = modules.compiled

    def compiled(kernel, arch):
        driver.local.compiled = arch, compile_kernel(kernel, arch)
        return driver.local.compiled[1]

    modules.compiled = compiled


def _callback(driver, name):
    def unknown(*arguments):
        driver.faults.append(f"{name} was called, which the stand-in does not know")
        return NOT_SUPPORTED

    def logged(*arguments):
        driver.calls.append(name)
        return method(*arguments)

    method = getattr(driver, name, unknown)
    return _exported(driver, logged, method.__code__.co_argcount - (method is not unknown))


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
