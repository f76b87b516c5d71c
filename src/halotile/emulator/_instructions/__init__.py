"""One small function for each instruction. Importing this package enters them all in the table."""

from halotile.emulator._instructions import (  # noqa: F401
    atomic,
    bits,
    compare,
    control,
    convert,
    copies,
    floating,
    integer,
    matrix,
    mbarrier,
    memory,
    warp,
    wgmma,
)
