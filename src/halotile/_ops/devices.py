"""The argument `device`, turned into the description of a machine."""

import re
from typing import Any

import numpy as np

from halotile._core import resident
from halotile._core.machine import this_cpu
from halotile._core.plan import Machine
from halotile._cuda import gpu


def machine_for(device: Any, *operands: Any) -> Machine:
    """Where a call on `operands` runs. A missing GPU is described too: only running on it fails."""
    if device is None:
        for operand in operands:
            if operand is not None and type(operand) is not np.ndarray and _home(operand):
                break
        else:
            return this_cpu()
    name = "cuda" if device is None else str(device)
    if not re.fullmatch(r"cpu|emulator|cuda(:\d{1,9})?", name) and name not in gpu.EMULATED:
        archs = ", ".join(each.arch for each in gpu.EMULATED.values())
        raise ValueError(
            f"device must be None, 'cpu', 'cuda', 'cuda:N' or 'emulator', not {device!r}"
            f" (as in 'emulator:sm_90', the emulator imitates any of {archs})"
        )
    homes = sorted(set(filter(None, map(_home, operands))))
    if len(homes) > 1:
        raise ValueError(f"the arrays live on {' and '.join(homes)}: move them to one GPU")
    if homes and name not in ("cuda", homes[0]):
        raise ValueError(
            f"device is {name!r}, but an array lives on {homes[0]}: "
            "move the array, or leave device as None"
        )
    if name == "cpu":
        return this_cpu()
    if name.startswith("emulator"):
        return gpu.EMULATED.get(name, gpu.ASSUMED)
    return _real(homes[0] if homes else name)


def implied_by(device: Any, operands: tuple[Any, ...]) -> tuple[Machine, ...]:
    """The machine, if it may change while the arguments do not, as the current GPU may."""
    if device is not None and str(device) in ("cuda", "emulator") and not any(map(_home, operands)):
        return (machine_for(device),)
    return ()


def missing(machine: Machine) -> str:
    """Why it cannot run anything, if it was only assumed."""
    return machine.missing if isinstance(machine, gpu.Gpu) else ""


def require(machine: Machine) -> None:
    if reason := missing(machine):
        raise RuntimeError(
            f"cannot run on device {machine.device!r}, because {reason} "
            "(device='emulator' needs no GPU)"
        )


def _home(operand: Any) -> str:
    """The GPU on which an array lives, if it does."""
    if resident.is_resident(operand):
        return f"cuda:{resident.ordinal_of(operand)}"
    return f"cuda:{operand.ordinal}" if isinstance(operand, resident.DeviceArray) else ""


def _real(name: str) -> gpu.Gpu:
    from halotile._cuda import discovery, driver

    try:
        return discovery.find(int(name.partition(":")[2]) if ":" in name else None)
    except driver.Missing as error:
        assumed = f"an assumed {gpu.ASSUMED.arch} GPU"
        return gpu.ASSUMED._replace(device=name, name=assumed, missing=str(error))
