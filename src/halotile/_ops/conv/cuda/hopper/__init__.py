"""Layers on the TMA and wgmma of sm_90."""

from halotile._core.plan import Method

METHODS: list[Method] = []
