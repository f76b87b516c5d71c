"""Rank filters: the minimum, the maximum, the median or any other rank of each window."""
