"""Where the CUDA kernels are tested: on the emulator, and also on a GPU if there is one."""

from unittest import mock

import pytest

from halotile._cuda import gpu
from halotile._ops.devices import machine_for

NO_GPU = machine_for("cuda").missing  # the reason, if there is none
on_each_device = pytest.mark.parametrize("device", ["emulator"] if NO_GPU else ["emulator", "cuda"])
SHARED_KB = {75: 64, 80: 163, 86: 99, 90: 227, 120: 99}  # by compute capability


def emulating(capability, processors=108):
    """A context in which `device="emulator"` imitates another GPU."""
    other = gpu.EMULATED[f"emulator:sm_{capability}"]
    return mock.patch.object(
        gpu, "ASSUMED", other._replace(device="emulator", processors=processors)
    )


def total(reports, counter):
    return sum(getattr(report, counter) for report in reports)


def sector_use(reports):
    return total(reports, "global_load_bytes") / (32 * total(reports, "global_load_sectors"))


def assert_launched(plan, reports):
    """On a real GPU there are no reports."""
    if plan.machine.is_emulated:
        planned = [(each.kernel.name, *each[1:4]) for each in plan.schedule.launches]
        assert [(r.kernel, r.grid, r.block, r.shared_bytes) for r in reports] == planned
