import functools
from pathlib import Path

import pytest

from halotile import emulator


@pytest.fixture(scope="session")
def kernels():
    """The module for a file of the folder `kernels`, compiled once for each architecture."""

    @functools.cache
    def load(name, arch="sm_80", **defines):
        return emulator.Module.from_file(
            Path(__file__).parent / "kernels" / name, arch, defines=defines
        )

    return load
