"""Dask's schedulers, with real worker processes on loopback."""

import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, futures_of, wait
from support.checks import assert_close, small_integers
from support.workers import helper_threads, wait_for

import halotile
import halotile.dask as hd
from halotile._ops.filters import reference

pytestmark = pytest.mark.usefixtures("faces")

PATIENCE = 300  # seconds; only a fault takes this long


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": PATIENCE}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=tmp_path_factory.mktemp("workers"),
            env={"HALOTILE_NUM_THREADS": "4"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_all_six_give_the_results_in_memory(client):
    x, weight = small_integers((4, 21, 18)), small_integers((6, 4, 3, 3), seed=1)
    lazy, kernel = da.from_array(x, (3, (9, 1, 11), 9)), np.abs(weight[0, 0])
    calls = [
        ("correlate", (kernel,), {"axes": (1, 2), "mode": "full", "boundary": "wrap"}),
        ("convolve", (kernel,), {"axes": (2, 1), "boundary": "renormalize"}),
        ("box_blur", (4,), {}),
        ("gaussian_blur", ((1.0, 0, 0.6),), {}),
        ("conv2d", (weight, np.arange(6)), {"stride": 2, "padding": "same"}),
        ("matvec", (x[0],), {}),
    ]
    for name, rest, options in calls:
        order = -1 if name == "matvec" else 1
        result = getattr(hd, name)(*(lazy, *rest)[::order], **options)
        expected = getattr(halotile, name)(*(x, *rest)[::order], **options)
        assert_close(client.compute(result).result(PATIENCE), expected)


def test_a_worker_gives_bfloat16_the_type_that_the_client_knows(client):
    x = da.ones(12, dtype=np.float32, chunks=4)
    result = client.compute(hd.correlate(x, [1, 2, 1], dtype="bfloat16")).result(PATIENCE)
    assert (result.dtype, result.tolist()) == (ml_dtypes.bfloat16, [3, *[4] * 10, 3])


def test_another_process_gives_the_same_names(client):
    def names():
        x = da.ones((4, 4, 4), chunks=2)
        results = hd.box_blur(x, 3), hd.conv2d(x, np.ones((1, 4, 3, 3))), hd.matvec(x[0], x)
        return [result.name for result in results]

    assert client.submit(names).result(PATIENCE) == names()


def heavy():
    """Calls whose every task would be shared among threads, if it were run in memory."""
    x = da.ones((4, 512, 512), dtype=np.float32, chunks=(4, 256, 512))
    matrix = da.ones((2048, 1024), dtype=np.float32, chunks=1024)
    results = (
        hd.box_blur(x, 4),
        hd.conv2d(x, np.ones((6, 4, 3, 3), "f4")),
        hd.matvec(matrix, matrix[0]),
    )
    return sum(result.sum() for result in results)


def test_distributed_workers_start_no_threads(client):
    client.compute(heavy()).result(PATIENCE)
    assert set(client.run(halotile.get_num_threads).values()) == {4}
    assert set(client.run(helper_threads).values()) == {0}


def test_the_local_schedulers_start_no_threads(monkeypatch):
    monkeypatch.setenv("HALOTILE_NUM_THREADS", "4")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        total = heavy().compute(scheduler="processes", pool=pool)
        assert pool.submit(helper_threads).result(PATIENCE) == 0
        assert pool.submit(dask.compute, heavy(), scheduler="threads").result(PATIENCE) == (total,)
        assert pool.submit(helper_threads).result(PATIENCE) == 0
        pool.submit(halotile.box_blur, np.ones((4, 256, 512), np.float32), 4).result(PATIENCE)
        assert pool.submit(helper_threads).result(PATIENCE) > 0  # so the count can see them


def test_a_worker_is_lost_midway(client):
    x = np.random.default_rng(0).standard_normal((48, 9, 21), np.float32)
    source = da.from_array(x, (4, 5, 10))
    held = client.submit(wait_for, "go on", PATIENCE)
    late = source[24:].map_blocks(lambda chunk, _: chunk, dask.delayed(held), meta=x[:0])
    result = client.persist(hd.box_blur(da.concatenate([source[:24], late]), 4))
    early = [future for future in futures_of(result) if future.key[1] < 5]
    wait(early, PATIENCE)
    assert not all(future.done() for future in futures_of(result))

    # It takes finished chunks with it, which must be made again from chunks that were freed.
    (victim,) = client.who_has(early[0])[early[0].key]
    os.kill(client.run(os.getpid, workers=[victim])[victim], signal.SIGKILL)
    while victim in client.nthreads():
        time.sleep(0.02)
    Event("go on", client).set()
    assert_close(client.compute(result).result(PATIENCE), reference.box_blur(x, 4))
