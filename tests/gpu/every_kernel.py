"""Runs each algorithm once and checks it, for compute-sanitizer to watch."""

import cupy
import numpy as np
from support import gpu_calls

if __name__ == "__main__":
    cupy.cuda.set_allocator(None)  # a pool would hide an access past the end of an array
    for name in gpu_calls.NAMES:
        for call in gpu_calls.calls_named(name):
            result = call.on(cupy.asarray)(cupy.asarray(call.x))
            assert np.array_equal(result.get(), call.expected(call.x)), name
    print(f"{len(gpu_calls.NAMES)} algorithms ran")
