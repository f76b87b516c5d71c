"""A cache folder of a test's own, so that what it tunes reaches no other test."""

import contextlib
import os
from pathlib import Path
from unittest import mock

from halotile._ops.conv import algorithms as conv
from halotile._ops.filters import algorithms as filters
from halotile._ops.matvec import algorithms as matvec
from halotile._ops.rank import algorithms as rank


def _forget():
    others = filters.OPERATION, matvec.OPERATION, rank.OPERATION
    for operation in (*conv.OPERATIONS.values(), *others):
        operation.forget()


@contextlib.contextmanager
def own_tuning_file(folder):
    """It gives the file's path. Compiled kernels are still shared with the other tests."""
    kernels = Path(os.environ["HALOTILE_CACHE_DIR"]) / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    folder.mkdir()
    (folder / "kernels").symlink_to(kernels)
    _forget()
    try:
        with mock.patch.dict(os.environ, HALOTILE_CACHE_DIR=str(folder)):
            yield folder / "tuning.json"
    finally:
        _forget()
