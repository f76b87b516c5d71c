"""The argument `device`, turned into the description of a machine."""

import re
from typing import Any

from halotile._core.machine import this_cpu
from halotile._core.plan import Machine


def machine_for(device: Any) -> Machine:
    if device is None or str(device) == "cpu":
        return this_cpu()
    if not re.fullmatch(r"emulator|cuda(:\d+)?", str(device)):
        raise ValueError(
            f"device must be None, 'cpu', 'cuda', 'cuda:N' or 'emulator', not {device!r}"
        )
    raise RuntimeError(f"device {device!r} is missing: this version has no CUDA kernels")
