"""The `halotile` program with one more suite, whose entrants misbehave.

Each entrant's process imports this file again, and so finds the suite too.
"""

import os
import sys

import numpy as np

from halotile._bench import suite
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._cli.main import main

RIGHT = np.arange(4.0)


def ours(spec, threads):
    result = {"sound": RIGHT, "off": RIGHT + 1e-4, "nan": RIGHT * np.nan, "short": RIGHT[:3]}[spec]
    yield Form("only", lambda: result)


def mixed(spec, threads):
    print("a library's chatter")
    yield Form("quick and wrong", lambda: -RIGHT)
    yield Form("right", lambda: np.linspace(0, 3, 4))


SUITE = Suite(
    "toy",
    [Case(name, name, flops=8, bytes=64) for name in ("sound", "off", "nan", "short")],
    [
        Entrant("halotile", ours, ours=True),
        Entrant("Mixed", mixed, library="peers"),
        Entrant("Wrong", lambda *_: [Form("only", lambda: -RIGHT)], library="peers"),
        Entrant("Dying", lambda *_: os._exit(1)),
        Entrant("Absent", mixed, needs=("a_module_that_is_not_installed",)),
    ],
    lambda spec: RIGHT,
    [Comparison("all", "halotile", ["Mixed", "Wrong", "Dying", "Absent"])],
    "flops",
)
sys.modules["halotile._bench.suites.toy"] = sys.modules[__name__]
suite.NAMES = ("toy",)

if __name__ == "__main__":
    sys.exit(main())
