"""The winners of `halotile.tune`: what identifies one, and those that this process knows.

The file is read once, when the first plan is made, so that a running program's results do not
change when another program tunes.
"""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from halotile._core import cache, system
from halotile._core.elements import Element
from halotile._core.machine import Cpu, host_isa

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

    def fault(self, fields: Iterable[str]) -> str:
        """Why it matches no problem of its operation, which these fields identify."""
        if missing := set(fields).difference(map(_folded, self.problem)):
            return f"its problem lacks {', '.join(sorted(missing))}"
        if quoted := re.search(r"'\s*[\d.]+\s*'", repr(self.problem)):
            return f"its problem has the number {quoted[0]} in quotes"
        return ""


# By the setting that names the cache folder, which is far quicker to find than the folder.
_known: dict[str | None, dict[Key, Entry]] = {}
_unchecked: dict[str, list[tuple[int, Entry]]] = {}  # by operation, with their numbers in the file


def path() -> Path:
    return cache.folder() / "tuning.json"


def lookup(operation: str, problem: Any, machine: Any) -> Entry | None:
    if not (entries := _entries()) or not hasattr(problem, "identity"):
        return None
    for number, entry in _unchecked.pop(operation, ()):
        if fault := entry.fault(problem.identity):
            message = f"halotile cannot apply entry {number} of {path()}: {fault}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
    return entries.get(_key(name_of(machine), operation, identity_of(problem)))


def adopt(entry: Entry) -> None:
    """Use it for the rest of this process."""
    _entries()[entry.key] = entry


def identity_of(problem: Any) -> dict[str, Any]:
    """The values of the attributes that its `identity` names. Those are a part of the format.

    Strides and byte order are never among them.
    """
    attributes = getattr(problem, "stored_names", {})
    return {name: _plain(getattr(problem, attributes.get(name, name))) for name in problem.identity}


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
        stored: dict[int, Entry] = {}
        if os.path.exists(file := path()):  # most programs have none, and need not load its reader
            from halotile._core import tuning_file

            stored = tuning_file.read_numbered(file)
        _unchecked.clear()
        for number, entry in stored.items():
            _unchecked.setdefault(_folded(entry.operation), []).append((number, entry))
        _known.setdefault(setting, {entry.key: entry for entry in stored.values()})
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
