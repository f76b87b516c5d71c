"""`scipy.ndimage`, with its linear filters on halotile. Other names are fetched from SciPy.

A CuPy array is filtered on its GPU by the rules of `cupyx.scipy.ndimage`. With one, the other
names go to cupyx.
"""

from halotile._scipy import fallback as _fallback
from halotile._scipy import patch as _patch
from halotile._scipy.derivatives import gaussian_gradient_magnitude as gaussian_gradient_magnitude
from halotile._scipy.derivatives import gaussian_laplace as gaussian_laplace
from halotile._scipy.derivatives import laplace as laplace
from halotile._scipy.derivatives import prewitt as prewitt
from halotile._scipy.derivatives import sobel as sobel
from halotile._scipy.kernels import convolve as convolve
from halotile._scipy.kernels import correlate as correlate
from halotile._scipy.lines import convolve1d as convolve1d
from halotile._scipy.lines import correlate1d as correlate1d
from halotile._scipy.lines import gaussian_filter as gaussian_filter
from halotile._scipy.lines import gaussian_filter1d as gaussian_filter1d
from halotile._scipy.lines import uniform_filter as uniform_filter
from halotile._scipy.lines import uniform_filter1d as uniform_filter1d

__getattr__, __dir__ = _fallback.stand_in_for(__name__, _patch.NDIMAGE, takes_cupy=True)
