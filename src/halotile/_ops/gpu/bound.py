"""A planned call, recorded and bound to a GPU or to the emulator."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from halotile._core import arrays
from halotile._core.elements import dtype_of, uint8
from halotile._core.lazy import lazy
from halotile._core.libraries import Library
from halotile._core.resident import DeviceArray, extent
from halotile._cuda import driver, memory, streams
from halotile._cuda.gpu import Gpu
from halotile._cuda.program import Program
from halotile._cuda.replay import Replay
from halotile._cuda.views import MOST_ALIGNMENT, Buffer, View, dense_strides
from halotile._ops.call import PlannedCall
from halotile._ops.gpu.recorder import Recorder

Inputs = tuple[Any, ...]


def bind(call: PlannedCall) -> Callable[[Inputs, Any], Any]:
    if call.plan.machine.is_emulated:
        return _EmulatedCall(call).run
    libraries = {_library_of(each) for each in (*call.inputs, call.out) if each is not None}
    is_plain = len(libraries) == 1 and None not in libraries
    return (_LibraryCall if is_plain else _MixedCall)(call).run


def program_of(call: PlannedCall) -> Program:
    """It needs no GPU, and compiles nothing."""
    return recording(call)()


def recording(call: PlannedCall) -> Callable[[], Program]:
    """`program_of`, for later. It keeps none of the call's arrays alive."""
    return functools.partial(_record, call.record, _views(call), out_overlaps=False)


class _EmulatedCall:
    def __init__(self, call: PlannedCall) -> None:
        self._gpu, self._program = call.plan.machine, program_of(call)
        self._shape, self._element = call.shape, call.element

    def run(self, inputs: Inputs, out: Any) -> Any:
        from halotile._ops.gpu import emulated  # it is slow to import

        result = arrays.empty(self._shape, self._element) if out is None else arrays.as_output(out)
        emulated.replay(self._gpu, self._program, (*inputs, result))
        return result


class _GpuCall:
    """What a replay on a real GPU needs. It holds none of the first call's arrays."""

    def __init__(self, call: PlannedCall) -> None:
        self._gpu: Gpu = call.plan.machine
        self._ordinal, self._record, self._views = self._gpu.ordinal, call.record, _views(call)
        x = call.inputs[0]
        self._makes_host_result = call.out is None and not _library_of(x)
        result = None if self._makes_host_result else x if call.out is None else call.out
        operands = (*call.inputs, result)
        self._readers = [_address_reader(each) for each in operands]
        # The first operand that has a library gives the stream and the workspace.
        self._leader = next((i for i, each in enumerate(operands) if _library_of(each)), -1)
        self._library = _library_of(operands[self._leader])
        self._libraries = {library for each in operands if (library := _library_of(each))}
        self._out_library = _library_of(call.out)
        self._allocate: Callable[[Any], Any] = functools.partial(
            _host_array, call.shape, call.element
        )
        if call.out is None and not self._makes_host_result:
            self._allocate = x.library.allocator(x.owner, call.shape, call.element)
        self._extents = [
            (slot, *extent(view))
            for slot, view in enumerate(self._views)
            if view is not None and view.size and not view.on_host
        ]
        self._direct = self._loaded(out_overlaps=False)
        self._workspaces: dict[Replay, Callable[[Any], Any]] = {}

    @lazy
    def _staged(self) -> Replay:
        """For an `out` that overlaps an input, which only the addresses can tell."""
        return self._loaded(out_overlaps=True)

    def _loaded(self, out_overlaps: bool) -> Replay:
        program = _record(self._record, self._views, out_overlaps)
        return Replay(
            self._gpu, program, self._library.release_cache if self._library else _nothing
        )

    def _replay_for(self, table: list[Any]) -> Replay:
        """For a call that was given `out`."""
        if not self._extents or self._extents[-1][0] != len(table) - 1:
            return self._direct
        *inputs, (_, low, high) = self._extents
        low, high = low + table[-1], high + table[-1]
        for slot, start, end in inputs:
            if table[slot] + start < high and low < table[slot] + end:
                return self._staged
        return self._direct

    def _workspace(self, replay: Replay, like: Any) -> Any:
        """From the library's allocator, which frees it in the order of the stream."""
        if (allocate := self._workspaces.get(replay)) is None:
            assert self._library
            allocate = self._library.allocator(like, (replay.workspace_bytes,), uint8)
            self._workspaces[replay] = allocate
        return allocate(like)


