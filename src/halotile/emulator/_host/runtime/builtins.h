// The names that a .cu file has without including anything, and that a .cpp file has not.
#pragma once

#include <assert.h>
#include <ctype.h>
#include <device_launch_parameters.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>

// These are templates so that they give way to a program's own, and to those of a newer C library.
template <class Left, class Right> auto min(Left left, Right right) -> decltype(left * right) {
  using Common = decltype(left * right);
  return Common(right) < Common(left) || left != left ? right : left;
}
template <class Left, class Right> auto max(Left left, Right right) -> decltype(left * right) {
  using Common = decltype(left * right);
  return Common(right) > Common(left) || left != left ? right : left;
}
template <class = void> double rsqrt(double value) { return 1 / sqrt(value); }
template <class = void> float rsqrtf(float value) { return 1 / sqrt(double(value)); }
template <class = void> double normcdf(double value) { return erfc(-value * M_SQRT1_2) / 2; }
template <class = void> float normcdff(float value) { return normcdf(double(value)); }

// The headers of device code are left out on the host, but a program may still name their parts.
namespace cooperative_groups {
class thread_group;
class thread_block;
class grid_group;
class coalesced_group;
template <unsigned Size, class Parent = void> class thread_block_tile;
}  // namespace cooperative_groups
namespace nvcuda {
namespace wmma {}
}  // namespace nvcuda
namespace cub {}
