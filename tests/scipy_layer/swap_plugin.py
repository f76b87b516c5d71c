"""A pytest plugin that runs the installed SciPy's own tests against halotile's functions.

    PYTHONPATH=tests pytest -p scipy_layer.swap_plugin --pyargs scipy.ndimage.tests.test_filters

It prints how many cases called one of them.
"""

import functools

import pytest
import scipy.ndimage
import scipy.signal
from scipy._lib._array_api import xp_capabilities_table

from halotile._scipy.patch import NDIMAGE, SIGNAL

calls, reached = [], set()


def counted(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        calls.append(function.__name__)
        return function(*args, **kwargs)

    return call


def pytest_configure():
    for module, functions in ((scipy.ndimage, NDIMAGE), (scipy.signal, SIGNAL)):
        for function in functions:
            ours = counted(function)
            xp_capabilities_table[ours] = xp_capabilities_table[getattr(module, function.__name__)]
            setattr(module, function.__name__, ours)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    calls.clear()
    try:
        return (yield)
    finally:
        if calls:
            reached.add(item.nodeid)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{len(reached)} cases reached halotile")
