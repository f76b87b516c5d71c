"""`halotile.ndimage` on CuPy arrays, by the rules of `cupyx.scipy.ndimage`."""
