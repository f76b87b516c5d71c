"""The tuned filters at sizes that the emulator would take too long over."""

import random

import numpy as np
import pytest

import halotile


@pytest.mark.parametrize("seed", range(8))
def test_large_drawn_shapes_agree_with_a_textbook_strategy(seed):
    import torch

    dice = random.Random(seed)
    shape = [dice.randint(*((150, 330) if seed % 2 else (1500, 4000))) for _ in range(2 + seed % 2)]
    shape[-1] -= shape[-1] % 4 * (seed % 4 < 2)
    x = torch.randint(0, 9, shape, device="cuda", dtype=torch.float32)
    dense = np.random.default_rng(seed).integers(-3, 4, [3 if seed % 2 else 11] * len(shape))
    options = {"boundary": dice.choice(["constant", "reflect", "mirror", "wrap"]), "cval": 2.0}
    for function, window in ((halotile.correlate, dense), (halotile.box_blur, 9)):
        expected = function(x, window, algorithm="core_tile", **options)
        assert torch.equal(function(x, window, **options), expected)


def test_a_volume_of_over_two_to_the_31_cells_is_right_at_its_far_end():
    import torch

    x = torch.zeros((2100, 1000, 1024), device="cuda", dtype=torch.uint8)
    x[-20:].random_(0, 256)
    for axes in ((0, 1, 2), (1, 2), (0,)):
        whole, end = (halotile.box_blur(a, 9, axes=axes, dtype="uint8") for a in (x, x[-30:]))
        assert torch.equal(whole[-25:], end[-25:])
        assert not whole[:-25].any()
