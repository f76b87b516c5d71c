"""Rank filters on a GPU."""
