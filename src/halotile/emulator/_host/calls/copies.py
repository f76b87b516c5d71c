"""Copies and fills. Each is of a box: rows of bytes, in slices."""

from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._host.calls.registry import call
from halotile.emulator._host.calls.streams import check_stream
from halotile.emulator._host.context import Context
from halotile.emulator._host.device_code import DeviceVariable
from halotile.emulator._host.findings import Finding, Refusal, Slip
from halotile.emulator._host.places import NULL_PAGES, Place

_DIRECTIONS = (("host", "host"), ("host", "device"), ("device", "host"), ("device", "device"))
_ANY_DIRECTION = 4  # cudaMemcpyDefault
_LARGEST_MEMBER = 8  # bytes. A struct's padding is shorter, and follows a shorter member.


class _Box(NamedTuple):
    width: int  # bytes
    rows: int = 1
    slices: int = 1


class _End(NamedTuple):
    """Where a box lies."""

    address: int
    pitch: int = 0  # bytes from one row to the next
    rows: int = 0  # from one slice to the next
    room: int = -1  # the bytes that the compiler sees there

    def find(self, context: Context, box: _Box, doing: str) -> Place:
        width, rows, slices = (each % 2**64 for each in box)
        if (rows > 1 or self.pitch) and self.pitch < width:
            reason = f"a row of {width} bytes is wider than the pitch of {self.pitch}"
            raise Refusal("cudaErrorInvalidPitchValue", reason)
        span = ((slices - 1) * self.rows + rows - 1) * self.pitch + width
        return context.places.find(self.address, span, doing, self.room)

    def view(self, span: Array, box: _Box) -> Array:
        strides = self.rows * self.pitch, self.pitch, 1
        return np.lib.stride_tricks.as_strided(span, box[::-1], strides)


@call
def cudaMemcpy(
    context: Context, to: int, source: int, size: int, kind: int, to_room: int, source_room: int
) -> None:
    context.synchronize()
    _copy(context, _End(to, room=to_room), _End(source, room=source_room), _Box(size), kind)


@call
def cudaMemcpyAsync(
    context: Context, to: int, source: int, size: int, kind: int, stream: int
) -> None:
    check_stream(context, stream)
    if context.places.kind_of(to) == "host":  # a copy to pageable memory waits
        context.synchronize()
    _copy(context, _End(to), _End(source), _Box(size), kind)


@call
def cudaMemcpy2D(context: Context, *numbers: int) -> None:
    context.synchronize()
    cudaMemcpy2DAsync(context, *numbers[:8])  # an argument that was not given is 0


@call
def cudaMemcpy2DAsync(
    context: Context,
    to: int,
    to_pitch: int,
    source: int,
    pitch: int,
    width: int,
    rows: int,
    kind: int,
    stream: int,
) -> None:
    check_stream(context, stream)
    _copy(context, _End(to, to_pitch), _End(source, pitch), _Box(width, rows), kind)


@call
def cudaMemcpy3D(context: Context, *numbers: int) -> None:
    context.synchronize()
    _copy(context, _End(*numbers[:3]), _End(*numbers[3:6]), _Box(*numbers[6:9]), numbers[9])


@call
def cudaMemset(context: Context, to: int, value: int, size: int) -> None:
    _fill(context, _End(to), _Box(size), value)


@call
def cudaMemsetAsync(context: Context, to: int, value: int, size: int, stream: int) -> None:
    check_stream(context, stream)
    _fill(context, _End(to), _Box(size), value)


@call
def cudaMemset2D(context: Context, to: int, pitch: int, value: int, width: int, rows: int) -> None:
    _fill(context, _End(to, pitch), _Box(width, rows), value)


@call
def cudaMemset3D(context: Context, to: int, pitch: int, rows: int, value: int, *box: int) -> None:
    _fill(context, _End(to, pitch, rows), _Box(*box[:3]), value)


@call
def cudaMemcpyToSymbol(
    context: Context, symbol: int, source: int, size: int, offset: int, kind: int
) -> None:
    context.synchronize()
    to, kind = _symbol_end(context, symbol, offset, kind, allowed=1)
    _copy(context, to, _End(source), _Box(size), kind)


@call
def cudaMemcpyFromSymbol(
    context: Context, to: int, symbol: int, size: int, offset: int, kind: int
) -> None:
    context.synchronize()
    source, kind = _symbol_end(context, symbol, offset, kind, allowed=2)
    _copy(context, _End(to), source, _Box(size), kind)


@call
def cudaGetSymbolAddress(context: Context, to: int, symbol: int) -> None:
    variable = _variable(context, symbol)
    context.give(to, "Q", symbol if variable.is_managed else variable.address)


