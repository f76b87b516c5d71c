// How a block of narrow_mma.cu fills its shared memory.
#pragma once
#include "narrow_mma.cuh"

struct Part {
  int bundle;    // in the slab
  int channel;   // the first output, in the layer
  int channels;  // how many from there on exist
};

using Unit = Pack<unsigned, UNIT_BYTES / 4>;

// The channels of one pixel, out of the runs that hold LOAD_RUN pixels.
template <int RUNS>
__device__ __forceinline__ Unit unit_of(const Run<INPUT, LOAD_RUN> (&runs)[RUNS], int pixel) {
  const auto place = [&](int c) { return INTERLEAVED ? pixel * RUNS + c : c * LOAD_RUN + pixel; };
  const auto word = [&](int c) {
    return c < RUNS ? runs[place(c) / LOAD_RUN].words[place(c) % LOAD_RUN * sizeof(INPUT) / 4] : 0;
  };
  const auto half = [&](int c) { return place(c) % LOAD_RUN % 2 ? 0x32 : 0x10; };
  Unit unit;
#pragma unroll
  for (int w = 0; w < UNIT_BYTES / 4; w++) {
    if constexpr (sizeof(INPUT) == 4) unit.at[w] = word(w);
    else
      unit.at[w] =
          __byte_perm(word(2 * w), word(2 * w + 1), half(2 * w) | (half(2 * w + 1) + 0x44) << 8);
  }
  return unit;
}

// A block's channels.
struct Slab {
  const Params& params;
  int first_bundle, first_part;

  __device__ Slab(const Params& params, int index) : params(params) {
    first_part = params.bundle_slabs.peel(index) * params.slab_bundle_parts.value;
    first_bundle = index * params.slab_bundles;
  }

  __device__ Part part(int index) const {
    const int within = (first_part + params.slab_bundle_parts.peel(index)) * PART;
    const int bundle = first_bundle + index;
    return {index, bundle * params.bundle_outputs + within,
            bundle < params.bundles ? params.bundle_outputs - within : 0};
  }

  // How many outputs it has. They are neighbours, since one of several bundles has all their parts.
  __device__ int channels() const {
    const int bundles = min(params.slab_bundles, params.bundles - first_bundle);
    return bundles * min(params.slab_bundle_parts.value * PART, part(0).channels);
  }

  __device__ int column_offset(int column) const {
    return column * params.x.pitch + params.x_stride.quotient(column) * params.x_gap;
  }

  __device__ void write_tables() const {
#pragma unroll 1
    for (int entry = threadIdx.x; entry < params.steps * STEP_UNITS; entry += blockDim.x) {
      int tap = entry;
      const int unit = params.bundle_units.peel(tap);
      const bool exists = tap < params.row_taps;
      const int across = column_offset(params.x_taps.peel(tap) * params.x_dilation);
      shared_at<unsigned>(params.shared.units)[entry] =
          exists ? tap * params.z_dilation * params.z.pitch + across + unit * UNIT_BYTES : BEYOND;
    }
    if (threadIdx.x == 0) *shared_at<uint4>(params.shared.zeros) = {};
  }

  __device__ void load_biases() const {
#pragma unroll 1
    for (unsigned row = threadIdx.x; row < params.slab_parts.value * PART; row += blockDim.x) {
      const Part own = part(row / PART);
      const int channel = channel_of_row(row % PART);
      shared_at<float>(0)[row] =
          channel < own.channels ? params.epilogue.bias_of(own.channel + channel) : 0;
    }
  }

  // Four lanes take a row, 16 bytes at a time.
  __device__ void load_weights(int chunk, int buffer) const {
    const int first_input = chunk * params.bundle_units.value * UNIT;
#pragma unroll 1
    for (unsigned row = threadIdx.x / 4; row < params.slab_parts.value * PART;
         row += blockDim.x / 4) {
      const Part own = part(row / PART);
      const int channel = channel_of_row(row % PART);
      const INPUT* from = params.weights + int64(own.channel + channel) * params.weight_pitch;
      const unsigned to = address_at(params.shared.weights + buffer) + row * params.row_pitch;
#pragma unroll 1
      for (int piece = threadIdx.x % 4; piece < 2 * params.steps; piece += 4) {
        bool exists = channel < own.channels;
        int k = 16 / sizeof(INPUT) * piece;
        if constexpr (UNIT_BYTES == 16) {
          int tap = piece;
          const int input = first_input + params.bundle_units.peel(tap) * UNIT;
          exists &= (tap < params.row_taps) & (input < params.tap_pitch);
          k = tap * params.tap_pitch + input;
        }
        const INPUT* first = exists ? from + k : params.weights;
#pragma unroll
        for (int tap_y = 0; tap_y < TAPS_Y; tap_y++)
          copy_async(to + 16 * piece + 32 * tap_y * params.steps,
                     first + tap_y * params.tap_row_pitch, exists);
      }
    }
  }

