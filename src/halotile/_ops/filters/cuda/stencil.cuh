// What the three strategies share: the array, its boundary, the mask, and where a sum goes.
//
//   -DINPUT, -DOUTPUT     element types, such as uint8 or float32; `Cell` between a blur's passes
//   -DSUM                 float32 or float64
//   -DAXES                1 to 3: how many of x, y and z the tiles have
//   -DMASK_X, _Y, _Z      the mask's widths. With 0 a width is an argument, and is not unrolled.
//   -DSKIP                1 leaves out cells beyond the array if `outside_weight` is 0; 2 NaN too
//   -DTHREADS             the most threads that a block will have
//
// Along each axis, output i is the sum over taps t of weight[t] times the cell at position i + t,
// and position `before` is the array's first cell.
//
// The grid is (tiles along x, tiles along y, tiles along z × the other axes of the array).
#pragma once
#include "../../../_cuda/elements.cuh"
#include "boundary.cuh"

#ifndef INPUT
#define INPUT float32
#endif
#ifndef OUTPUT
#define OUTPUT float32
#endif
#ifndef SUM
#define SUM float32
#endif
#ifndef AXES
#define AXES 2
#endif
#ifndef MASK_X
#define MASK_X 0
#endif
#ifndef MASK_Y
#define MASK_Y (AXES < 2)
#endif
#ifndef MASK_Z
#define MASK_Z (AXES < 3)
#endif
#ifndef SKIP
#define SKIP 0
#endif
#ifndef THREADS
#define THREADS 1024
#endif

#include "taps.cuh"

using Sum = SUM;

// A cell, or a weighted sum of cells. Where some are skipped, it also holds the weight in use.
#if SKIP
struct alignas(2 * sizeof(Sum)) Cell {
  Sum value, used;
  __device__ static Cell of(Sum value, Sum used) { return {value, used}; }
  __device__ void add(Sum weight, Cell c) { value += weight * c.value, used += weight * c.used; }
  __device__ Sum divided(Sum total) const { return value / (used / total); }
};
#else
struct Cell {
  Sum value;
  __device__ static Cell of(Sum value, Sum) { return {value}; }
  __device__ void add(Sum weight, Cell c) { value += weight * c.value; }
  __device__ Sum divided(Sum divisor) const { return divisor == 1 ? value : value / divisor; }
};
#endif

template <class T> __device__ __forceinline__ Cell cell_of(T element) {
  if constexpr (same<T, Cell>) {
    return element;
  } else {
    const Sum value = convert<Sum>(element);
    return SKIP == 2 && value != value ? Cell{} : Cell::of(value, 1);
  }
}

template <class T> __device__ __forceinline__ T element_of(Cell sum, Sum divisor) {
  if constexpr (same<T, Cell>) return sum;
  else return convert<T>(sum.divided(divisor));
}

struct Axis {
  int64 size, outputs, in_stride, out_stride;
  int taps, before;
  Boundary<int64> boundary;
  int64 first;  // the block's first output, and the first position that it reads

  // The positions here count from `first`.
  __device__ bool is_inside(int position) const { return uint64(first - before + position) < size; }
  __device__ bool has_output(int i) const { return first + i < outputs; }

  // The cell that a position reads, or OUTSIDE. A ragged tile also asks for some that nothing
  // needs.
  __device__ int64 cell(int position) const {
    const int64 p = first + position;
    if (is_inside(position)) return p - before;
    return p >= outputs + taps - 1 ? OUTSIDE : boundary.ghost(p - before, size);
  }
};

// An axis of the array that the tiles do not have.
struct Outer {
  int64 size, in_stride, out_stride;
};

struct Stencil {
  const INPUT* in;
  OUTPUT* out;
  const Taps& weights;  // [z][y][x]
  Cell outside;
  Sum divisor;  // with SKIP, the sum of all the weights
  Axis x, y, z;

  __device__ Cell load(int px, int py, int pz) const {
    const int64 cx = x.cell(px), cy = AXES > 1 ? y.cell(py) : 0, cz = AXES > 2 ? z.cell(pz) : 0;
    return (cx | cy | cz) < 0 ? outside : cell_of(in[offset(cx, cy, cz)]);
  }

  __device__ int64 offset(int64 cx, int64 cy, int64 cz) const {
    return cx * x.in_stride + (AXES > 1 ? cy * y.in_stride : 0) + (AXES > 2 ? cz * z.in_stride : 0);
  }

  __device__ bool is_inside(int px, int py, int pz) const {
    return x.is_inside(px) && (AXES < 2 || y.is_inside(py)) && (AXES < 3 || z.is_inside(pz));
  }

  __device__ bool has_output(int i, int j, int k) const {
    return x.has_output(i) && (AXES < 2 || y.has_output(j)) && (AXES < 3 || z.has_output(k));
  }

  __device__ void store(int i, int j, int k, Cell sum) const {
    out[(x.first + i) * x.out_stride + (AXES > 1 ? (y.first + j) * y.out_stride : 0) +
        (AXES > 2 ? (z.first + k) * z.out_stride : 0)] = element_of<OUTPUT>(sum, divisor);
  }

  // Calls visit(weight, tx, ty, tz) for each tap, in the order of the sum.
  template <class Visit> __device__ __forceinline__ void for_each_tap(Visit visit) const {
    int tap = 0;
#pragma unroll(MASK_Z ? MASK_Z : 1)
    for (int tz = 0; tz < z.taps; tz++)
#pragma unroll(MASK_Y ? MASK_Y : MASK_X == 1 ? 4 : 1)
      for (int ty = 0; ty < y.taps; ty++)
#pragma unroll(MASK_X ? MASK_X : 4)
        for (int tx = 0; tx < x.taps; tx++) visit(weights[tap++], tx, ty, tz);
  }
};

// This thread's place in its block, and the block's size, as constants on the axes not in use.
__device__ __forceinline__ int3 thread_in_block() {
  return make_int3(threadIdx.x, AXES > 1 ? threadIdx.y : 0, AXES > 2 ? threadIdx.z : 0);
}

__device__ __forceinline__ int3 block_size() {
  return make_int3(blockDim.x, AXES > 1 ? blockDim.y : 1, AXES > 2 ? blockDim.z : 1);
}

// Strides count elements.
struct AxisParams {
  int64 size, outputs, in_stride, out_stride;
  int taps, before, tile;
  Boundary<int64> boundary;

  __device__ Axis at(int64 block, int width) const {
    return {size,   outputs,  in_stride,   out_stride, width ? width : taps,
            before, boundary, block * tile};
  }
};

struct Params {
  const INPUT* source;
  OUTPUT* target;
  Sum outside_value, outside_weight, divisor;
  AxisParams x, y, z;
  Outer outers[4];
  int64 first_y, first_z;
  Taps weights;
};

// The stencil as this block sees it.
__device__ __forceinline__ Stencil stencil_of(const Params& params) {
  const INPUT* in = params.source;
  OUTPUT* out = params.target;
  // The outer axes run fastest along the grid's z, so that an image's channels meet in the cache.
  int64 rest = params.first_z + blockIdx.z;
#pragma unroll
  for (const Outer& outer : params.outers) {
    if (outer.size == 1) break;
    const int64 next = rest / outer.size, at = rest - next * outer.size;
    in += at * outer.in_stride, out += at * outer.out_stride, rest = next;
  }
  return {in,
          out,
          params.weights,
          Cell::of(params.outside_value, params.outside_weight),
          params.divisor,
          params.x.at(blockIdx.x, MASK_X),
          params.y.at(params.first_y + blockIdx.y, MASK_Y),
          params.z.at(rest, MASK_Z)};
}
