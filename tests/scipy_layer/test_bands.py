"""Images large enough for the kernel that works in bands of rows."""

import numpy as np
import pytest
import scipy.ndimage

from halotile import ndimage
from halotile._core.elements import float64
from halotile._core.machine import TARGETS, this_cpu
from halotile._ops.filters.cpu import bands
from halotile._scipy import engine

MODES = ("reflect", "mirror", "nearest", "wrap", "constant")
SHAPES = ((8, 8), (21, 35), (19, 13, 3), (9, 17, 20))


@pytest.fixture(autouse=True, params=["avx512", "avx2"])
def only_bands(request, monkeypatch):
    """Fails a test unless every pass was run by this kernel."""
    cpu, jobs, bind = this_cpu()._replace(target=TARGETS[request.param]), [], bands.BandRunner._bind
    assert cpu.target.lanes(float64) >= 4
    monkeypatch.setattr(engine, "this_cpu", lambda: cpu)
    monkeypatch.setattr(bands.BandRunner, "_bind", lambda *a: jobs.append(bind(*a)) or jobs[-1])
    engine._remembered_lines.cache_clear()
    yield
    engine._remembered_lines.cache_clear()
    assert jobs
    assert all(jobs)


def image(shape, dtype):
    return (np.random.default_rng(0).random(shape) * 255).astype(dtype)


def assert_same(name, x, *arguments, **options):
    expected = getattr(scipy.ndimage, name)(x, *arguments, **options)
    np.testing.assert_array_equal(getattr(ndimage, name)(x, *arguments, **options), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_gaussians_have_scipys_bits_at_every_radius_and_edge(dtype):
    for radius in range(1, 20):
        x = image(SHAPES[radius % len(SHAPES)], dtype)
        options = {"mode": MODES[radius % len(MODES)], "radius": radius, "axes": (0, 1)}
        assert_same("gaussian_filter", x, radius / 3, **options)
    assert_same("gaussian_filter", image((9, 17, 20), dtype), 1.5)


def test_taps_of_any_symmetry_have_scipys_bits_along_either_axis():
    x = image((21, 35), np.float64)
    for count in (2, 3, 8, 9, 10, 19):
        taps = image(count, np.float64)
        for axis, weights in enumerate([taps, taps - taps[::-1]] * 2):
            assert_same("correlate1d", x, weights, axis // 2, origin=-(count // 2), mode="constant")


def test_integer_boxes_are_exact_at_every_size():
    for size in range(2, 28):
        x = image(SHAPES[size % len(SHAPES)], np.int16) - np.int16(100)
        assert_same("uniform_filter", x, (size, 29 - size), mode=MODES[size % 5], axes=(0, 1))
    for size in range(2, 161):  # the reciprocal of some sizes would give 254
        assert (ndimage.uniform_filter(np.full((8, 8), 255, np.int16), size) == 255).all()


def test_a_box_keeps_a_nan_to_its_windows_and_does_not_overflow():
    x = np.full((30, 40), 1e308)
    x[15, 20] = np.nan
    expected = np.full(x.shape, 1e308)
    expected[10:21, 19:22] = np.nan
    np.testing.assert_allclose(ndimage.uniform_filter(x, (11, 3)), expected, rtol=1e-14)


def test_a_crop_is_filtered_into_a_crop_and_nothing_around_it_is_written():
    x, frame = image((3, 30, 50), np.float32)[:, 25:2:-1, 4:41], np.zeros((3, 30, 50), np.float32)
    ndimage.gaussian_filter(x, 2, output=frame[:, 3:26, 5:42], axes=(1, 2))
    expected = scipy.ndimage.gaussian_filter(x, 2, axes=(1, 2))
    np.testing.assert_array_equal(frame, np.pad(expected, ((0, 0), (3, 4), (5, 8))))


def test_long_rows_are_shared_out_in_parts():
    assert_same("gaussian_filter1d", image((11, 6151), np.float32), 1, 0, mode="constant")
