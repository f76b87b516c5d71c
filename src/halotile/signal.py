"""`scipy.signal`, with its convolutions on halotile. Other names are fetched from SciPy."""

from halotile._scipy import fallback as _fallback
from halotile._scipy import patch as _patch
from halotile._scipy.planes import convolve2d as convolve2d
from halotile._scipy.planes import correlate2d as correlate2d
from halotile._scipy.signals import convolve as convolve
from halotile._scipy.signals import correlate as correlate
from halotile._scipy.signals import fftconvolve as fftconvolve
from halotile._scipy.signals import oaconvolve as oaconvolve

__getattr__, __dir__ = _fallback.stand_in_for(__name__, _patch.SIGNAL)
