"""Which cases `--only`, `--random` and `--seed` ask for."""

import argparse
from typing import Any

from halotile._core import arguments


def cases_of(each: Any, args: argparse.Namespace, *tags: str) -> list[Any]:
    """`each` is a suite for a CPU or a GPU. All its cases have the `tags`, beside their own."""
    cases = each.cases
    if args.random is not None:
        count = arguments.integer(args.random, "--random", 1, 1000)
        seed = arguments.integer(args.seed, "--seed", 0)
        cases = each.random_cases(count, seed) if each.random_cases else ()
    return [case for case in cases if is_wanted(case, args, *tags)]


def is_wanted(case: Any, args: argparse.Namespace, *tags: str) -> bool:
    wanted = map(plain, args.only or [""])
    return any(text in plain(case.name) or text in (*case.tags, *tags) for text in wanted)


def plain(text: str) -> str:
    """As it can be typed on any keyboard."""
    return text.lower().replace("×", "x").replace("→", "->").replace("σ", "sigma")
