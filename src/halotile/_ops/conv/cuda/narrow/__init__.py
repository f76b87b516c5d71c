"""Layers with few channels in a group."""

from halotile._core.plan import Method

METHODS: list[Method] = []
