// What one warp of narrow_mma.cu does with a patch: it multiplies a strip, and stores it.
#pragma once
#include "products.cuh"
#include "slab.cuh"

constexpr int SUMS = 4 * MMA_ROWS * MMA_CHANNELS;  // of a lane
constexpr bool WHOLE_UNITS = UNIT_BYTES == 16;     // each is a row of a matrix for ldmatrix
constexpr int SPAN_Y = (MMA_ROWS - 1) * STRIDE_Y + (TAPS_Y - 1) * DILATION_Y + 1;

// The stack that is this row of a fragment. If PLANAR, a lane gets rows 2t, 2t + 1, 2t + 8 and
// 2t + 9, which become stacks 4t to 4t + 3. Half of the lanes take them in the other order, so that
// the eight rows of a matrix still differ modulo 8, and meet different banks.
__device__ __forceinline__ int stack_of_row(int row) {
  if (!PLANAR) return row;
  const int t = row % 8 / 2;
  return 4 * t + 2 * (row / 8 ^ t / 2) + row % 2;
}

// Whether no earlier row of taps has met the cells that this one meets for output row `m`.
__device__ constexpr bool meets_first(int tap_y, int m) {
  for (int later = m + 1; later < MMA_ROWS; later++) {
    const int rows = (later - m) * STRIDE_Y;
    if (rows % DILATION_Y == 0 && rows / DILATION_Y <= tap_y) return false;
  }
  return true;
}

