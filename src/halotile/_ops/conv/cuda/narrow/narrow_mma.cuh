// The parameters of narrow_mma.cu, which defines the terms and has the -D values.
#pragma once
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/mma.cuh"
#include "runs.cuh"

constexpr int PART = 8 * MMA_CHANNELS;  // the output channels of a warp's tile
constexpr int UNIT_BYTES = UNIT * sizeof(INPUT);
constexpr int STEP_UNITS = 32 / UNIT_BYTES;  // in one step along K
constexpr unsigned BEYOND = 1 << 30;         // an offset past all of shared memory

struct PatchAxis {
  int size, outputs, before;
  int tile, patch;  // a block's outputs, and the cells under them
  int pitch;        // bytes between those cells
  Divisor tiles;
};

// Offsets in shared memory, in bytes. The biases are at 0.
struct SharedLayout {
  int units, staged, weights, patch, zeros;
  int buffer;  // from the first stage's weights or patch to the second's
};

// In elements, as staged_planes.cuh has them.
struct StagedPitches {
  int channel, plane, row;
  Divisor segments;  // in each plane of a tile
};

struct Params {
  const INPUT *source, *weights;
  OUTPUT* out;
  Epilogue epilogue;
  TensorStrides in_strides, out_strides;
  PatchAxis z, y, x;
  Divisor x_stride;
  Divisor x_taps;
  int row_taps;  // those with one y, along z and then x
  int x_dilation, z_stride, z_dilation;
  int x_gap;  // bytes after each `x_stride` cells, which spread a fragment's rows over the banks
  int group_inputs;
  Divisor group_outputs;
  int bundles, bundle_inputs, bundle_outputs;
  int tap_pitch, tap_row_pitch, weight_pitch;  // elements of `weights`; the last is an output's
  int row_pitch;                               // bytes of an output's weights in shared memory
  Divisor slabs, bundle_slabs;
  Divisor slab_parts, slab_bundle_parts;  // the parts of a slab: in all, and of each bundle
  int slab_bundles;
  int tiles, tile_step;    // in the layer, and from one of a block's to its next
  Divisor columns, bands;  // of a tile
  int strips, strip_step;
  int chunks, steps;                 // of K, and in one row of taps of a chunk
  Divisor bundle_units, slab_units;  // at one tap of one chunk
  Divisor row_runs, patch_rows;      // the runs of LOAD_RUN cells in a row of a patch, and its rows
  int row_step;                      // how many rows the block loads at a time
  StagedPitches staged;
  SharedLayout shared;
};

// How many 8-channel fragments, that of index `n` among them, give a lane one run of channels.
__device__ constexpr int fragments_in_run(int n) {
  return n < MMA_CHANNELS / 4 * 4 ? 4 : n < MMA_CHANNELS / 2 * 2 ? 2 : 1;
}

// The channel whose weights are this row of a part. A lane gets two columns of each fragment, and
// this order makes those of several fragments neighbours.
__device__ __forceinline__ int channel_of_row(int row) {
  if (PLANAR || STAGED) return row;
  const int n = row / 8, count = fragments_in_run(n), first = n & -count;
  return 8 * first + row % 8 / 2 * 2 * count + 2 * (n - first) + row % 2;
}

template <class T> __device__ __forceinline__ T* shared_at(int offset) {
  return reinterpret_cast<T*>(shared_memory<char>() + offset);
}

__device__ __forceinline__ unsigned address_at(int offset) {
  return shared_address(shared_at<char>(offset));
}

// Of a tile's first output.
struct Corner {
  int volume = 0, front, top, left;

  __device__ Corner(const Params& params, int tile) {
    left = params.x.tiles.peel(tile) * params.x.tile;
    top = params.y.tiles.peel(tile) * params.y.tile;
    if (VOLUME) volume = tile, tile = params.z.tiles.peel(volume);
    front = tile * params.z.tile;
  }

  __device__ int planes(const Params& params) const {
    return min(params.z.tile, params.z.outputs - front);
  }
};
