"""The JSON file of tuned choices.

Unlike a compiled kernel, a choice costs its user time to make again. So a writer keeps all that it
does not understand, and no file is ever deleted. Trouble with the file is a warning, not an error.
"""

import json
import re
import warnings
from pathlib import Path
from typing import Any

from halotile._core import cache
from halotile._core.tuning import Entry

FORMAT = 1
LIMIT_BYTES = 16 << 20  # some 40,000 entries
_LOCK_SECONDS = 30


class _Damaged(ValueError):
    pass


class _NotForUs(ValueError):
    """The file may be sound, so it is left as it is."""


def read(file: Path) -> list[Entry]:
    """The entries of every machine."""
    return list(read_numbered(file).values())


def read_numbered(file: Path) -> dict[int, Entry]:
    try:
        try:
            document = _parse(file)
        except _Damaged:
            with _lock(file):  # another process may have mended it by now
                document = _parse_or_set_aside(file)
    except (OSError, _NotForUs) as error:
        _warn(f"halotile cannot use the tuning file {file}: {error}")
        return {}
    entries = [_entry(record) for record in document["entries"]]
    if None in entries:
        _warn(
            f"halotile ignores {entries.count(None)} of the {len(entries)} entries in {file}, "
            f"from number {entries.index(None) + 1}: each needs the strings machine, operation "
            "and algorithm, and the objects problem and knobs"
        )
    return {number: entry for number, entry in enumerate(entries, 1) if entry}


def save(file: Path, entry: Entry) -> None:
    """Add `entry`, in place of any earlier one for its machine and problem."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with _lock(file):
            document = _parse_or_set_aside(file)
            records = document["entries"]
            records[:] = [r for r in records if not (old := _entry(r)) or old.key != entry.key]
            records.append(entry._asdict())
            if len(data := _text(document).encode()) > LIMIT_BYTES:
                raise _NotForUs(f"it would pass the limit of {LIMIT_BYTES >> 20} MB")
            cache.write_atomically(file.resolve(), data)  # through a link, not over it
    except (OSError, _NotForUs) as error:
        _warn(f"this tuning lasts only for this process, as {file} cannot take it: {error}")


def _parse(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > LIMIT_BYTES:
            raise _NotForUs(f"it is larger than the limit of {LIMIT_BYTES >> 20} MB")
        data = file.read_bytes()
    except FileNotFoundError:
        return {"format": FORMAT, "entries": []}
    try:
        document = json.loads(_without_last_commas(data), parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise _Damaged(f"it is not JSON: {error}") from None
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int | float) or not version >= 1:
        raise _Damaged(f'its "format" must be a number from 1, not {json.dumps(version)[:40]}')
    if version > FORMAT:
        raise _NotForUs(
            f"it has format {version}, from a later release, and this one reads format {FORMAT}; "
            "upgrade halotile, or give it its own HALOTILE_CACHE_DIR"
        )
    if not isinstance(document.get("entries"), list):
        raise _Damaged('it has no list of "entries"')
    return dict(document)


def _without_last_commas(data: bytes) -> str:
    """To delete the last entry's line leaves a comma before the bracket, which JSON forbids."""
    text = data.decode(json.detect_encoding(data))
    return re.sub(r'("(?:[^"\\]|\\.)*+")|,(?=\s*+[\]}])', lambda found: found[1] or "", text)


def _number(text: str) -> int | float:
    """Some tools write 30 as 30.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _parse_or_set_aside(file: Path) -> dict[str, Any]:
    """Call it with the lock held."""
    try:
        return _parse(file)
    except _Damaged as damage:
        # Named for its contents, it cannot replace another that was set aside.
        aside = file.with_suffix(f".damaged-{cache.digest([file.read_bytes()])[:8]}.json")
        try:
            file.replace(aside)
        except OSError as error:
            raise _NotForUs(f"{damage}, and it cannot be set aside ({error})") from None
        _warn(f"halotile's tuning file is damaged ({damage}), and was set aside as {aside}")
        return _parse(file)


def _entry(record: Any) -> Entry | None:
    if not isinstance(record, dict):
        return None
    values = {**Entry._field_defaults, **record}
    for name in Entry._fields:
        if not isinstance(values.get(name), dict if name in ("problem", "knobs") else str):
            return None
    entry = Entry(*(values[name] for name in Entry._fields))
    knobs = {name.lower(): value for name, value in entry.knobs.items()}
    return entry._replace(algorithm=entry.algorithm.lower(), knobs=knobs)


def _text(document: dict[str, Any]) -> str:
    """One line for each entry, so that people can compare files and delete entries."""
    head = json.dumps({key: value for key, value in document.items() if key != "entries"})
    lines = ",\n".join(map(json.dumps, document["entries"]))
    return f'{head[:-1]}, "entries": [\n{lines}\n]}}\n'


def _lock(file: Path) -> Any:
    """The system releases it if its holder dies. Waiting too long is an OSError."""
    import filelock

    return filelock.FileLock(f"{file.resolve()}.lock", timeout=_LOCK_SECONDS)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
