"""What the GPU can do at best, measured in the same run as the cases."""

from functools import partial

import torch

from halotile._bench.cuda import timing
from halotile._bench.cuda.card import Card
from halotile._bench.cuda.suite import Entrant
from halotile._bench.limits import Limits

_SIDES = (4096, 8192)
_CACHES_PER_COPY = 8


def measure(card: Card) -> Limits:
    """cuBLAS's best rate on 16-bit matrices, and the bytes that a copy reads and writes."""
    data = card.data()
    source = data.normal([_CACHES_PER_COPY * card.l2_bytes // 4])
    calls = [partial(torch.empty_like(source).copy_, source)]
    for side in _SIDES:
        left, right = (data.normal((side, side), "float16") for _ in range(2))
        calls.append(partial(torch.nn.functional.linear, left, right))
    for call in calls:
        call()
    copy, *products = timing.measure(card, [Entrant("peak", [call]) for call in calls], rounds=3)
    rates = (2 * side**3 / each.seconds for side, each in zip(_SIDES, products, strict=True))
    return Limits(flops=max(rates), bytes=2 * source.nbytes / copy.seconds)
