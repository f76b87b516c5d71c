// Implicit GEMM with mma.sync, ldmatrix and a pipeline of cp.async copies, for sm_80 and later.
// mma_tile.cuh has the parameters and the -D values.
//
//   block   (128, 1, 1)
//   grid    (tiles of pixels · tiles of channels, splits of K, 1)
//   shared  Tables, the weights' stages, and the input's stages or patches with their table
#include "../../../../_cuda/overlap.cuh"
#include "mma_operands.cuh"

#if HALO
using Input = Patches;
#else
using Input = Windows;
#endif

using Sums = float[MMA_ROWS][MMA_COLS][4];

constexpr int64 NO_TARGET = -9223372036854775807 - 1;

struct alignas(128) Tables {
  int64 targets[TILE_PIXELS];  // each pixel's offset in the result
  ChannelEpilogue epilogues[TILE_CHANNELS];
};

// Half of a K tile, in a warp's registers.
struct Fragments {
  unsigned a[MMA_ROWS][4], b[MMA_COLS / 2][4];

  __device__ void load(const Input& input, const WeightTiles& weights, int stage, int half) {
#pragma unroll
    for (int i = 0; i < MMA_ROWS; i++) load_matrices(a[i], input.address(stage, half, i));
#pragma unroll
    for (int j = 0; j < MMA_COLS / 2; j++) load_matrices(b[j], weights.address(stage, half, j));
  }

  __device__ void multiply(Sums& sums) const {
#pragma unroll
    for (int j = 0; j < MMA_COLS; j++)
#pragma unroll
      for (int i = 0; i < MMA_ROWS; i++)
        mma_16x8x16<WEIGHT>(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
  }
};

// A lane has rows lane / 4 and 8 below of each product, and in them runs of 2 · RUN channels.
__device__ __forceinline__ void store_sums(const Tile& tile, const Tables& tables,
                                           const Sums& sums) {
  using Run = Pack<OUTPUT, 2 * RUN>;
  const Params& params = tile.params;
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const int top = warp / WARP_COLS * MMA_ROWS * 16, left = warp % WARP_COLS * MMA_COLS * 8;
  int64 targets[2 * MMA_ROWS];
#pragma unroll
  for (int i = 0; i < 2 * MMA_ROWS; i++) targets[i] = tables.targets[top + 8 * i + lane / 4];

#pragma unroll
  for (int j = 0; j < MMA_COLS; j += RUN) {
    const int channel = tile.first_channel + left + 8 * j + lane % 4 * 2 * RUN;
    if (channel >= params.out_channels) break;
    auto sum = [&](int i, int e) { return sums[i / 2][j + e / 2][i % 2 * 2 + e % 2]; };
    if constexpr (SPLIT) {
      float* part = params.parts + blockIdx.y * params.split_stride + channel;
#pragma unroll
      for (int i = 0; i < 2 * MMA_ROWS; i++)
        if (targets[i] != NO_TARGET)
          reinterpret_cast<float4&>(part[targets[i]]) = {sum(i, 0), sum(i, 1), sum(i, 2),
                                                         sum(i, 3)};
      continue;
    }

    ChannelEpilogue epilogues[2 * RUN];
#pragma unroll
    for (int e = 0; e < 2 * RUN; e++)
      epilogues[e] = tables.epilogues[left + 8 * (j + e / 2) + lane % 4 * 2 + e % 2];
    if constexpr (PACKED) {
      Run runs[2 * MMA_ROWS] = {};  // all are loaded before any store, which might alias them
#pragma unroll
      for (int i = 0; i < 2 * MMA_ROWS; i++)
        if (RESIDUAL && targets[i] != NO_TARGET)
          runs[i] = reinterpret_cast<const Run&>(params.epilogue.residual[targets[i] + channel]);
#pragma unroll
      for (int i = 0; i < 2 * MMA_ROWS; i++) {
#pragma unroll
        for (int e = 0; e < 2 * RUN; e++) runs[i].at[e] = epilogues[e](sum(i, e), runs[i].at[e]);
        if (targets[i] != NO_TARGET)
          reinterpret_cast<Run&>(params.out[targets[i] + channel]) = runs[i];
      }
    } else {
#pragma unroll
      for (int e = 0; e < 2 * RUN; e++)
#pragma unroll
        for (int i = 0; i < 2 * MMA_ROWS; i++)
          if (targets[i] != NO_TARGET && channel + e < params.out_channels) {
            const int64 offset = targets[i] + (channel + e) * params.strides.channel;
            params.out[offset] = epilogues[e](sum(i, e), params.epilogue.residual_at(offset));
          }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    conv_mma(const __grid_constant__ Params params) {
  const Tile tile(params);
  Tables& tables = *shared_memory<Tables>();
  char* buffers = shared_memory<char>() + sizeof(Tables);
  WeightTiles weights(tile, shared_address(buffers));
  Input input(tile, buffers + WeightTiles::BYTES);
  __syncthreads();

  wait_for_earlier_kernels();
  input.start();
#pragma unroll 1
  for (int stage = 0; stage < STAGES - 1; stage++) {
    input.prepare_copy();
    input.copy(stage), weights.copy(stage);
    commit_copies();
  }

  // The epilogue's tables are made while the first copies are on their way.
#pragma unroll 1
  for (int n = threadIdx.x; n < TILE_CHANNELS && !SPLIT; n += THREADS)
    tables.epilogues[n] =
        params.epilogue.of(min(tile.first_channel + channel_of(n), params.out_channels - 1));
#pragma unroll 1
  for (int m = threadIdx.x; m < TILE_PIXELS; m += THREADS) {
    const Pixel p = tile.pixel(m);
    int image = p.plane;
    const int z = params.z.outputs.peel(image);
    const int64 offset = params.strides.offset(image, z, p.y, p.x);
    tables.targets[m] = p.plane < params.planes ? offset : NO_TARGET;
  }

  // While one half of a K tile is multiplied, the next half is loaded into other registers. The
  // second half waits for the next step, where it hides the first loads after the barrier. Were the
  // barrier in the middle of the loop, the assembler would move every product ahead of it.
  Sums sums = {};
  Fragments first, second = {};
  int reading = 0, writing = STAGES - 1;
  input.prepare_copy();
  wait_for_copies<STAGES - 2>();
  __syncthreads();
#pragma unroll 1
  for (int step = 0; step < tile.steps; step++) {
    input.begin_step();
    first.load(input, weights, reading, 0);
    input.copy(writing), weights.copy(writing);
    commit_copies();
    second.multiply(sums);
    second.load(input, weights, reading, 1);
    first.multiply(sums);

    writing = reading, reading = reading + 1 < STAGES ? reading + 1 : 0;
    input.next_step(), input.prepare_copy();
    // After the barrier the next K tile has landed, and every warp has loaded all of this one.
    wait_for_copies<STAGES - 2>();
    __syncthreads();
  }
  second.multiply(sums);
  wait_for_copies<0>();
  store_sums(tile, tables, sums);
}
