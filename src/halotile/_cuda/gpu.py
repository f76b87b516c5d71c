"""A GPU as a frozen value, so that a plan can be made for one that is not there."""

from typing import NamedTuple

from halotile._core.integers import ceil_div

WARP = 32
SECTOR = 32  # bytes, the least that global memory moves
USUAL_SHARED = 48 << 10  # a kernel must ask the driver for more

# Per multiprocessor and second, roughly, on recent GPUs. They only rank algorithms.
_INSTRUCTIONS = 4 * 1.4e9  # four schedulers
_BYTES = 14e9
_LAUNCH_SECONDS = 3e-6


class Gpu(NamedTuple):
    device: str  # "cuda:N" or "emulator"; or as it was asked for, if it is missing
    name: str
    capability: int  # 86 for compute capability 8.6
    processors: int
    shared_limit: int  # the most bytes that one block can have
    missing: str = ""  # why it cannot run anything, if it cannot

    @property
    def kind(self) -> str:
        return "cuda"

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def ordinal(self) -> int:
        return int(self.device.partition(":")[2] or 0)

    def seconds(self, instructions: float, sectors: float, blocks: int | None = None) -> float:
        """An estimate for one launch. Multiprocessors share its `blocks` out whole."""
        busy = instructions / _INSTRUCTIONS + sectors * SECTOR / _BYTES
        share = ceil_div(blocks, self.processors) / blocks if blocks else 1 / self.processors
        return _LAUNCH_SECONDS + busy * share


# What the emulator imitates, and what a plan assumes where there is no GPU: an A100.
ASSUMED = Gpu("emulator", "an emulated sm_80 GPU", 80, 108, 163 << 10)
