"""Seeing how a call will be tiled, and tuning it."""
