"""Find the edges of a photograph with one layer, then race a large layer against im2col.

Where there is a GPU, demo_gpu.py goes on there.
"""

import argparse
import statistics
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import demo_gpu
import numpy as np
from PIL import Image
from skimage import data

import halotile


def draw_edges(path: Path) -> None:
    photograph = data.astronaut()  # Eileen Collins, by NASA; uint8, read as it is
    y, x = np.mgrid[-3:4, -3:4]
    bell = np.exp(-(x**2 + y**2) / 3)
    # Three output channels, for edges in three directions. Each reads all three colours.
    angles = np.radians([0, 120, 240])[:, None, None, None]
    weight = np.repeat((np.cos(angles) * x + np.sin(angles) * y) * bell / 8, 3, axis=1)
    edges = halotile.conv2d(
        photograph, weight.astype(np.float32), padding="same", layout="NHWC", activation="relu"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack([photograph, edges.clip(0, 255).astype(np.uint8)])).save(path)
    print(f"Wrote {path}: a photograph, and its edges coloured by direction.\n")


def measure(layer: halotile.Conv2d, x: np.ndarray, out: np.ndarray) -> tuple[float, int]:
    """Seconds per call, and the bytes that a call needs beside its weights and its result."""
    times = []
    for _ in range(8):
        start = time.perf_counter()
        layer(x, out)
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    with ThreadPoolExecutor(1) as caller:  # a new thread has no scratch memory from earlier calls
        caller.submit(layer, x, out).result()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return statistics.median(times[1:]), peak


def race() -> None:
    draw = np.random.default_rng(0)
    x = draw.standard_normal((1, 64, 64, 320), np.float32)
    weight = draw.standard_normal((320, 320, 3, 3), np.float32)
    rows = {}
    for name in ("winograd", "implicit_gemm", "im2col"):  # BLAS last: its threads go on spinning
        layer = halotile.Conv2d(weight, padding=1, layout="NHWC", algorithm=name)
        out = np.empty_like(x)
        rows[name] = (*measure(layer, x, out), out)
    slowest, _, expected = rows["im2col"]
    print(f"64×64×320→320, 3×3, float32, on {halotile.get_num_threads()} threads")
    print(f"{'':14}{'time':>10}{'speed':>8}{'scratch':>11}{'difference':>12}")
    for name, (seconds, scratch, out) in reversed(rows.items()):
        difference = np.abs(out - expected).max() / np.abs(expected).max()
        print(
            f"{name:14}{seconds * 1e3:7.1f} ms{slowest / seconds:7.1f}×"
            f"{scratch / 1e6:8.1f} MB{difference:12.0e}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default=Path("build/edges.png"))
    draw_edges(parser.parse_args().picture)
    race()
    if not demo_gpu.missing():
        demo_gpu.run_stack(data.astronaut())
        demo_gpu.race()
