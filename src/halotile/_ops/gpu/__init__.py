"""Calls on a GPU, real or emulated: how one is recorded, and then replayed."""
