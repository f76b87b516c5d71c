"""A few blocks of a filter on arrays of gigabytes, whose other pages are never touched."""

from halotile._cuda.views import Buffer, View
from halotile._ops.gpu import emulated
from halotile._ops.gpu.recorder import Recorder


def run_in_part(planned, narrowed):
    """`narrowed(launch, params)` gives the pair to run in their place, on the arrays themselves."""

    class Narrowing(Recorder):
        def launch(self, launch, params):
            super().launch(*narrowed(launch, params))

    arrays, recorder = (planned.inputs[0], planned.out), Narrowing(2)
    x, out = (View(Buffer(n), 0, a.shape, a.strides, a.dtype) for n, a in enumerate(arrays))
    planned.record(recorder, x, None, out)
    memory = emulated._Memory(program := recorder.finish())
    for view, array in zip((x, out), arrays, strict=True):
        memory._addresses[view.buffer] = memory.heap.add(array.reshape(-1).view("u1"), "an array")
    for step in program.steps:
        emulated._launch(planned.plan.machine, step, memory)
