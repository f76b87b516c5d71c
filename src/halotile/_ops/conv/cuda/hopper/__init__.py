"""Dense layers on Hopper: one kernel on TMA and `wgmma`, and the passes that feed it."""

from halotile._ops.conv.cuda.hopper import wgmma

METHODS = wgmma.METHODS
