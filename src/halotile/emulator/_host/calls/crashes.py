"""What the runtime reports of its own accord: the program's start, and its crashes."""

import signal

from halotile.emulator._host.calls.registry import call
from halotile.emulator._host.context import Context
from halotile.emulator._host.findings import Finding, Slip
from halotile.emulator._host.places import NULL_PAGES

_CAUSES = {
    signal.SIGFPE: "divides an integer by zero",
    signal.SIGILL: "reaches an illegal instruction, as where a function lacks its return",
}


@call
def start(context: Context, base: int) -> None:
    context.executable.base = base


@call
def kernel_called_as_function(context: Context) -> None:
    context.skip_stand_in()
    raise Slip("crash", "the host calls a kernel without <<<grid, block>>>")


@call
def device_function_called(context: Context) -> None:
    context.skip_stand_in()
    raise Slip("crash", "the host calls a __device__ function: mark it __host__ __device__")


@call
def crash(context: Context, number: int, address: int) -> None:
    """If this returns, the program tries the instruction again."""
    if number in _CAUSES:
        raise Slip("crash", f"the host {_CAUSES[signal.Signals(number)]}")
    allocation = context.allocations.nearest(address)
    if allocation is None:
        if 0 <= address < NULL_PAGES:
            raise Slip("crash", "the host follows a null or wild pointer")
        detail = f"the host touches {address % 2**64:#x}, which is not its memory"
        raise Slip(
            "crash", f"{detail}. An index may be wild, or a local array too large for the stack"
        )
    touches = f"the host touches {allocation.describe(address)}"
    if allocation.freed:
        raise Slip("use-after-free", touches)
    if allocation.kind == "device":
        advice = "copy it with cudaMemcpy, and free it with cudaFree"
        raise Slip("device-pointer", f"{touches}, which is device memory: {advice}")
    if not context.unawaited.is_closed(allocation):
        raise Slip("out-of-bounds", touches)
    if launch := context.unawaited.reopen(allocation, address):
        detail = (
            f"{touches} without waiting for {launch}, which writes it: call cudaDeviceSynchronize"
        )
        context.warn(Finding.at("race", context.line(), detail))
