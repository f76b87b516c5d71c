"""A process that holds one library, so that no library's threads or settings touch another's."""

import contextlib
import multiprocessing
import os
import signal
from multiprocessing.connection import Connection
from typing import Any

from halotile._bench import suite
from halotile._core import timing
from halotile._core.elements import Array

_PATIENCE = 2  # seconds that a process gets to tidy up
_THREAD_VARIABLES = (
    "HALOTILE_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


class EntrantFailed(RuntimeError):
    pass


class Worker:
    """The parent's end. A process that has died is started again by the next request."""

    def __init__(self, suite_name: str, threads: int) -> None:
        self._arguments = (suite_name, threads)
        self._process: Any = None

    def ask(self, request: str, *arguments: Any) -> Any:
        """Call a method of `_Library` in the process."""
        if self._process is None:
            self._start()
        try:
            self._pipe.send((request, arguments))
            succeeded, answer = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise EntrantFailed("its process died") from None
        if not succeeded:
            raise EntrantFailed(answer)
        return answer

    def close(self) -> None:
        if self._process is not None:
            self._pipe.close()  # which ends it, unless it is busy
            self._process.join(_PATIENCE)
            self._process.kill()
            self._process.join()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, *self._arguments))
        # Libraries read these as they load, which is before any code of ours runs in the child.
        before = dict(os.environ)
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(self._arguments[1])))
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            self._process.start()
        finally:
            os.environ.clear()
            os.environ.update(before)
        far_end.close()


class _Library:
    def __init__(self, suite_name: str, threads: int) -> None:
        self._entrants = {entrant.name: entrant for entrant in suite.load(suite_name).entrants}
        self._threads = threads
        self._forms: dict[str, list[suite.Form]] = {}

    def prepare(self, entrant: str, spec: Any) -> list[tuple[str, Array]]:
        """The name and the result of each form."""
        forms = self._forms[entrant] = list(self._entrants[entrant].prepare(spec, self._threads))
        return [(form.name, form.result(form.run())) for form in forms]

    def time(self, entrant: str, forms: list[int], budget: float) -> list[float]:
        return [timing.seconds_per_call(self._forms[entrant][n].run, budget) for n in forms]

    def forget(self) -> None:
        self._forms.clear()


def _serve(pipe: Connection, suite_name: str, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    os.dup2(2, 1)  # what a library prints must not land in the JSON
    library = _Library(suite_name, threads)
    while True:
        try:
            request, arguments = pipe.recv()
        except EOFError:
            return
        try:
            reply = (True, getattr(library, request)(*arguments))
        except Exception as error:
            reply = (False, f"{type(error).__name__}: {error}")
        timing.wait_until_idle()
        with contextlib.suppress(OSError):  # the parent was interrupted meanwhile
            pipe.send(reply)