class _LibraryCall(_GpuCall):
    """Every operand is on the GPU, and is PyTorch's or else CuPy's. It never waits."""

    def __init__(self, call: PlannedCall) -> None:
        super().__init__(call)
        assert self._library
        self._stream, self._address = self._library.stream_reader(), self._library.address_reader()

    def run(self, inputs: Inputs, out: Any) -> Any:
        x = inputs[0]
        result = self._allocate(x) if out is None else out
        table = list(map(operator.call, self._readers, (*inputs, result)))
        replay = self._direct if out is None else self._replay_for(table)
        if replay.workspace_bytes:
            workspace = self._workspace(replay, x)
            table += self._address(workspace), 0
        else:
            table += 0, 0
        replay.enqueue(table, self._stream(self._ordinal))
        if out is not None and self._out_library:
            self._out_library.written(out)
        return result


class _MixedCall(_GpuCall):
    """Some operand is on the host, or is another library's and so has another stream."""

    def run(self, inputs: Inputs, out: Any) -> Any:
        if type(out) is np.ndarray:
            arrays.as_output(out)
        result = self._allocate(inputs[0]) if out is None else out
        operands = (*inputs, result)
        table = list(map(operator.call, self._readers, operands))
        replay = self._direct if out is None else self._replay_for(table)
        with driver.using(self._ordinal):
            stream, *others = self._streams(operands)
            is_captured = streams.is_capturing(stream)
            if is_captured and replay.transfers:
                raise RuntimeError(
                    "a call with an array on the host cannot be captured in a CUDA graph: "
                    "put every argument and the result on the GPU"
                )
            others = [] if is_captured else others  # a graph may only wait for its own work
            for other in others:
                streams.order(other, then=stream)
            self._enqueue(replay, operands, table, stream)
            for other in others:
                streams.order(stream, then=other)
            foreign = [each for each in operands if type(each) is DeviceArray]
            if foreign and not (replay.transfers or is_captured):
                streams.hold(foreign, stream)
        if self._out_library:
            self._out_library.written(out)
        return result

    def _streams(self, operands: Inputs) -> list[int]:
        """Each once, and first the one that the work goes to."""
        libraries = sorted(self._libraries, key=lambda library: library is not self._library)
        handles = [library.stream_reader()(self._ordinal) for library in libraries]
        handles += [each.stream for each in operands if type(each) is DeviceArray and each.stream]
        return list(dict.fromkeys(handle or streams.LEGACY for handle in handles or [0]))

    def _enqueue(self, replay: Replay, operands: Inputs, table: list[Any], stream: int) -> None:
        run = replay.transfer_and_wait if replay.transfers else replay.enqueue
        if self._library and replay.workspace_bytes:
            workspace = self._workspace(replay, operands[self._leader])
            run([*table, self._library.address_reader()(workspace), 0], stream)
        else:
            with memory.scratch(replay.workspace_bytes, stream) as address:
                run([*table, address, 0], stream)


def _views(call: PlannedCall) -> list[View | None]:
    """Of the inputs, and then of the result."""
    views = [_view(each, slot) for slot, each in enumerate((*call.inputs, call.out))]
    if call.out is None:
        buffer = Buffer(len(call.inputs), on_host=not _library_of(call.inputs[0]))
        strides = tuple(stride * call.element.size for stride in dense_strides(call.shape))
        views[-1] = View(buffer, 0, call.shape, strides, dtype_of(call.element))
    return views


def _view(array: Any, slot: int) -> View | None:
    if array is None:
        return None
    if type(array) is DeviceArray:
        buffer = Buffer(slot, math.gcd(array.pointer, MOST_ALIGNMENT))
    else:
        buffer = Buffer(slot, on_host=True)
    return View(buffer, 0, array.shape, array.strides, array.dtype)


def _record(record: Callable[..., None], views: list[View | None], out_overlaps: bool) -> Program:
    recorder, result = Recorder(len(views), out_overlaps), views[-1]
    if result is not None and result.size:
        record(recorder, *views)
    return recorder.finish()


def _library_of(operand: Any) -> Library | None:
    return operand.library if type(operand) is DeviceArray else None


def _address_reader(operand: Any) -> Callable[[Any], Any]:
    """An array on the host stands in the table itself."""
    if library := _library_of(operand):
        return library.address_reader()
    return operator.attrgetter("pointer") if type(operand) is DeviceArray else _itself


def _host_array(shape: tuple[int, ...], element: Any, like: Any) -> Any:
    return arrays.empty(shape, element)


def _itself(value: Any) -> Any:
    return value


def _nothing() -> None:
    """No library holds a cache."""
