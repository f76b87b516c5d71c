"""The arithmetic of tile sizes."""


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def even_part(count: int, most: int) -> int:
    """The length of the fewest equal parts, of up to `most`, that cover a positive `count`."""
    return ceil_div(count, ceil_div(count, most))


def odd_multiple(count: int, unit: int) -> int:
    """The least that is at least `count`. Rows so far apart do not crowd into a few cache sets."""
    return (ceil_div(count, unit) | 1) * unit


def power_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def power_below(count: int) -> int:
    """The greatest power of two that is at most `count`, or else 1."""
    return 1 << (max(count, 1).bit_length() - 1)
