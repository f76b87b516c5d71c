"""Blur a Zarr volume that is four times the size of all the workers' memory.

    pip install '.[dask]' distributed zarr
    python examples/blur_zarr.py

It writes the volume and the result to a temporary folder, 6.5 GB in all, and removes them.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import zarr
from dask.utils import parse_bytes
from distributed import Client, LocalCluster

import halotile
import halotile.dask

SIGMA = 2.0
RADIUS = 8  # four times SIGMA
CHUNK = 128  # cells along each axis: 8 MiB of float32
LEAST_MEMORY = 400_000_000  # bytes; a worker's libraries and one task take over half of this


def new_store(path: Path, shape: tuple[int, ...]) -> zarr.Array:
    # A codec, or a search for empty chunks, would take longer than the blur.
    plain = {"compressors": None, "config": {"write_empty_chunks": True}}
    return zarr.create_array(path, shape=shape, chunks=(CHUNK,) * 3, dtype="float32", **plain)


def make_volume(path: Path, memory: int) -> zarr.Array:
    """Random stripes along each axis: quick to make, and different in every chunk."""
    # A chunk is kept until its neighbours have been read, so two layers of chunks are in memory.
    # Here they take at most a quarter of it. With more, Dask spills to disk, which is slower.
    side = CHUNK * max(2, math.isqrt(memory // (8 * 4 * CHUNK**3)))
    shape = (CHUNK * math.ceil(4 * memory / (4 * CHUNK * side**2)), side, side)
    random = np.random.default_rng(0)
    z, y, x = (da.from_array(random.random(size, np.float32), CHUNK) for size in shape)
    volume = new_store(path, shape)
    da.store(z[:, None, None] + y[:, None] + x, volume, lock=False)
    return volume


def blur(volume: zarr.Array, path: Path) -> zarr.Array:
    blurred = halotile.dask.gaussian_blur(da.from_zarr(volume), SIGMA)
    result = new_store(path, volume.shape)
    da.store(blurred, result, lock=False)  # each task writes a chunk of its own
    return result


def error_at_a_corner(volume: zarr.Array, result: zarr.Array) -> float:
    """Against the blur in memory, where eight chunks meet."""
    around = (slice(CHUNK - 4 * RADIUS, CHUNK + 4 * RADIUS),) * 3
    difference = result[around] - halotile.gaussian_blur(volume[around], SIGMA)
    return float(np.abs(difference[(slice(RADIUS, -RADIUS),) * 3]).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2, help="processes, of one thread each")
    parser.add_argument("--memory", type=parse_bytes, default=LEAST_MEMORY, help="each one's limit")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave both arrays there")
    args = parser.parse_args()
    if args.workers < 1 or args.memory < LEAST_MEMORY:
        parser.error(f"it takes a worker or more, each with {LEAST_MEMORY / 1e6:.0f}MB or more")
    memory = args.workers * args.memory
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        # Under so low a limit, the libraries alone could keep a paused worker from ever resuming.
        dask.config.set({"distributed.worker.memory.pause": False}),
        tempfile.TemporaryDirectory(dir=".") as scratch,  # /tmp may be held in memory
        LocalCluster(n_workers=args.workers, memory_limit=args.memory, **options) as cluster,
        Client(cluster) as client,
    ):
        folder, workers = args.keep or Path(scratch), set(client.nthreads())
        volume = make_volume(folder / "volume.zarr", memory)
        print(f"volume:  {volume.shape} float32, {volume.nbytes / 1e9:.2f} GB")
        print(f"memory:  {args.workers} × {args.memory / 1e6:.0f} MB")
        start = time.perf_counter()
        result = blur(volume, folder / "blurred.zarr")
        print(f"blurred: in {time.perf_counter() - start:.1f} s, from disk to disk")
        print(f"workers lost: {len(workers - set(client.nthreads()))}")
        print(f"error:   {error_at_a_corner(volume, result):.1e}")


if __name__ == "__main__":
    main()
