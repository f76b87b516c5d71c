"""The winners of `halotile.tune`: what identifies one, and those that this process knows.

The file is read once, when the first plan is made, so that a running program's results do not
change when another program tunes.
"""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from halotile._core import cache, system
from halotile._core.elements import Element
from halotile._core.machine import Cpu, host_isa

# The attributes that identify a problem. They are a part of the file's format. Strides and byte
# order are not among them, because they may not change a result's bits. A matrix's storage order
# is, since it decides between matvec's algorithms whether or not they are tuned.
_LAYER = "batch y x groups inputs outputs layout input_type weight_type result_type prepared"
_IDENTITY = {
    "conv2d": _LAYER,
    "conv3d": f"z {_LAYER}",
    "conv_transpose2d": _LAYER,
    "conv_transpose3d": f"z {_LAYER}",
    "filter": "shape axes spans form x out omit_nan",
    "matvec": "rows cols batch row_major matrix vector result",
    "rank": "shape axes spans x statistic rank pattern omit_nan",
}

Key: TypeAlias = tuple[str, str, str]


class Entry(NamedTuple):
    """One winner, in the types that JSON has."""

    machine: str
    operation: str
    problem: dict[str, Any]
    algorithm: str
    knobs: dict[str, Any]
    summary: str = ""  # of the problem, for people

    @property
    def key(self) -> Key:
        return _key(self.machine, self.operation, self.problem)

    @property
    def fault(self) -> str:
        """Why it matches no problem. An operation that is unknown may be a later release's."""
        fields = _IDENTITY.get(_folded(self.operation), "").split()
        if missing := set(fields).difference(map(_folded, self.problem)):
            return f"its problem lacks {', '.join(sorted(missing))}"
        if quoted := re.search(r"'\s*[\d.]+\s*'", repr(self.problem)):
            return f"its problem has the number {quoted[0]} in quotes"
        return ""


# By the setting that names the cache folder, which is far quicker to find than the folder.
_known: dict[str | None, dict[Key, Entry]] = {}


def path() -> Path:
    return cache.folder() / "tuning.json"


def lookup(operation: str, problem: Any, machine: Any) -> Entry | None:
    if operation not in _IDENTITY or not (entries := _entries()):
        return None
    return entries.get(_key(name_of(machine), operation, identity_of(operation, problem)))


def adopt(entry: Entry) -> None:
    """Use it for the rest of this process."""
    _entries()[entry.key] = entry


def identity_of(operation: str, problem: Any) -> dict[str, Any]:
    return {name: _plain(getattr(problem, name)) for name in _IDENTITY[operation].split()}


def name_of(machine: Any) -> str:
    """The same for any number of threads, and for any of several GPUs of one model."""
    if isinstance(machine, Cpu):
        caches = "/".join(str(size >> 10) for size in (machine.l1, machine.l2, machine.l3))
        return f"{system.cpu_model()} ({host_isa().cpu}), {machine.target.name}, {caches} KB"
    if machine.is_emulated:
        return f"emulator, {machine.arch}"
    return f"{machine.name}, {machine.arch}, {machine.processors} multiprocessors"


def _entries() -> dict[Key, Entry]:
    if (setting := os.environ.get("HALOTILE_CACHE_DIR")) not in _known:
        stored: list[Entry] = []
        if os.path.exists(file := path()):  # most programs have none, and need not load its reader
            from halotile._core import tuning_file

            stored = tuning_file.read(file)
        _known.setdefault(setting, {entry.key: entry for entry in stored})
    return _known[setting]


def _key(machine: str, operation: str, problem: dict[str, Any]) -> Key:
    """Letter case does not count, nor do spaces at the ends of a name."""
    fields = sorted(_folded([name, value]) for name, value in problem.items())
    return _folded(machine), _folded(operation), repr(fields)


def _folded(value: Any) -> Any:
    if isinstance(value, list):
        return repr([_folded(each) for each in value])
    if isinstance(value, str):
        return value.strip().casefold()
    return int(value) if isinstance(value, bool) else value


def _plain(value: Any) -> Any:
    if isinstance(value, Element):
        return value.name
    return [_plain(each) for each in value] if isinstance(value, tuple) else value
