"""`halotile.ndimage` on CuPy arrays, beside `cupyx.scipy.ndimage` with the same arguments."""

import random
from functools import partial
from typing import Any, NamedTuple

from halotile import ndimage
from halotile._bench.cuda import images
from halotile._bench.cuda.data import Data, as_cupy
from halotile._bench.cuda.images import IMAGE, ODD_IMAGE, ODD_VOLUME, PHOTO, VOLUME, Picture
from halotile._bench.cuda.suite import Case, Entrant, Race, Suite
from halotile._bench.suite import Comparison
from halotile._scipy.dispatch import cupyx_ndimage


class _Weights(NamedTuple):
    """Stands for a CuPy array of this shape."""

    shape: tuple[int, ...]

    def __repr__(self) -> str:
        return "×".join(map(str, self.shape))


def _case(name: str, picture: Picture, *arguments: Any, **options: Any) -> Case:
    def setup(data: Data) -> Race:
        inputs = [x for x, _ in picture.pairs(data)]
        values = [as_cupy(data.normal(a.shape)) if type(a) is _Weights else a for a in arguments]
        ours, theirs = (
            [partial(getattr(module, name), x, *values, **options) for x in inputs]
            for module in (ndimage, cupyx_ndimage())
        )
        return Race([Entrant("halotile", ours, ours=True), Entrant("CuPy", theirs)], theirs[0]())

    words = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in options.items())]
    return Case(f"{name}({', '.join(words)}) on {picture}", setup, 0, picture.bytes)


def _random_cases(count: int, seed: int) -> list[Case]:
    dice, cases = random.Random(seed), []
    for _ in range(count):
        picture = images.drawn(dice, dice.choice(["image", "image", "volume"]))
        rank, sigma = len(picture.sizes), round(dice.uniform(0.7, 4), 1)
        kernel = _Weights((dice.choice([3, 5, 7, 9]) if rank == 2 else 3,) * rank)
        calls: list[tuple[Any, ...]] = [
            ("gaussian_filter", sigma),
            ("gaussian_filter1d", sigma, dice.randrange(rank)),
            ("uniform_filter", dice.randint(3, 15)),
            (dice.choice(["correlate", "convolve"]), kernel),
            (dice.choice(["sobel", "prewitt", "laplace"]),),
            (dice.choice(["gaussian_laplace", "gaussian_gradient_magnitude"]), sigma),
        ]
        name, *arguments = dice.choice(calls)
        mode = dice.choice(["reflect", "constant", "nearest", "mirror", "wrap"])
        cases.append(_case(name, picture, *arguments, mode=mode))
    return cases


SUITE = Suite(
    [
        _case("correlate", IMAGE, _Weights((3, 3))),
        _case("correlate", ODD_VOLUME, _Weights((3, 3, 3))),
        _case("convolve", ODD_IMAGE, _Weights((7, 7))),
        _case("convolve", IMAGE, _Weights((11, 11)), mode="constant"),
        _case("correlate1d", IMAGE, _Weights((9,)), axis=0),
        _case("convolve1d", ODD_IMAGE, _Weights((9,))),
        _case("uniform_filter", ODD_IMAGE, 5),
        _case("uniform_filter", VOLUME, 7, mode="nearest"),
        _case("uniform_filter1d", IMAGE, 15),
        _case("gaussian_filter", IMAGE, 2.0),
        _case("gaussian_filter", ODD_VOLUME, 1.5),
        _case("gaussian_filter", IMAGE._replace(dtype="float64"), 2.0),
        _case("gaussian_filter", PHOTO, (2.0, 2.0, 0)),
        _case("gaussian_filter1d", VOLUME, 3.0, axis=0),
        _case("sobel", IMAGE),
        _case("prewitt", ODD_VOLUME, axis=0),
        _case("laplace", ODD_IMAGE),
        _case("gaussian_laplace", IMAGE, 1.5),
        _case("gaussian_gradient_magnitude", VOLUME, 1.0),
    ],
    [Comparison("halotile.ndimage, over cupyx.scipy.ndimage", "halotile", ["CuPy"])],
    _random_cases,
    needs=("cupy",),
)
