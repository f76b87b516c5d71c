// Cells as keys, and where they lie. keys.py says why kernels compare keys, and cells.py fills the
// structs.
//
//   -DCELL           the integer type that holds a cell's bits
//   -DINFINITY_BITS  those of +Inf, or 0 if cells are integers
#pragma once

#include "../../../_cuda/divisor.cuh"
#include "../../../_cuda/elements.cuh"

#ifndef CELL
#define CELL int32
#define INFINITY_BITS 0x7f800000
#endif

template <int BYTES> struct Signed {
  using Type = int32;
};
template <> struct Signed<8> {
  using Type = int64;
};

using Cell = CELL;
using Key = Signed<sizeof(Cell)>::Type;

constexpr int THREADS = 256;
constexpr int BATCH_AXES = 4;
constexpr bool IS_FLOAT = INFINITY_BITS != 0;
constexpr Key MAGNITUDE = ~0ull >> (65 - 8 * sizeof(Cell));  // the bits below the sign
constexpr Key BIAS = Cell(-1) > 0 ? ~MAGNITUDE : 0;          // makes an unsigned cell's key signed
constexpr int64 OUTSIDE = -(1ll << 60);  // an offset that stays negative when others are added

// Turns the bits of a float that is not NaN into its key, and back.
__device__ __forceinline__ Key mirrored(Key bits) {
  return bits ^ ((bits >> (8 * sizeof(Key) - 1)) & MAGNITUDE);
}

enum Boundary { CONSTANT, REFLECT, MIRROR, NEAREST, WRAP, RENORMALIZE };

struct Axis {
  int64 size, stride;
  int before, boundary;

  // The offset of the cell that a position of the padded axis reads, or OUTSIDE.
  __device__ int64 offset(int64 position) const {
    const int64 index = position - before;
    return uint64(index) < uint64(size) ? index * stride : ghost_offset(index);
  }

  __device__ __noinline__ int64 ghost_offset(int64 index) const {
    if (boundary == CONSTANT || boundary == RENORMALIZE) return OUTSIDE;
    if (boundary == NEAREST) return index < 0 ? 0 : (size - 1) * stride;
    const int repeated = boundary == REFLECT;  // whether the cell at the edge comes twice
    const int64 period = boundary == WRAP ? size : max(1ll, 2 * (size - 1 + repeated));
    if (index < 0) index += period;
    if (uint64(index) >= uint64(period)) index = (index % period + period) % period;
    return (index < size ? index : period - repeated - index) * stride;
  }
};

struct BatchAxis {
  Divisor size;
  int64 stride;
};

// x and the result, which have the same strides. If there are several channels, lines are dense.
struct Arrays {
  const Cell* source;
  Cell* target;
  Axis z, y, x;
  BatchAxis batch[BATCH_AXES];
  int64 fill, nan;  // keys, before BIAS
  int channels;

  __device__ int64 image_offset(int image) const {
    int64 offset = 0;
#pragma unroll
    for (int n = 0; n < BATCH_AXES; ++n) {
      if (image > 0) offset += batch[n].size.peel(image) * batch[n].stride;
    }
    return offset;
  }

  __device__ Key fill_key() const { return Key(uint64(Cell(fill)) + uint64(BIAS)); }

  // `cell` is a Cell, widened.
  __device__ Key key_of(Key cell) const {
    if constexpr (!IS_FLOAT) return Key(uint64(cell) + uint64(BIAS));
    return (cell & MAGNITUDE) > Key(INFINITY_BITS) ? Key(nan) : mirrored(cell);
  }
};

__device__ __forceinline__ Cell cell_of(Key key) {
  if constexpr (IS_FLOAT) return mirrored(key);
  else return Cell(uint64(key) - uint64(BIAS));
}
