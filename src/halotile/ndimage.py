"""`scipy.ndimage`, with its filters and morphology on halotile. Other names come from SciPy.

A CuPy array is filtered on its GPU by the rules of `cupyx.scipy.ndimage`. With one, the other
names go to cupyx.
"""

from halotile._scipy import fallback as _fallback
from halotile._scipy import patch as _patch
from halotile._scipy.binary import binary_closing as binary_closing
from halotile._scipy.binary import binary_dilation as binary_dilation
from halotile._scipy.binary import binary_erosion as binary_erosion
from halotile._scipy.binary import binary_opening as binary_opening
from halotile._scipy.derivatives import gaussian_gradient_magnitude as gaussian_gradient_magnitude
from halotile._scipy.derivatives import gaussian_laplace as gaussian_laplace
from halotile._scipy.derivatives import laplace as laplace
from halotile._scipy.derivatives import prewitt as prewitt
from halotile._scipy.derivatives import sobel as sobel
from halotile._scipy.grey import black_tophat as black_tophat
from halotile._scipy.grey import grey_closing as grey_closing
from halotile._scipy.grey import grey_dilation as grey_dilation
from halotile._scipy.grey import grey_erosion as grey_erosion
from halotile._scipy.grey import grey_opening as grey_opening
from halotile._scipy.grey import morphological_gradient as morphological_gradient
from halotile._scipy.grey import white_tophat as white_tophat
from halotile._scipy.kernels import convolve as convolve
from halotile._scipy.kernels import correlate as correlate
from halotile._scipy.lines import convolve1d as convolve1d
from halotile._scipy.lines import correlate1d as correlate1d
from halotile._scipy.lines import gaussian_filter as gaussian_filter
from halotile._scipy.lines import gaussian_filter1d as gaussian_filter1d
from halotile._scipy.lines import uniform_filter as uniform_filter
from halotile._scipy.lines import uniform_filter1d as uniform_filter1d
from halotile._scipy.ranks import maximum_filter as maximum_filter
from halotile._scipy.ranks import maximum_filter1d as maximum_filter1d
from halotile._scipy.ranks import median_filter as median_filter
from halotile._scipy.ranks import minimum_filter as minimum_filter
from halotile._scipy.ranks import minimum_filter1d as minimum_filter1d
from halotile._scipy.ranks import percentile_filter as percentile_filter
from halotile._scipy.ranks import rank_filter as rank_filter

__getattr__, __dir__ = _fallback.stand_in_for(__name__, _patch.NDIMAGE, takes_cupy=True)
