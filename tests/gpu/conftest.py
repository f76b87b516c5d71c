"""These tests need a real GPU, with PyTorch, CuPy and JAX for it. `make test-gpu` runs them."""

import os

import pytest
from support.gpus import NO_GPU

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the memory


def pytest_runtest_setup(item):
    if NO_GPU:
        pytest.skip(NO_GPU)
