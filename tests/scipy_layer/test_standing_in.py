import inspect
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import skimage.filters

import halotile
from halotile import ndimage, signal
from halotile._scipy import engine
from halotile._scipy.patch import NDIMAGE, SIGNAL


@pytest.mark.parametrize("ours", NDIMAGE + SIGNAL, ids=lambda function: function.__name__)
def test_each_function_takes_scipys_arguments(ours):
    theirs = getattr(scipy.signal if ours in SIGNAL else scipy.ndimage, ours.__name__)

    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(ours) == parameters(theirs)
    assert b"_scipy" not in pickle.dumps(ours)


def test_other_names_are_scipys():
    assert ndimage.label is scipy.ndimage.label
    assert signal.butter is scipy.signal.butter
    assert {"label", "gaussian_filter"} <= set(ndimage.__all__) & set(dir(ndimage))
    with pytest.raises(AttributeError, match="no_such_filter"):
        _ = ndimage.no_such_filter


def test_our_own_functions_need_no_scipy():
    program = """
import sys
sys.modules["scipy"] = None
from halotile.ndimage import *
from halotile import ndimage, signal
print(correlate([1.0, 2.0], [1, 1]).tolist(), signal.convolve2d([[1.0]], [[1, 2]]).tolist())
ndimage.label
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "[2.0, 3.0] [[1.0, 2.0]]\n"
    assert "does not implement 'label'" in run.stderr
    assert "pip install scipy" in run.stderr


def test_the_patch_reaches_scikit_image_and_changes_no_bit(monkeypatch):
    calls, run = [], engine._run
    monkeypatch.setattr(engine, "_run", lambda *given: calls.append(1) or run(*given))
    x = np.random.default_rng(0).random((40, 50))
    for function in (skimage.filters.gaussian, skimage.filters.sobel):
        expected = function(x)
        assert not calls
        with halotile.patch_scipy():
            np.testing.assert_array_equal(function(x), expected)
        assert calls
        calls.clear()


def test_the_patch_is_undone_everywhere_but_where_ours_was_asked_for(monkeypatch):
    theirs = scipy.ndimage.sobel

    def module_with(name, function):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        sys.modules[name].sobel = function
        return sys.modules[name]

    early, chosen = module_with("early", theirs), module_with("chosen", ndimage.sobel)
    with halotile.patch_scipy():
        late = module_with("late", scipy.ndimage.sobel)
        with halotile.patch_scipy():
            pass
        assert early.sobel is late.sobel is scipy.ndimage.sobel is ndimage.sobel
        assert scipy.signal.convolve2d is signal.convolve2d
    assert early.sobel is late.sobel is scipy.ndimage.sobel is theirs
    assert chosen.sobel is ndimage.sobel is not theirs


def test_aliases_are_patched_only_when_asked_for_even_under_another_patch(monkeypatch):
    monkeypatch.setitem(sys.modules, "user", user := types.ModuleType("user"))
    theirs = user.smooth = scipy.ndimage.median_filter
    user.chosen = ndimage.median_filter
    with halotile.patch_scipy():
        assert user.smooth is theirs
        with halotile.patch_scipy(aliases=True):
            user.late = scipy.ndimage.median_filter
            assert user.smooth is ndimage.median_filter
        assert user.smooth is user.late is theirs
        assert scipy.ndimage.median_filter is ndimage.median_filter
    assert scipy.ndimage.median_filter is theirs
    assert user.chosen is ndimage.median_filter


def test_the_deprecated_modules_are_patched_and_left_as_they_were():
    modules = scipy.ndimage.filters, scipy.ndimage.morphology, scipy.signal.signaltools
    before = [set(vars(module)) for module in modules]
    with halotile.patch_scipy():
        assert scipy.ndimage.filters.gaussian_filter is ndimage.gaussian_filter
        assert scipy.ndimage.morphology.binary_erosion is ndimage.binary_erosion
        assert scipy.signal.signaltools.fftconvolve is signal.fftconvolve
    assert [set(vars(module)) for module in modules] == before


def test_a_call_that_is_handed_over_reaches_scipy_under_the_patch():
    with halotile.patch_scipy(aliases=True):
        assert scipy.signal.convolve([1j, 2], [1j]).tolist() == [-1, 2j]
        assert scipy.ndimage.grey_dilation([1, 2], structure=[5]).tolist() == [6, 7]