@call
def cudaGetSymbolSize(context: Context, to: int, symbol: int) -> None:
    context.give(to, "Q", len(_variable(context, symbol).data))


def _variable(context: Context, address: int) -> DeviceVariable:
    symbol = context.executable.symbol_at(address)
    is_start = symbol and context.executable.base + symbol.start == address
    if symbol and is_start and (variable := context.code.variable(symbol)):
        return variable
    reason = "the symbol must be a __device__ or __constant__ variable, with no & and no quotes"
    raise Refusal("cudaErrorInvalidSymbol", reason)


def _symbol_end(
    context: Context, symbol: int, offset: int, kind: int, allowed: int
) -> tuple[_End, int]:
    variable = _variable(context, symbol)
    if variable.is_managed and kind in (allowed, 3):  # between launches, its value is the host's
        kind = _ANY_DIRECTION
    return _End((symbol if variable.is_managed else variable.address) + offset), kind


def _copy(context: Context, to: _End, source: _End, box: _Box, kind: int) -> None:
    if not 0 <= kind <= _ANY_DIRECTION:
        raise Refusal("cudaErrorInvalidMemcpyDirection", f"{kind} is not a cudaMemcpyKind")
    if 0 in box:
        return
    reads, writes = (f"{context.question.name} {verb}" for verb in ("reads", "writes"))
    if kind != _ANY_DIRECTION:
        _check_direction(context, source.address, to.address, kind)
    origin, target = source.find(context, box, reads), to.find(context, box, writes)
    values = source.view(context.places.load(origin, reads), box)
    flags = None if origin.written is None else source.view(origin.written, box)
    if flags is not None and flags.all():
        flags = None
    if flags is not None and target.kind != "device":
        _report_unwritten(context, origin, flags)
    if target.data is not None:
        to.view(target.data, box)[...] = values
    else:  # the bytes between rows stay as they are
        is_dense = target.size == values.size
        span = np.empty(target.size, np.uint8) if is_dense else context.places.load(target, writes)
        to.view(span, box)[...] = values
        context.places.store(target, span, writes)
    if target.allocation and target.kind == "device":
        if flags is not None:
            target.allocation.is_all_written = False
            target = to.find(context, box, writes)
        if target.written is not None:
            to.view(target.written, box)[...] = True if flags is None else flags


def _check_direction(context: Context, source: int, to: int, kind: int) -> None:
    roles = ("source", source), ("destination", to)
    for (role, address), side in zip(roles, _DIRECTIONS[kind], strict=True):
        actual = context.places.kind_of(address)
        is_managed = any(
            s == context.executable.symbol_at(address) for s, _ in context.managed_variables
        )
        if actual in (side, "managed", "pinned") or is_managed or 0 <= address < NULL_PAGES:
            continue
        if actual == "device":
            what = f"device memory, at {context.places.find(address, 0, 'it names').description}"
        else:
            what = (
                context.places.host_object(address)
                or f"{address % 2**64:#x}, which CUDA did not allocate"
            )
        name = "cudaMemcpy{}To{}".format(*map(str.title, _DIRECTIONS[kind]))
        raise Slip(
            "wrong-direction", f"{context.question.name} is told {name}, but its {role} is {what}"
        )


def _report_unwritten(context: Context, origin: Place, flags: Array) -> None:
    """A copy of nothing but unwritten bytes is a fault. With others, the host may not use them."""
    reads = f"{context.question.name} reads {flags.size} bytes at {origin.description}"
    if not flags.any():
        raise Slip("uninitialized", f"{reads}, which nothing has written")
    edges = np.flatnonzero(np.diff(flags.reshape(-1), prepend=True, append=True))
    starts, lengths = edges[::2], edges[1::2] - edges[::2]
    if not np.all((lengths < _LARGEST_MEMBER) & (starts % _LARGEST_MEMBER != 0)):  # not padding
        detail = f"{reads}. Nothing has written {lengths.sum()} of them, from byte {starts[0]} on"
        context.warn(Finding.at("uninitialized", context.line(), detail))


def _fill(context: Context, to: _End, box: _Box, value: int) -> None:
    if 0 in box:
        return
    writes = f"{context.question.name} writes"
    if context.places.kind_of(to.address) == "host" and to.address >= NULL_PAGES:
        what = (
            context.places.host_object(to.address)
            or f"{to.address:#x}, which CUDA did not allocate"
        )
        raise Slip("host-pointer", f"{writes} to {what}")
    target = to.find(context, box, writes)
    if target.data is None:
        raise Slip("out-of-bounds", f"{writes} to {target.description}")
    to.view(target.data, box)[...] = value & 0xFF
    if target.written is not None:
        to.view(target.written, box)[...] = True
