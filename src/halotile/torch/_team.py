"""Running on PyTorch's threads."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from halotile._core.threads import get_num_threads, using_threads
from halotile._cpu.pool import Team

T = TypeVar("T")

_local = threading.local()
_forked = False  # a child has the team's bookkeeping but not its threads, and would wait for ever


def on_team(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` with no more threads than PyTorch may use, and with PyTorch's if possible."""
    size = torch.get_num_threads()
    if size < get_num_threads():
        with using_threads(size):
            return on_team(function, *arguments)
    team = None if _forked else _own_team()
    return team.run(size, function, *arguments) if team else function(*arguments)


def _own_team() -> Team | None:
    if not hasattr(_local, "team"):
        _local.team = None
        # In the order in which the loader binds PyTorch's own calls: first what was preloaded or
        # is global, and then the libraries that it is linked to, whose symbols its handle finds.
        for path in (None, torch._C.__file__):
            with contextlib.suppress(AttributeError, OSError, TypeError):
                _local.team = _local.team or Team(ctypes.CDLL(path))
    team: Team | None = _local.team
    return team


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