  // A thread keeps to one unit of one run of columns, and goes down the rows.
  __device__ void load_patch(Corner corner, int chunk, int buffer) const {
    const TensorStrides& strides = params.in_strides;
    const int first = first_bundle * params.bundle_inputs + chunk * params.slab_units.value * UNIT;
    const int end = min(first_bundle + params.slab_bundles, params.bundles) * params.bundle_inputs;
    const int left = corner.left * params.x_stride.value - params.x.before;
#pragma unroll 1
    for (int index = threadIdx.x;; index += blockDim.x) {
      int row = index, unit, run;
      if (GATHER) run = params.row_runs.peel(row), unit = params.slab_units.peel(row);
      else unit = params.slab_units.peel(row), run = params.row_runs.peel(row);
      if (row >= params.row_step) break;
      const int channel = first + unit * UNIT, in_x = (left & -LOAD_RUN) + run * LOAD_RUN;
      const int top = corner.top * STRIDE_Y - params.y.before;
      const int front = VOLUME ? corner.front * params.z_stride - params.z.before : corner.front;
      const Column column{
          params.source + strides.of(corner.volume, front, top, in_x) + channel * strides.channel,
          params.shared.patch + buffer + unit * UNIT_BYTES,
          in_x - left,
          front,
          top,
          VOLUME ? params.z.patch : corner.planes(params),
          unsigned(in_x) < params.x.size ? end - channel : 0};
      if constexpr (GATHER) gather_column(column, row);
      else copy_column(column, row);
    }
  }

  struct Column {
    const INPUT* from;  // in the patch's first row
    int to, index;      // its unit's offset in the patch's first cell, and its place along a row
    int front, top, planes;
    int channels;  // how many exist, from its first on
  };

  // How many rows of the input a column may read in the patch's plane `n`.
  __device__ unsigned height_of(Column column, int n) const {
    const bool exists = !VOLUME || unsigned(column.front + n) < params.z.size;
    return exists && column.channels > 0 ? params.y.size : 0;
  }

  // Channels are neighbours, and each unit is aligned.
  __device__ void copy_column(Column column, int row) const {
    const PatchAxis& y = params.y;
#pragma unroll 1
    for (int n = 0; n < column.planes; n++) {
      const INPUT* from = column.from + n * params.in_strides.plane + row * params.in_strides.row;
      unsigned to =
          address_at(column.to) + column_offset(column.index) + n * params.z.pitch + row * y.pitch;
#pragma unroll 1
      for (int in_y = column.top + row; in_y < column.top + y.patch; in_y += params.row_step) {
        copy_async(to, from, in_y < height_of(column, n));
        from += params.row_step * params.in_strides.row, to += params.row_step * y.pitch;
      }
    }
  }

  // Through registers, with many loads in flight. Rows count on from one plane into the next.
  __device__ void gather_column(Column column, int row) const {
    using Cells = Run<INPUT, LOAD_RUN>;
    constexpr int RUNS = INTERLEAVED ? INTERLEAVED : UNIT, BATCH = 32 / (UNIT * Cells::WORDS);
    const TensorStrides& strides = params.in_strides;
    const int rows = column.planes * params.y.patch;
#pragma unroll 1
    for (; row < rows; row += BATCH * params.row_step) {
      Cells runs[BATCH][RUNS] = {};  // left undefined, they would stay live through the products
      int to[BATCH] = {};
#pragma unroll
      for (int b = 0; b < BATCH && row + b * params.row_step < rows; b++) {
        int n = row + b * params.row_step;
        const int down = params.patch_rows.peel(n);
        const int channels = column.top + down < height_of(column, n) ? column.channels : 0;
        const INPUT* from = column.from + n * strides.plane + down * strides.row;
        to[b] = column.to + n * params.z.pitch + down * params.y.pitch;
#pragma unroll
        for (int c = 0; c < RUNS; c++, from += INTERLEAVED ? LOAD_RUN : strides.channel)
          runs[b][c] = Cells::load(from, (INTERLEAVED ? 0 : c) < channels);
      }
#pragma unroll
      for (int b = 0; b < BATCH && row + b * params.row_step < rows; b++)
#pragma unroll
        for (int p = 0; p < LOAD_RUN; p++) {
          const auto unit = unit_of(runs[b], p);
          if (LOAD_RUN == 1 || unsigned(column.index + p) < params.x.patch)
            *shared_at<Unit>(to[b] + column_offset(column.index + p)) = unit;
        }
    }
  }
};