template <class T> __device__ __forceinline__ T shared_value(unsigned address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

// Its place in a tile.
struct Stack {
  int plane, row, column;

  __device__ Stack(const Params& params, int index) {
    column = params.columns.peel(index);
    row = params.bands.peel(index) * MMA_ROWS;
    plane = index;
  }
};

// One output's sum, from its own group alone.
__device__ __forceinline__ float plain_sum(const Params& params, Corner corner, Stack at,
                                           int channel) {
  const int first_input = params.group_outputs.quotient(channel) * params.group_inputs;
  const INPUT* weights =
      params.weights + int64(channel) * params.weight_pitch + first_input % params.bundle_inputs;
  float total = 0;
#pragma unroll 1
  for (int tap = 0; tap < TAPS_Y * params.row_taps; tap++) {
    int tap_z = tap / TAPS_Y;
    const int tap_y = tap % TAPS_Y, tap_x = params.x_taps.peel(tap_z);
    const int z =
        (corner.front + at.plane) * params.z_stride + tap_z * params.z_dilation - params.z.before;
    const int y = (corner.top + at.row) * STRIDE_Y + tap_y * DILATION_Y - params.y.before;
    const int x = (corner.left + at.column) * params.x_stride.value + tap_x * params.x_dilation -
                  params.x.before;
    const bool exists = (unsigned(z) < params.z.size) & (unsigned(y) < params.y.size) &
                        (unsigned(x) < params.x.size);
    const INPUT* cells = params.source + params.in_strides.of(corner.volume, z, y, x);
    const INPUT* row = weights + tap_y * params.tap_row_pitch + tap / TAPS_Y * params.tap_pitch;
#pragma unroll 1
    for (int c = 0; c < params.group_inputs; c++)
      total += (exists ? widen(cells[(first_input + c) * params.in_strides.channel]) : 0) *
               widen(row[c]);
  }
  return total;
}

using Sums = float[MMA_ROWS][MMA_CHANNELS][4];
using Cells = Fragment<4, true>;

struct Warp {
  const Params& params;
  const int lane = threadIdx.x % WARP, g = lane / 4, t = lane % 4;
  int first_strip = threadIdx.x / WARP;
  const int part_index = params.slab_parts.peel(first_strip);
  const Part part;
  Sums sums;
  TinyValues tiny;

  __device__ Warp(const Slab& slab) : params(slab.params), part(slab.part(part_index)) {}

  __device__ float& sum(int i) { return sums[i / 4 / MMA_CHANNELS][i / 4 % MMA_CHANNELS][i % 4]; }

  // Which row of the part's weights, and which stack of the strip, sums[m][n][e] belongs to.
  __device__ int row_of(int n, int e) const {
    return PLANAR ? 8 * (n / 2 * 2 + e / 2) + g : 8 * n + 2 * t + e % 2;
  }
  __device__ int stack_of(int n, int e) const {
    return stack_of_row(PLANAR ? 8 * (n % 2) + 2 * t + e % 2 : 8 * (e / 2) + g);
  }

  __device__ float bias_of(int row) const { return shared_at<float>(0)[part_index * PART + row]; }

  __device__ unsigned weights_of(int row, int buffer) const {
    return address_at(params.shared.weights + (CHUNKED ? buffer : 0)) +
           (part_index * PART + row) * params.row_pitch;
  }

  // The address of the first cell that a stack reads. One that does not exist reads zeros.
  __device__ unsigned window_of(Corner corner, int index, int buffer) const {
    const Stack stack(params, index);
    if (stack.plane >= corner.planes(params)) return BEYOND;
    return address_at(params.shared.patch + buffer) +
           stack.plane * (VOLUME ? params.z_stride : 1) * params.z.pitch +
           stack.row * STRIDE_Y * params.y.pitch +
           stack.column * (params.x_stride.value * params.x.pitch + params.x_gap) +
           part.bundle * params.bundle_units.value * UNIT_BYTES;
  }

  __device__ void clear() {
#pragma unroll
    for (int i = 0; i < SUMS; i++) sum(i) = 0;
    tiny = {};
  }

  // The product's left operand wants its four matrices down and then across, and a pair of right
  // operands across and then down. Units past the last tap read zeros: a cell there might be NaN.
  __device__ __forceinline__ void multiply(Corner corner, int strip, int buffer) {
    const int first = lane / 8 % 2, second = lane / 16;
    const int cell_half = PLANAR ? second : first, cell_k = PLANAR ? first : second;
    const int weight_half = PLANAR ? first : second, weight_k = PLANAR ? second : first;
    const unsigned zeros = address_at(params.shared.zeros);
    const unsigned* units =
        shared_at<unsigned>(params.shared.units) + (WHOLE_UNITS ? cell_k : t / 2);
    unsigned weights = weights_of(8 * weight_half + lane % 8, buffer) + 16 * weight_k, windows[2];
#pragma unroll
    for (int half = 0; half < 16 / UNIT_BYTES; half++) {
      const int row = WHOLE_UNITS ? 8 * cell_half + lane % 8 : 8 * half + g;
      windows[half] = window_of(corner, 16 * strip + stack_of_row(row), buffer);
      if (!WHOLE_UNITS) windows[half] += 4 * (t % 2);
    }

    __builtin_assume(params.steps > 0);
#pragma unroll 1
    for (int step = 0; step < params.steps; step++, units += STEP_UNITS, weights += 32) {
      const unsigned offsets[] = {units[0], WHOLE_UNITS ? 0 : units[2]};
      const auto load_cells = [&](unsigned (&to)[4], int row) {
        const auto address = [&](int half, int k) {
          return min(windows[half] + offsets[k] + row * params.y.pitch, zeros);
        };
        if constexpr (WHOLE_UNITS) {
          load_matrices(to, address(0, 0));
        } else {
#pragma unroll
          for (int i = 0; i < 4; i++)
            to[i] = shared_value<unsigned>(PLANAR ? address(i / 2, i % 2) : address(i % 2, i / 2));
        }
      };
      // Tensor cores truncate as they add, so float32 sums stay there for only one step.
      Cells cells[SPAN_Y];
      Sums fresh = {};
      unrolled_for<0, TAPS_Y>([&](auto tap) {
        constexpr int TAP_Y = decltype(tap)::value;
        unrolled_for<0, MMA_ROWS>([&](auto row) {
          constexpr int M = decltype(row)::value, ROW = M * STRIDE_Y + TAP_Y * DILATION_Y;
          if constexpr (meets_first(TAP_Y, M))
            load_cells(cells[ROW].words, ROW), cells[ROW].split(tiny);
        });
        add_tap_row(SPLITS ? fresh : sums, cells + TAP_Y * DILATION_Y,
                    weights + 32 * TAP_Y * params.steps, weight_half);
      });
#pragma unroll
      for (int i = 0; i < SUMS * SPLITS; i++)
        sum(i) += fresh[i / 4 / MMA_CHANNELS][i / 4 % MMA_CHANNELS][i % 4];
    }
  }

  __device__ __forceinline__ void add_tap_row(Sums& to, const Cells* cells, unsigned weights,
                                              int weight_half) {
#pragma unroll
    for (int n = 0; n + 1 < MMA_CHANNELS; n += 2) {
      Fragment<4, false> pair;
      load_matrices(pair.words, weights + 8 * n * params.row_pitch), pair.split(tiny);
#pragma unroll
      for (int i = 0; i < 2 * MMA_ROWS; i++) {
        const int m = i / 2, half = i % 2;
        if (PLANAR) add_product(to[m][n + half], pair, cells[m * STRIDE_Y], half);
        else add_product(to[m][n + half], cells[m * STRIDE_Y], pair, half);
      }
    }
    if constexpr (MMA_CHANNELS % 2) {
      constexpr int LAST = MMA_CHANNELS - 1;
      Fragment<2, false> last;
      load_matrices(last.words, weights + 8 * (LAST - weight_half) * params.row_pitch);
      last.split(tiny);
#pragma unroll
      for (int m = 0; m < MMA_ROWS; m++) add_product(to[m][LAST], cells[m * STRIDE_Y], last, 0);
    }
  }

  // A NaN or an Inf in one group meets the zeros beside another's weights, and can only ever make
  // a NaN there. So each sum that is not finite is taken again, on plain cores.
  __device__ __forceinline__ void repair(Corner corner, int strip) {
    const auto plain = [&](int i) {
      const int n = i / 4 % MMA_CHANNELS, channel = channel_of_row(row_of(n, i % 4));
      Stack at(params, 16 * strip + stack_of(n, i % 4));
      at.row += i / 4 / MMA_CHANNELS;
      const bool exists = at.plane < corner.planes(params) && channel < part.channels;
      return exists ? plain_sum(params, corner, at, part.channel + channel) : 0;
    };
    ::repair<SUMS>([&](int i) -> float& { return sum(i); }, tiny.any_in_warp(), plain);
  }

  // N neighbouring outputs in each row of a stack. `value(m, i)` is the i-th sum of row m.
  template <int N, class Sums> __device__ __forceinline__ void store_runs(Corner corner, int index,
                                                                          int channel,
                                                                          Sums value) const {
    const Stack stack(params, index);
    const TensorStrides& strides = params.out_strides;
    const int top = corner.top + stack.row, left = corner.left + stack.column;
    const bool exists = (stack.plane < corner.planes(params)) & (left < params.x.outputs) &
                        (channel < part.channels);
    const int rows = exists ? params.y.outputs - top : 0;
    const int64 first = strides.of(corner.volume, corner.front + stack.plane, top, left) +
                        (part.channel + channel) * (N > 1 && !PLANAR ? 1 : strides.channel);
    OUTPUT* out = params.out + first;
    const OUTPUT* residuals = params.epilogue.residual + first;
    const auto slope_of = [&](int i) {
      return exists ? params.epilogue.slope_of(part.channel + channel + (PLANAR ? 0 : i)) : 0;
    };
    float runs[MMA_ROWS][N];
#pragma unroll
    for (int i = 0; i < MMA_ROWS * N; i++) runs[i / N][i % N] = value(i / N, i % N);
#pragma unroll
    for (int m = 0; m < MMA_ROWS; m++, out += strides.row, residuals += strides.row)
      finish_run(out, residuals, m < rows, runs[m], slope_of);
  }

  // Fragments FIRST and on.
  template <int FIRST = 0> __device__ __forceinline__ void store(Corner corner, int strip) const {
    constexpr int COUNT = PLANAR ? 2 : fragments_in_run(FIRST);
    constexpr int N = STORE_RUN < 2 * COUNT ? STORE_RUN : 2 * COUNT;
#pragma unroll
    for (int piece = 0; piece < 4 * COUNT; piece += N) {
      const int half = piece / (2 * COUNT), start = piece % (2 * COUNT);
      const auto value = [&](int m, int i) {
        const int n = (start + i) / 2, e = 2 * half + (start + i) % 2;
        const float bias = bias_of(row_of(FIRST + n, e));
        if constexpr (PLANAR)
          return bias + (t < 2 ? +sums[m][FIRST + n][e] : +sums[m][FIRST + 1 - n][e]);
        else return bias + sums[m][FIRST + n][e];
      };
      const int stack = PLANAR ? 4 * t + start : 8 * half + g;
      const int channel = PLANAR ? 8 * (FIRST + half) + g : 8 * FIRST + 2 * COUNT * t + start;
      store_runs<N>(corner, 16 * strip + stack, channel, value);
    }
    if constexpr (FIRST + COUNT < MMA_CHANNELS) store<FIRST + COUNT>(corner, strip);
  }
};
