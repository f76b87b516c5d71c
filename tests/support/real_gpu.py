"""What the tests on a real GPU share."""

import contextlib

import numpy as np
import torch
from support.gpu_calls import NHWC

import halotile


def to_torch(array):
    return torch.from_numpy(array).cuda()


def same(result, expected):
    return np.array_equal(result.cpu() if torch.is_tensor(result) else result.get(), expected)


@contextlib.contextmanager
def behind_a_long_kernel(seconds=0.5):
    """Fails if the block waits for the current stream, as the first use of any kernel does."""
    torch.cuda._sleep(int(2e9 * seconds))
    (passed := torch.cuda.Event()).record()
    yield
    assert not passed.query(), "the call waited for the GPU"


def captured(call):
    """A graph of `call`, and the result that its replays fill."""
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    return graph, result


def convolved(x, weight):
    """On the CPU, and exactly: "auto" could choose Winograd."""
    return halotile.conv2d(x, weight, algorithm="implicit_gemm", **NHWC)
