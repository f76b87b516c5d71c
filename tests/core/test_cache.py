import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from halotile._core import cache


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("HALOTILE_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def fetch(key, payload):
    return cache.fetch("o", key, lambda: payload)


def test_an_entry_is_built_once_for_its_key():
    assert fetch(["ab", "c"], b"first") == fetch(["ab", "c"], b"second") == b"first"
    assert fetch(["a", "bc"], b"third") == b"third"


def test_every_truncation_and_every_altered_byte_is_noticed_and_mended(kernels):
    fetch(["key"], b"old")
    (path,) = kernels.iterdir()
    whole = path.read_bytes()
    for n in range(len(whole)):
        for damaged in (whole[:n], whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :]):
            path.write_bytes(damaged)
            assert fetch(["key"], b"new") == fetch(["key"], b"newer") == b"new"


def test_a_folder_in_an_entrys_place_does_no_harm(kernels):
    (kernels / f"{cache.digest(['key'])}.o").mkdir(parents=True)
    assert fetch(["key"], b"built") == b"built"
    assert len(list(kernels.iterdir())) == 1


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(*_, **__):  # permissions would not stop a test that runs as root
        raise OSError(errno.EROFS, "Read-only file system")

    fetch(["old"], b"kept")
    for name in ("write_bytes", "touch", "mkdir", "unlink"):
        monkeypatch.setattr(Path, name, refuse)
    assert fetch(["old"], b"rebuilt") == b"kept"
    assert [fetch(["new"], b"once"), fetch(["new"], b"again")] == [b"once", b"again"]


def test_the_least_recently_used_entries_go_once_it_is_over_its_limit(kernels, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 10_000)
    for n in range(9):
        fetch([str(n)], bytes(1000))
        os.utime(kernels / f"{cache.digest([str(n)])}.o", (n, n))
    fetch(["0"], b"")
    fetch(["9"], bytes(1000))
    assert {path.stem for path in kernels.iterdir()} == {cache.digest([n]) for n in "0456789"}


def test_writers_that_race_and_trim_never_show_a_reader_the_wrong_entry(kernels, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 50_000)

    def fill(seed):
        for n in range(seed, seed + 100):
            payload = bytes([n % 10]) * 10_000
            assert fetch([str(n % 10)], payload) == payload

    with ThreadPoolExecutor(4) as writers:
        list(writers.map(fill, range(4)))
    assert not list(kernels.glob("*.tmp"))
