"""The progress bar of `tune` and of `halotile bench`."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress


@contextlib.contextmanager
def progress_bar(steps: int) -> Iterator[Callable[[str], None]]:
    """A bar in a terminal or a notebook. It gives the function to call as each step starts.

    It has no thread, which would disturb the timing.
    """
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield lambda text: None  # a disabled bar still prints a newline in older releases of rich
        return
    with Progress(console=console, transient=True, auto_refresh=False) as progress:
        bar = progress.add_task("", total=steps + 1)
        yield lambda text: progress.update(bar, description=text, advance=1, refresh=True)
