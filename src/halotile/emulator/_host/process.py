"""The process that runs a program's host code. runtime/channel.cpp is the other end."""

import contextlib
import enum
import mmap
import os
import signal
import socket
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from halotile._core.elements import Array

_QUESTION = struct.Struct("64s16q32Q")
_ERRAND = struct.Struct("qQqq")
_OUTCOME = struct.Struct("qq")
_PIECE = 4 << 20  # bytes copied at once, through the start of the memory file
_SECONDS_TO_STOP = 2


class _Verb(enum.IntEnum):
    ANSWER, READ, WRITE, PRINT, MAP, UNMAP, PROTECT, FIND_BLOCK, STOP = range(9)


class Question(NamedTuple):
    name: str
    arguments: Sequence[int]
    frames: Sequence[int]  # an address within each call on the stack, from the innermost


class Ended(Exception):
    """The process ended while one of its threads waited for an answer."""


class Process:
    """All but `questions` and `close` are for the time between a question and its answer."""

    def __init__(
        self, path: Path, argv: Sequence[str], memory_file: int, output: IO[bytes] | None
    ) -> None:
        self._file = memory_file
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # To read from a terminal it must stay in our group, and then Ctrl-C reaches all of it.
        self._has_own_group = not os.isatty(0)
        with theirs:
            self._child = subprocess.Popen(
                argv,
                executable=path,
                stdout=output,
                env={**os.environ, "HALOTILE_RUN_FILES": f"{theirs.fileno()} {memory_file}"},
                pass_fds=[theirs.fileno(), memory_file],
                process_group=0 if self._has_own_group else None,
            )

    def questions(self) -> Iterator[Question]:
        with contextlib.suppress(ConnectionError):
            while message := self._channel.recv(_QUESTION.size):
                name, *numbers = _QUESTION.unpack(message)
                frames = [address for address in numbers[16:] if address]
                yield Question(name.rstrip(b"\0").decode(), numbers[:16], frames)

    def answer(self, value: int) -> None:
        self._send(_Verb.ANSWER, value=value)

    def wait(self) -> int:
        """The exit status, or minus the signal that ended it."""
        return self._child.wait()

    def stop(self) -> None:
        """End it where it waits, after it has flushed what it printed."""
        with contextlib.suppress(Ended, subprocess.TimeoutExpired):
            self._send(_Verb.STOP)
            self._child.wait(_SECONDS_TO_STOP)

    def close(self) -> None:
        if self._has_own_group and self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()
        self._child.wait()
        self._channel.close()

    def read(self, address: int, size: int) -> Array | None:
        """Some of its memory, or None if that is not all there."""
        pieces = [np.empty(0, np.uint8)]
        for at in range(0, size, _PIECE):
            count = min(_PIECE, size - at)
            if self._errand(_Verb.READ, address + at, count)[0] != count:
                return None
            pieces.append(np.frombuffer(os.pread(self._file, count, 0), np.uint8))
        return np.concatenate(pieces)

    def write(self, address: int, data: Array) -> bool:
        for at in range(0, len(data), _PIECE):
            count = os.pwrite(self._file, data[at : at + _PIECE].tobytes(), 0)
            if self._errand(_Verb.WRITE, address + at, count)[0] != count:
                return False
        return True

    def print(self, text: str) -> None:
        """Write to its own `stdout`, in order with what it prints itself."""
        data = text.encode(errors="replace")
        for at in range(0, len(data), _PIECE):
            self._errand(_Verb.PRINT, 0, os.pwrite(self._file, data[at : at + _PIECE], 0))

    def map(self, address: int, size: int, offset: int) -> bool:
        """Let it see a part of the memory file."""
        return bool(self._errand(_Verb.MAP, address, size, offset)[0])

    def unmap(self, address: int, size: int) -> None:
        self._errand(_Verb.UNMAP, address, size)

    def protect(self, address: int, size: int, is_open: bool) -> None:
        self._errand(_Verb.PROTECT, address, size, (mmap.PROT_READ | mmap.PROT_WRITE) * is_open)

    def block_at(self, address: int) -> range:
        """The block from malloc or new that holds an address. It is empty if there is none."""
        start, size = self._errand(_Verb.FIND_BLOCK, address)
        return range(start, start + size)

    def _errand(self, verb: _Verb, address: int, size: int = 0, value: int = 0) -> tuple[int, int]:
        self._send(verb, address, size, value)
        with contextlib.suppress(ConnectionError):
            if outcome := self._channel.recv(_OUTCOME.size):
                return _OUTCOME.unpack(outcome)
        raise Ended

    def _send(self, verb: _Verb, address: int = 0, size: int = 0, value: int = 0) -> None:
        try:
            self._channel.send(_ERRAND.pack(verb, address % 2**64, size, value))
        except ConnectionError:
            raise Ended from None
