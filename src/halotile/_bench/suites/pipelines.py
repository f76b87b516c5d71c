"""Unchanged scikit-image tasks, with `patch_scipy()` and without it.

The images are scikit-image's own, tiled to an ordinary size, with a little noise.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import halotile
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._core.elements import Array

_SHAPE = (900, 1200)
_TASKS: dict[str, tuple[str, Callable[[Any], Callable[[], Any]]]] = {}


def _task(family: str, name: str) -> Callable[[Any], None]:
    """The function is given `skimage`, makes the inputs, and returns the call to time."""
    return lambda prepare: _TASKS.__setitem__(name, (family, prepare))


def _photo(ski: Any, name: str, dtype: str = "float64") -> Array:
    image = getattr(ski.data, name)()
    grey = ski.color.rgb2gray(image) if image.ndim == 3 else image / 255
    grown = np.pad(grey, [(0, n) for n in _SHAPE], "symmetric")[: _SHAPE[0], : _SHAPE[1]]
    noisy: Array = (grown + np.random.default_rng(0).normal(0, 0.01, _SHAPE)).clip(0, 1)
    return noisy.astype(dtype) if dtype[0] == "f" else (noisy * np.iinfo(dtype).max).astype(dtype)


@_task("blobs", "blob_log, 5 scales")
def _blob_log(ski: Any) -> Any:
    image = _photo(ski, "hubble_deep_field")
    return lambda: ski.feature.blob_log(image, 2, 10, num_sigma=5, threshold=0.15)


@_task("blobs", "blob_dog")
def _blob_dog(ski: Any) -> Any:
    image = _photo(ski, "hubble_deep_field")
    return lambda: ski.feature.blob_dog(image, 2, 16, threshold=0.15)


@_task("blobs", "gaussian, then peak_local_max")
def _peaks(ski: Any) -> Any:
    image, find = _photo(ski, "hubble_deep_field"), ski.feature.peak_local_max
    return lambda: find(ski.filters.gaussian(image, 2), min_distance=10, threshold_abs=0.5)


@_task("corners", "corner_harris, then corner_peaks")
def _harris(ski: Any) -> Any:
    image, feature = _photo(ski, "camera"), ski.feature
    return lambda: feature.corner_peaks(feature.corner_harris(image), 5, threshold_rel=0.1)


@_task("corners", "corner_shi_tomasi, σ=3")
def _shi_tomasi(ski: Any) -> Any:
    return functools.partial(ski.feature.corner_shi_tomasi, _photo(ski, "camera"), sigma=3)


@_task("top-hats", "white_tophat, disk(7), uint8")
def _white_tophat(ski: Any) -> Any:
    image = _photo(ski, "hubble_deep_field", "uint8")
    return lambda: ski.morphology.white_tophat(image, ski.morphology.disk(7))


@_task("top-hats", "black_tophat, 25×25")
def _black_tophat(ski: Any) -> Any:
    image = _photo(ski, "page")
    return lambda: ski.morphology.black_tophat(image, ski.morphology.footprint_rectangle((25, 25)))


@_task("denoising", "median, 3×3")
def _small_median(ski: Any) -> Any:
    return functools.partial(ski.filters.median, _photo(ski, "camera"))


@_task("denoising", "median, disk(3), uint16")
def _disk_median(ski: Any) -> Any:
    image = _photo(ski, "camera", "uint16")
    return lambda: ski.filters.median(image, ski.morphology.disk(3))


@_task("denoising", "difference_of_gaussians")
def _band_pass(ski: Any) -> Any:
    return functools.partial(ski.filters.difference_of_gaussians, _photo(ski, "camera"), 1.5, 8)


@_task("deconvolution", "richardson_lucy, 5×5, 10 iterations")
def _small_blur(ski: Any) -> Any:
    image, psf = _photo(ski, "camera"), np.full((5, 5), 1 / 25)
    return lambda: ski.restoration.richardson_lucy(image, psf, num_iter=10)


@_task("deconvolution", "richardson_lucy, 15×15 disk, float32")
def _defocus(ski: Any) -> Any:
    image, disk = _photo(ski, "camera", "float32"), ski.morphology.disk(7)
    return lambda: ski.restoration.richardson_lucy(image, disk / disk.sum(), num_iter=10)


@_task("masks", "opening, then closing, disk(3)")
def _tidy_mask(ski: Any) -> Any:
    mask, morphology = _photo(ski, "coins") > 0.42, ski.morphology
    disk = morphology.disk(3)
    return lambda: morphology.closing(morphology.opening(mask, disk), disk)


@_task("masks", "erosion, then find_boundaries")
def _outline(ski: Any) -> Any:
    mask = _photo(ski, "coins") > 0.42
    return lambda: ski.segmentation.find_boundaries(ski.morphology.erosion(mask))


def _call(name: str) -> Callable[[], Any]:
    import skimage

    return _TASKS[name][1](skimage)


def _patched(name: str, threads: int) -> Iterator[Form]:
    halotile.patch_scipy()  # this entrant has a process to itself
    yield Form("patch_scipy", _call(name))


def _plain(name: str, threads: int) -> Iterator[Form]:
    yield Form("SciPy", _call(name))


def _case(name: str) -> Case:
    """All but the deconvolutions must give the very same answer."""
    family = _TASKS[name][0]
    tolerance = (1e-4 if "float32" in name else 1e-10) if family == "deconvolution" else 0
    return Case(name, name, 0, 0, (family,), tolerance)


SUITE = Suite(
    name="pipelines",
    cases=[_case(name) for name in _TASKS],
    entrants=[
        Entrant("patched", _patched, needs=("skimage",), ours=True),
        Entrant("plain", _plain, needs=("skimage",)),
    ],
    expected=lambda name: np.asarray(_call(name)(), np.float64),
    comparisons=[Comparison("with patch_scipy(), over without it", "patched", ["plain"])],
    bound="bytes",
)
