"""The GPU under test, through PyTorch. CuPy shares its default stream."""

from typing import Any

import torch

from halotile._bench.cuda.data import Data

_CYCLES_PER_SECOND = 2e9  # roughly; `timing` lengthens a pause that proves too short


class Card:
    def __init__(self) -> None:
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        self.device = f"cuda:{torch.cuda.current_device()}"
        self.name: str = properties.name
        self.l2_bytes: int = properties.L2_cache_size
        self.memory_bytes: int = properties.total_memory

    def data(self) -> Data:
        return Data(self.device, self.l2_bytes)

    def event(self) -> Any:
        return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]

    def pause(self, seconds: float) -> None:
        """Queue a kernel that only waits."""
        torch.cuda._sleep(int(seconds * _CYCLES_PER_SECOND))  # type: ignore[no-untyped-call]

    def synchronize(self) -> None:
        torch.cuda.synchronize()
