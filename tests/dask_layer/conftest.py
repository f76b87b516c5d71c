import pytest

from halotile.dask import _tiles


@pytest.fixture
def faces(monkeypatch):
    """Chunks of more than a few cells exchange faces, as large ones do. Smaller ones go whole."""
    monkeypatch.setattr(_tiles, "SMALL_CHUNK", 24)
