"""The algorithms of the matrix-vector product."""

from halotile._core.plan import Operation
from halotile._ops.matvec.cpu import by_columns, by_rows
from halotile._ops.matvec.cuda import plans

OPERATION = Operation("matvec", [by_rows.METHOD, by_columns.METHOD, *plans.METHODS])
