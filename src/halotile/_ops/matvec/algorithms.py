"""The algorithms of the matrix-vector product."""

from halotile._core.plan import Operation

OPERATION = Operation("matvec", [])
