"""The filter kernels that "auto" prefers on a GPU."""

from halotile._ops.filters.cuda.tuned import (
    columns,
    register_tile,
    slabs,
    sliding_window,
    staged,
    strips,
)

METHODS = [each.METHOD for each in (register_tile, sliding_window, strips, slabs, columns, staged)]
