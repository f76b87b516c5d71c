"""A filter on the emulator, with its arrays used where they lie, as a GPU uses its own."""

import numpy as np

from halotile._cuda.views import Buffer, View
from halotile._ops.gpu import emulated
from halotile._ops.gpu.recorder import Recorder


def run_in_place(planned, narrowed=lambda launch, params: (launch, params)):
    """Returns the names of the kernels. `narrowed` may give another launch in the place of each."""

    class Narrowing(Recorder):
        def launch(self, launch, params):
            super().launch(*narrowed(launch, params))

    arrays, recorder = (planned.inputs[0], planned.out), Narrowing(2)
    owners = [array if array.base is None else array.base for array in arrays]
    x, out = (
        View(Buffer(slot), a.ctypes.data - owner.ctypes.data, a.shape, a.strides, a.dtype)
        for slot, (a, owner) in enumerate(zip(arrays, owners, strict=True))
    )
    planned.record(recorder, x, None, out)
    memory = emulated._Memory(program := recorder.finish())
    for view, owner in zip((x, out), owners, strict=True):
        memory._addresses[view.buffer] = memory.heap.add(owner.reshape(-1).view(np.uint8), "array")
    for step in program.steps:
        emulated._launch(planned.plan.machine, step, memory)
    return [step.launch.kernel.name for step in program.steps]
