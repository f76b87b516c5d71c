"""Rank filters on the CPU."""
