// The one boundary rule, as boundary.py's `Span.cells` has it.
#pragma once

constexpr int OUTSIDE = -1;  // no cell: the caller's own value stands in
enum Rule : int { CONSTANT, NEAREST, PERIODIC };

template <class Index> struct Boundary {
  Index period, turn;  // within a period, an index past the array reads cell `turn - index`
  Rule rule;

  // The cell that an index outside an axis of `size` cells reads, or OUTSIDE.
  __device__ Index ghost(Index index, Index size) const {
    if (rule == CONSTANT) return OUTSIDE;
    if (rule == NEAREST) return index < 0 ? 0 : size - 1;
    index += index < 0 ? period : index < period ? 0 : -period;
    if (index < 0 || index >= period) {  // the window or the tile is longer than the axis,
      index = int(index) % int(period);  // which is then short
      if (index < 0) index += period;
    }
    return index < size ? index : turn - index;
  }
};
