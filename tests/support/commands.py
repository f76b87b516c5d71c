"""Running the `halotile` program in this process."""

import contextlib
import io
import json
import shlex

from halotile._cli.main import main


def halotile(line, *more):
    """Its exit status, and what it wrote to stdout and to stderr."""
    out, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            status = main([*shlex.split(line), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), errors.getvalue()


def text_of(line, *more):
    status, out, errors = halotile(line, *more)
    assert status == 0, errors
    return out


def json_of(line, *more):
    return json.loads(text_of(line, *more, "--json"))


def refusal_of(line, *more):
    """The one line with which it refuses."""
    status, out, errors = halotile(line, *more)
    assert (status, out, errors.count("\n")) == (2, "", 1), errors
    return errors
