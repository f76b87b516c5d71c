"""A GPU as a frozen value, so that a plan can be made for one that is not there."""

from typing import Any, NamedTuple

from halotile._core.integers import ceil_div

WARP = 32
SECTOR = 32  # bytes, the least that global memory moves
USUAL_SHARED = 48 << 10  # a kernel must ask the driver for more

# Per multiprocessor and second, roughly, on recent GPUs. They only rank algorithms.
_INSTRUCTIONS = 4 * 1.4e9  # four schedulers
_BYTES = 14e9
_LAUNCH_SECONDS = 3e-6


class Gpu(NamedTuple):
    device: str  # "cuda:N", "emulator" or "emulator:sm_90"; as it was asked for, if it is missing
    name: str
    capability: int  # 86 for compute capability 8.6
    processors: int
    shared_limit: int  # the most bytes that one block can have
    l2_bytes: int = 40 << 20
    bandwidth: float = 1.555e12  # bytes a second, at the memory's peak
    # How many clusters of 2, 3, ... 8 blocks run at once, if a block fills its multiprocessor.
    # A cluster lies in one group of multiprocessors, and the groups differ in size.
    cluster_counts: tuple[int, ...] = ()
    takes_large_params: bool = True  # of over 4 KB, as drivers do from CUDA 12.1
    missing: str = ""  # why it cannot run anything, if it cannot

    @property
    def kind(self) -> str:
        return "cuda"

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def is_emulated(self) -> bool:
        return self.device.startswith("emulator")

    @property
    def ordinal(self) -> int:
        return int(self.device.partition(":")[2] or 0)

    @property
    def processor_shared(self) -> int:
        """The bytes that a multiprocessor's blocks share. From sm_80, CUDA takes 1 KB of each's."""
        return self.shared_limit + (1024 if self.capability >= 80 else 0)

    def clusters(self, size: int) -> int:
        """How many clusters of `size` blocks run at once, at one block to a multiprocessor."""
        counts = (self.processors, *self.cluster_counts)
        return min(counts[size - 1], self.processors // size) if size <= len(counts) else 0

    def seconds(self, instructions: float, sectors: float, blocks: int | None = None) -> float:
        """An estimate for one launch. Multiprocessors share its `blocks` out whole."""
        busy = instructions / _INSTRUCTIONS + sectors * SECTOR / _BYTES
        share = ceil_div(blocks, self.processors) / blocks if blocks else 1 / self.processors
        return _LAUNCH_SECONDS + busy * share


def _imitating(capability: int, processors: int, shared_kb: int, l2_mb: int, *more: Any) -> Gpu:
    arch = f"sm_{capability}"
    sizes = processors, shared_kb << 10, l2_mb << 20
    return Gpu(f"emulator:{arch}", f"an emulated {arch} GPU", capability, *sizes, *more)


# What `device="emulator:sm_XX"` imitates: a T4, an A100, an RTX 3090, an H100 and an RTX 5090.
EMULATED = {
    each.device: each
    for each in (
        _imitating(75, 40, 64, 4, 0.32e12),
        _imitating(80, 108, 163, 40, 1.555e12),
        _imitating(86, 82, 99, 6, 0.936e12),
        _imitating(90, 132, 227, 50, 3.35e12, (66, 39, 30, 22, 17, 15, 15)),
        _imitating(120, 170, 99, 96, 1.792e12),
    )
}
# What plain "emulator" imitates, and what a plan assumes where there is no GPU.
ASSUMED = EMULATED["emulator:sm_80"]._replace(device="emulator")
