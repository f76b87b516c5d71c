"""From a seed and a number to a case.

A case belongs to a family, which fixes what kernels are compiled for: types, algorithm and knobs.
The case draws the rest. Families grow more slowly than cases, so a long run compiles little.
"""

import functools
from importlib import import_module

import numpy as np
from fuzz.dice import Dice
from fuzz.trial import Refused

# By (module, device): how many cases in 1000.
SHARES = {
    ("conv", "cpu"): 250,
    ("filters", "cpu"): 270,
    ("matvec", "cpu"): 222,
    ("rank", "cpu"): 100,
    ("conv", "emulator"): 2,
    ("filters", "emulator"): 2,
    ("matvec", "emulator"): 2,
    ("rank", "emulator"): 2,
    ("ptx", "parser"): 150,
}
GPU_SHARES = {
    ("conv", "cuda"): 450,
    ("filters", "cuda"): 270,
    ("matvec", "cuda"): 180,
    ("rank", "cuda"): 100,
}
_DRAWS = 8  # of a case, until the algorithm takes one. Many on a GPU take few.
_GROWTH = 0.45  # a subject's 30,000 cases have 100 families, and its first 30 have 5


def subject_of(seed, number, shares):
    return Dice(f"subject {seed} {number}").choices(list(shares), list(shares.values()))[0]


def run(seed, number, shares, note):
    """Whether the case ran: an algorithm may refuse it. It raises if the outcome is wrong."""
    subject, dice = subject_of(seed, number, shares), Dice(f"case {seed} {number}")
    families = 1 + int((number * shares[subject] / 1000) ** _GROWTH)
    family = _family(seed, subject, dice.randrange(families))
    draws = _DRAWS if subject[1] in ("cuda", "emulator") else 1
    return any(run_family(subject[0], family, dice, note) for _ in range(draws))


def run_family(module, family, dice, note):
    def describe(name, *arguments, **options):
        words = [*map(_spelled, arguments), *(f"{k}={_spelled(v)}" for k, v in options.items())]
        note(f"{name}({', '.join(words)})" if words else name)

    try:
        import_module(f"fuzz.{module}").check(dice, family, describe)
    except Refused:
        return False
    return True


@functools.cache
def _family(seed, subject, number):
    module, device = subject
    dice = Dice(f"family {seed} {subject} {number}")
    return import_module(f"fuzz.{module}").draw_family(dice, device)


def _spelled(value):
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelled, value))})"
    if not isinstance(value, np.ndarray):
        return repr(value)
    cells = f" {value.tolist()}" if value.size <= 3 else ""
    return f"<{value.dtype} {value.shape} strides {value.strides}{cells}>"
