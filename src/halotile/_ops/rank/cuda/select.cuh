// Any rank of a window that can be read many times, with no memory of its own.
//
// One reading finds the least and the greatest key. Each further one halves the range that holds
// the result, and shrinks it to keys that occur.
#pragma once

#include "cells.cuh"

enum Statistic { MINIMUM, MAXIMUM, MEDIAN, FIXED_RANK };

struct Wanted {
  int statistic, rank, omits_nan;
};

// `each(visit)` calls `visit` with the key of each of the window's cells.
template <class Each> __device__ Key select(const Wanted& wanted, Key nan, Each each) {
  Key low = MAGNITUDE, high = ~MAGNITUDE;
  int count = 0;
  each([&](Key key) {
    if (IS_FLOAT && wanted.omits_nan && key == nan) return;
    low = min(low, key), high = max(high, key), ++count;
  });
  if (IS_FLOAT && (count == 0 || low == nan || high == nan)) return nan;
  if (wanted.statistic == MINIMUM) return low;
  if (wanted.statistic == MAXIMUM) return high;

  // An omitted NaN lies above `high`, so it needs no test from here on.
  const int rank = wanted.statistic == MEDIAN ? count / 2 : wanted.rank;
  while (low < high) {
    const Key middle = (low & high) + ((low ^ high) >> 1);  // their mean, which cannot overflow
    Key below = low, above = high;
    count = 0;
    each([&](Key key) {
      if (key <= middle) below = max(below, key), ++count;
      else above = min(above, key);
    });
    if (count > rank) high = below;
    else low = above;
  }
  return low;
}
