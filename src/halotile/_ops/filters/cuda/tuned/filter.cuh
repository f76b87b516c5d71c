// One pass of a filter as the tuned kernels see it: its arrays, its boundary and its taps.
//
//   -DCHANNELS      interleaved along x. A row is one run of cells, whose taps lie so far apart.
//   -DALIGNED       1 if the rows of both arrays are whole vectors, and start on one
//   -DDIVIDES       1 if the sums have a divisor, as those of a box do
//   -DRENORMALIZE   1 scales the sums at an edge by (all weights) / (weights inside the array)
//   -DTHREADS       in a block
//   -DBLOCKS        that a multiprocessor should hold, which limits a thread's registers
//
// Along each axis, output i is the sum over taps t of weight[t] times cell i + t - before.
#pragma once
#ifndef CHANNELS
#define CHANNELS 1
#endif
#ifndef ALIGNED
#define ALIGNED 0
#endif
#ifndef DIVIDES
#define DIVIDES 0
#endif
#ifndef RENORMALIZE
#define RENORMALIZE 0
#endif
#ifndef THREADS
#define THREADS 128
#endif
#ifndef BLOCKS
#define BLOCKS 1
#endif
#include "../../../../_cuda/divisor.cuh"
#include "../boundary.cuh"
#include "cell.cuh"
#include "../taps.cuh"

__device__ constexpr int round_up(int count, int multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

// The length of the fewest equal parts, of up to `most`, that cover `count`.
__device__ constexpr int even_part(int count, int most) {
  const int parts = round_up(count, most) / most;
  return round_up(count, parts) / parts;
}

// Rows that lie an odd number of vectors apart start in different banks of shared memory.
__device__ constexpr int odd_pitch(int cells) {
  return (round_up(cells, VECTOR) / VECTOR | 1) * VECTOR;
}

// `first + count * stride`, in one instruction if `count` is a constant. The compiler would spread
// the 64-bit product over several.
template <class T> __device__ __forceinline__ T* stepped(T* first, int count, int stride) {
  T* moved;
  asm("mad.wide.s32 %0, %1, %2, %3;"
      : "=l"(moved)
      : "r"(count), "r"(stride * int(sizeof(T))), "l"(first));
  __builtin_assume(__isGlobal(moved));
  return moved;
}

struct Axis {
  int64 in_stride, out_stride;
  int size, outputs, taps, before;
  Boundary<int> boundary;
  Divisor tiles;

  // The cell that an index reads, or OUTSIDE.
  __device__ int cell(int index) const {
    return unsigned(index) < size ? index : boundary.ghost(index, size);
  }

  // The outputs from `head` up to `tail` have no ghost cell in their windows.
  __device__ int head() const { return min(before, outputs); }
  __device__ int tail() const { return max(size + before - taps + 1, head()); }
  __device__ bool is_inner(int first, int last) const { return first >= head() && last < tail(); }

  // Those outputs are of one kind, and every other is of its own.
  __device__ int kind(int output) const {
    return min(output, head()) + max(output - tail() + 1, 0);
  }
  __device__ int kinds() const { return head() + 1 + outputs - tail(); }
};

// An axis that is not filtered, and that tiles do not span.
struct Batch {
  int64 in_stride, out_stride;
  Divisor size;
};

// A tile's place in the grid, and the arrays of its item of the batch.
struct Place {
  int x, y, z;
  const INPUT* in;
  OUTPUT* out;
};

struct Filter {
  const INPUT* source;
  OUTPUT* target;
  Axis x, y, z;
  Batch batch[2];
  Sum outside_value, outside_weight;  // of a ghost cell under CONSTANT
  Sum divisor, reciprocal;            // of every sum. With OMIT, the divisor is all the weights.
  int scales;                         // where those for RENORMALIZE start among the taps

  __device__ Cell outside() const { return Cell::of(outside_value, outside_weight); }
  __device__ int in_length() const { return x.size * CHANNELS; }
  __device__ int out_length() const { return x.outputs * CHANNELS; }

  // Tiles are numbered with x fastest, so that neighbours share their halos in the L2 cache.
  __device__ Place place(int number) const {
    Place at = {x.tiles.peel(number), y.tiles.peel(number), z.tiles.peel(number)};
    const int inner = batch[0].size.peel(number), outer = number;
    at.in = source + inner * batch[0].in_stride + outer * batch[1].in_stride;
    at.out = target + inner * batch[0].out_stride + outer * batch[1].out_stride;
    return at;
  }

  // The start of the plane that an index along z reads, or null for one of ghost cells.
  __device__ const INPUT* plane(const INPUT* first, int index) const {
    const int cell = z.cell(index);
    return cell == OUTSIDE ? nullptr : first + cell * z.in_stride;
  }

  // The cell of a row that an index into its interleaved channels reads, or OUTSIDE.
  __device__ int column(int index) const {
    if (unsigned(index) < in_length()) return index;
    const int pixel = (index < 0 ? index - (CHANNELS - 1) : index) / CHANNELS, cell = x.cell(pixel);
    return cell == OUTSIDE ? OUTSIDE : index + (cell - pixel) * CHANNELS;
  }

  // Turns N sums into results. A product with the reciprocal, corrected by its remainder, is the
  // rounded quotient. The remainder of Inf is NaN, which fmax drops.
  template <int N> __device__ void divide(Cell* sums) const {
#if OMIT
    if (same<OUTPUT, Cell>) return;
#pragma unroll
    for (int i = 0; i < N; i++)
      if (sums[i].used != divisor || divisor == 0)
        sums[i].value = sums[i].value / sums[i].used * divisor;
#else
    if (!DIVIDES) return;
#pragma unroll
    for (int i = 0; i < N; i++) {
      const Sum rough = sums[i].value * reciprocal;
      const Sum remainder = fmax(fma(-rough, divisor, sums[i].value), Sum(-3e38));
      sums[i].value = fma(remainder, reciprocal, rough);
    }
#endif
  }

  // Renormalizes the results that a thread holds: M rows from `row` of the plane `depth` on,
  // each of N cells that lie GAP apart. The scales follow the taps, one for each kind of
  // output: z's, y's and x's if the kernel is SEPARABLE, and otherwise as a table [z][y][x].
  template <int M, int N, int GAP, bool SEPARABLE = false>
  __device__ void renormalize(Cell* results, const Taps& taps, int first, int row,
                              int depth) const {
    if (!RENORMALIZE) return;
    const bool is_inner = x.is_inner(first / CHANNELS, (first + (N - 1) * GAP) / CHANNELS) &&
                          y.is_inner(row, row + M - 1) && z.is_inner(depth, depth);
    if (is_inner) return;
    const int plane = z.kind(depth);
#pragma unroll
    for (int r = 0; r < M; r++) {
      const int line = y.kind(min(row + r, y.outputs - 1));
#pragma unroll
      for (int c = 0; c < N; c++) {
        const int pixel = x.kind(min((first + c * GAP) / CHANNELS, x.outputs - 1));
        Sum& value = results[r * N + c].value;
        if constexpr (SEPARABLE) {
          const int lines = scales + z.kinds(), pixels = lines + y.kinds();
          value *= taps[scales + plane] * taps[lines + line] * taps[pixels + pixel];
        } else {
          value *= taps[scales + (plane * y.kinds() + line) * x.kinds() + pixel];
        }
      }
    }
  }
};
