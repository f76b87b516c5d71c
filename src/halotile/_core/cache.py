"""The disk cache of compiled kernels.

It is disposable: an entry that is missing, damaged or impossible to write costs a compilation and
nothing else. A file holds the SHA-256 of its own name and payload, and then the payload.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

LIMIT_BYTES = 256 << 20
_CHECKSUM_BYTES = 32


def folder() -> Path:
    """Where kernels and tuning results are kept."""
    if chosen := os.environ.get("HALOTILE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))  # Path's own method raises if there is no home
    import platformdirs

    return platformdirs.user_cache_path("halotile", appauthor=False)


def digest(parts: Iterable[str | bytes]) -> str:
    """A hash of the parts, in which their boundaries count."""
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:40]


def fetch(kind: str, key: Iterable[str | bytes], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from disk if it is there. `key` is everything that shapes it."""
    path = folder() / "kernels" / f"{digest(key)}.{kind}"
    payload = _read(path)
    if payload is None:
        payload = build()
        with contextlib.suppress(OSError):
            write_atomically(path, _checksum(path, payload) + payload)
            _trim(path.parent)
    return payload


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, whatever other writers do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    payload = data[_CHECKSUM_BYTES:]
    if data[:_CHECKSUM_BYTES] != _checksum(path, payload):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # marks it as recently used
    return payload


def _trim(kernels: Path) -> None:
    """Past the limit, drop the least recently used entries until a quarter of it is free."""
    with os.scandir(kernels) as listing:
        entries = [(e.stat().st_mtime, e.stat().st_size, e.path) for e in listing if e.is_file()]
    total = sum(size for _, size, _ in entries)
    if total <= LIMIT_BYTES:
        return
    for _, size, name in sorted(entries):
        if total <= LIMIT_BYTES * 3 // 4:
            break
        Path(name).unlink(missing_ok=True)
        total -= size
