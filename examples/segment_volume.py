"""Segment a volume with a small 3-D U-Net made of halotile's layers, and compare it with PyTorch.

PyTorch first trains the network for a few seconds, to find cells in noisy synthetic volumes.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, relu

import halotile


def synthetic(side: int, draw: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A volume of faint spheres under strong noise, and which voxels lie in one."""
    grid, inside = np.indices((side,) * 3), np.zeros((side,) * 3, bool)
    for _ in range(side**3 // 1500):
        centre = draw.uniform(0, side, (3, 1, 1, 1))
        inside |= ((grid - centre) ** 2).sum(axis=0) < draw.uniform(3, 6) ** 2
    return (inside + draw.normal(0, 1, inside.shape)).astype(np.float32), inside


class UNet(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.stem = nn.Conv3d(1, width, 3, padding=1)
        self.down = nn.Conv3d(width, 2 * width, 3, stride=2, padding=1)
        self.middle = nn.Conv3d(2 * width, 2 * width, 3, padding=1)
        self.up = nn.ConvTranspose3d(2 * width, width, 2, stride=2)
        self.refine = nn.Conv3d(width, width, 3, padding=1)
        self.head = nn.Conv3d(width, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = relu(self.stem(x))
        deep = relu(self.middle(relu(self.down(skip))))
        return self.head(relu(self.refine(relu(self.up(deep) + skip))))


def trained(steps: int, draw: np.random.Generator) -> UNet:
    torch.manual_seed(0)
    model = UNet().to(memory_format=torch.channels_last_3d)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(steps):
        volume, inside = (torch.from_numpy(each)[None, None] for each in synthetic(20, draw))
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(model(volume), inside.float()).backward()
        optimiser.step()
    return model.eval().requires_grad_(False)


def on_halotile(model: UNet) -> Callable[[np.ndarray], np.ndarray]:
    """From a volume to its logits. Each ReLU, and the skip connection, is fused into a layer."""

    def layer(conv: nn.Module, activation: str | None = "relu") -> Callable[..., np.ndarray]:
        kind = halotile.ConvTranspose3d if conv.transposed else halotile.Conv3d
        options = {"stride": conv.stride, "padding": conv.padding, "activation": activation}
        return kind(conv.weight, conv.bias, layout="NDHWC", **options)

    stem, down, middle, up, refine = map(layer, list(model.children())[:-1])
    head = layer(model.head, None)

    def run(volume: np.ndarray) -> np.ndarray:
        skip = stem(volume[..., None])
        return head(refine(up(middle(down(skip)), residual=skip)))[..., 0]

    return run


def timed(call: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    call()
    start = time.perf_counter()
    return call(), time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=80, help="of the volume; an even number")
    side, draw = parser.parse_args().side, np.random.default_rng(0)
    model = trained(120, draw)
    volume, inside = synthetic(side, draw)
    run = on_halotile(model)
    ours, seconds = timed(lambda: run(volume))
    theirs, their_seconds = timed(lambda: model(torch.from_numpy(volume)[None, None])[0, 0].numpy())
    found = ours > 0
    print(f"Dice score: {2 * (found & inside).sum() / (found.sum() + inside.sum()):.2f}")
    print(f"Difference from PyTorch: {np.abs(ours - theirs).max() / np.abs(theirs).max():.0e}")
    print(f"{side}³ voxels: halotile {seconds * 1e3:.0f} ms, PyTorch {their_seconds * 1e3:.0f} ms")
