"""Streams and events. Work is done as it is issued, which is one of the orders a GPU may choose."""

import time

from halotile.emulator._host.calls.registry import call
from halotile.emulator._host.context import Context, Event
from halotile.emulator._host.findings import Refusal

_DEFAULT_STREAMS = (0, 1, 2)  # with cudaStreamLegacy and cudaStreamPerThread
_FIRST_HANDLE = 0x1000


def check_stream(context: Context, stream: int) -> None:
    if stream not in _DEFAULT_STREAMS and stream not in context.streams:
        raise Refusal(
            "cudaErrorInvalidResourceHandle", "the stream was never created, or was destroyed"
        )


@call
def cudaStreamCreate(context: Context, to: int) -> None:
    context.streams.add(_new_handle(context, to))


@call
def cudaStreamDestroy(context: Context, stream: int) -> None:
    if stream in _DEFAULT_STREAMS:
        raise Refusal("cudaErrorInvalidResourceHandle", "a default stream cannot be destroyed")
    check_stream(context, stream)
    context.streams.remove(stream)


@call
def cudaStreamSynchronize(context: Context, stream: int) -> None:
    check_stream(context, stream)
    context.synchronize()


@call
def cudaDeviceSynchronize(context: Context) -> None:
    context.synchronize()


@call
def cudaStreamWaitEvent(context: Context, stream: int, event: int) -> None:
    check_stream(context, stream)
    _event(context, event)


@call
def cudaEventCreateWithFlags(context: Context, to: int, is_timed: int) -> None:
    context.events[_new_handle(context, to)] = Event(bool(is_timed))


@call
def cudaEventDestroy(context: Context, event: int) -> None:
    _event(context, event)
    del context.events[event]


@call
def cudaEventRecord(context: Context, event: int, stream: int) -> None:
    check_stream(context, stream)
    _event(context, event).seconds = time.perf_counter()


@call
def cudaEventSynchronize(context: Context, event: int) -> None:
    _event(context, event)
    context.synchronize()


@call
def cudaEventElapsedTime(context: Context, to: int, start: int, end: int) -> None:
    first, last = _event(context, start), _event(context, end)
    if first.seconds is None or last.seconds is None:
        raise Refusal("cudaErrorInvalidResourceHandle", "one of the events was never recorded")
    if not (first.is_timed and last.is_timed):
        raise Refusal("cudaErrorInvalidResourceHandle", "an event has cudaEventDisableTiming")
    context.asked_for_times = True
    context.give(to, "f", 1000 * (last.seconds - first.seconds))


def _new_handle(context: Context, to: int) -> int:
    context.handles += 1
    handle = _FIRST_HANDLE + 16 * context.handles
    context.give(to, "Q", handle)
    return handle


def _event(context: Context, event: int) -> Event:
    if event not in context.events:
        raise Refusal(
            "cudaErrorInvalidResourceHandle", "the event was never created, or was destroyed"
        )
    return context.events[event]
