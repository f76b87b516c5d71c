"""Calls inside CUDA graphs."""

import gc
import threading

import numpy as np
import pytest
import torch
from support import gpu_calls
from support.checks import small_integers
from support.gpu_calls import MASK, NHWC
from support.real_gpu import captured, convolved, same, to_torch

import halotile

X, WEIGHT = small_integers((2, 9, 8, 64), np.float16), small_integers((64, 64, 3, 3), np.float16, 1)


@pytest.mark.parametrize("name", gpu_calls.NAMES)
def test_pytorch_and_cupy_capture_every_algorithm_and_replays_give_fresh_results(name):
    import cupy

    call = gpu_calls.call_named(name)
    fresh = small_integers(call.x.shape, call.x.dtype, seed=5)
    run, x = call.on(to_torch), to_torch(call.x)
    assert same(run(x), call.expected(call.x))
    graph, result = captured(lambda: run(x))
    x.copy_(to_torch(fresh))
    graph.replay()
    assert same(result, call.expected(fresh))

    with cupy.cuda.Stream(non_blocking=True) as stream:
        run, x = call.on(cupy.asarray), cupy.asarray(call.x)
        run(x)
        stream.begin_capture()
        result = run(x)
        graph = stream.end_capture()
        x.set(fresh)
        graph.launch(stream)
        assert same(result, call.expected(fresh))


def test_a_graph_outlives_other_calls_and_a_garbage_collection():
    image, layer = small_integers((40, 50)), halotile.Conv2d(WEIGHT, **NHWC)
    wide = small_integers((41, 41), seed=3)  # too many taps for a kernel's parameters
    x, cells = to_torch(X), to_torch(image)

    def calls():
        return layer(x), halotile.correlate(cells, MASK), halotile.correlate(cells, wide)

    calls()
    graph, results = captured(calls)
    for n in range(600):
        halotile.correlate(cells, MASK + n)
    for n in range(1, 9):
        layer(x[:, :n])
    gc.collect()
    for result in results:
        result.zero_()
    graph.replay()
    expected = (
        convolved(X, WEIGHT),
        halotile.correlate(image, MASK),
        halotile.correlate(image, wide, algorithm="direct"),
    )
    assert all(map(same, results, expected))


@pytest.mark.parametrize("on_another_thread", [False, True])
def test_a_capture_survives_the_deletion_of_a_layer(on_another_thread):
    layers, x = [halotile.Conv2d(np.tile(WEIGHT, (64, 1, 1, 1)), **NHWC)], to_torch(X)
    layers[0](x)

    def work():
        doubled = x * 2
        if on_another_thread:
            (thread := threading.Thread(target=layers.clear)).start()
            thread.join()
        layers.clear()
        gc.collect()
        return doubled + 1

    graph, result = captured(work)
    graph.replay()
    assert same(result, X * 2 + 1)


def test_a_first_call_can_be_captured():
    """Its weights are uploaded and its kernel is loaded beside the capture."""
    layer, x = halotile.Conv2d(WEIGHT, activation="relu6", stride=2, **NHWC), to_torch(X)
    graph, result = captured(lambda: layer(x))
    graph.replay()
    assert same(result, np.clip(convolved(X, WEIGHT), 0, 6)[:, ::2, ::2])


def test_a_call_with_a_host_array_is_refused_and_leaves_the_capture_whole():
    x = to_torch(X)
    halotile.conv2d(x, WEIGHT, **NHWC)

    def work():
        with pytest.raises(RuntimeError, match="on the host cannot be captured"):
            halotile.conv2d(x, WEIGHT, **NHWC)
        return x + 1

    graph, result = captured(work)
    graph.replay()
    assert same(result, X + 1)
    torch.cuda.synchronize()
