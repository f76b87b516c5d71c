// Implicit GEMM on plain cores, in the precision of SUM. layer.cuh has the -D values, but for:
//
//   -DTILE_PIXELS, -DTILE_CHANNELS   a block's outputs: 128×128, 128×64, 64×64, 128×32 or 256×16
//
//   block   (256, 1, 1)
//   grid    (tiles of pixels, tiles of one group's channels, groups)
//   shared  sizeof(Shared)
//
// While one K tile is multiplied out of shared memory, the next waits in registers, and the
// coordinate table of the one after that is filled. So each K tile needs a single barrier.
#ifndef WEIGHT
#define WEIGHT SUM
#endif
#include "layer.cuh"

#ifndef TILE_PIXELS
#define TILE_PIXELS 64
#endif
#ifndef TILE_CHANNELS
#define TILE_CHANNELS 64
#endif

constexpr int THREADS = 256;
constexpr int BLOCK_K = 8;  // a sector of float32 channels
constexpr int RUN = 4;      // neighbours that a thread reads from shared memory at once
constexpr int THREAD_COLS = TILE_CHANNELS < 16 * RUN ? TILE_CHANNELS / RUN : 16,
              THREAD_ROWS = THREADS / THREAD_COLS;
constexpr int PIXELS = TILE_PIXELS / THREAD_ROWS,
              CHANNELS = TILE_CHANNELS / THREAD_COLS;  // of one thread
constexpr int CELL_LOADS = TILE_PIXELS * BLOCK_K / THREADS;
constexpr int WEIGHT_LOADS = (TILE_CHANNELS * BLOCK_K + THREADS - 1) / THREADS;

// Two blocks on a multiprocessor leave a thread 128 registers. CUDA 13.5 fits 64 sums into those,
// where 13.0 spills.
constexpr int MOST_SUMS = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1305 ? 64 : 32;
constexpr int RESIDENT = sizeof(Sum) == 4 && PIXELS * CHANNELS <= MOST_SUMS ? 2 : 1;

struct Params {
  Layer layer;
  int64 first_tile, first_group;
};

using Run = Pack<Sum, RUN>;

struct Shared {
  // The spare run spreads the stores of neighbouring k over the banks.
  alignas(Run) Sum cells[2][BLOCK_K][TILE_PIXELS + RUN];
  alignas(Run) Sum weights[2][BLOCK_K][TILE_CHANNELS + RUN];
  Place corners[TILE_PIXELS], steps[2][BLOCK_K];
  int64 targets[TILE_PIXELS];
};

// The i-th of a thread's pixels or channels, which come in runs.
template <int SHARERS> __device__ __forceinline__ int nth(int thread, int i) {
  return (i / RUN * SHARERS + thread) * RUN + i % RUN;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    conv_implicit_gemm(const __grid_constant__ Params params) {
  const Layer layer = params.layer.group(params.first_group + blockIdx.z);
  Shared& shared = *shared_memory<Shared>();
  const int t = threadIdx.x, first_channel = (params.first_tile + blockIdx.y) * TILE_CHANNELS;

  if (t < TILE_PIXELS) {
    const int64 pixel = int64(blockIdx.x) * TILE_PIXELS + t;
    shared.corners[t] = layer.corner(pixel);
    shared.targets[t] = layer.target(pixel);
  }
  if (t < 2 * BLOCK_K) shared.steps[t / BLOCK_K][t % BLOCK_K] = layer.step(t);
  __syncthreads();

  // Lanes gather along whichever of pixels and channels is contiguous.
  const bool planes = layer.reads_planes();
  const int own_k = planes ? t / WARP : t % BLOCK_K, own_pixel = planes ? t % WARP : t / BLOCK_K;
  Sum cells[CELL_LOADS], taps[WEIGHT_LOADS];
  auto fetch = [&](int tile) {
    const Place step = shared.steps[tile % 2][own_k];
#pragma unroll
    for (int i = 0; i < CELL_LOADS; i++)
      cells[i] = layer.cell<Sum>(shared.corners[own_pixel + i * WARP], step);
#pragma unroll
    for (int i = 0; i < WEIGHT_LOADS; i++) {
      const int n = t / BLOCK_K + i * WARP;
      const bool exists = n < TILE_CHANNELS && first_channel + n < layer.out_channels;
      taps[i] =
          exists
              ? layer.weights[int64(first_channel + n) * layer.depth + tile * BLOCK_K + t % BLOCK_K]
              : 0;
    }
  };

  Sum sums[PIXELS][CHANNELS] = {};
  const int down = t / THREAD_COLS, across = t % THREAD_COLS, tiles = layer.depth / BLOCK_K;
  fetch(0);
#pragma unroll 1
  for (int tile = 0; tile < tiles; tile++) {
    const int side = tile & 1;
#pragma unroll
    for (int i = 0; i < CELL_LOADS; i++) shared.cells[side][own_k][own_pixel + i * WARP] = cells[i];
#pragma unroll
    for (int i = 0; i < WEIGHT_LOADS; i++)
      if (const int n = t / BLOCK_K + i * WARP; n < TILE_CHANNELS)
        shared.weights[side][t % BLOCK_K][n] = taps[i];
    __syncthreads();

    if (tile + 1 < tiles) fetch(tile + 1);
    if (t < BLOCK_K) shared.steps[side][t] = layer.step((tile + 2) * BLOCK_K + t);
#pragma unroll
    for (int k = 0; k < BLOCK_K; k++) {
      Run a[PIXELS / RUN], b[CHANNELS / RUN];
#pragma unroll
      for (int i = 0; i < PIXELS; i += RUN)
        a[i / RUN] = reinterpret_cast<const Run&>(shared.cells[side][k][nth<THREAD_ROWS>(down, i)]);
#pragma unroll
      for (int j = 0; j < CHANNELS; j += RUN)
        b[j / RUN] =
            reinterpret_cast<const Run&>(shared.weights[side][k][nth<THREAD_COLS>(across, j)]);
#pragma unroll
      for (int i = 0; i < PIXELS; i++)
#pragma unroll
        for (int j = 0; j < CHANNELS; j++)
          sums[i][j] += a[i / RUN].at[i % RUN] * b[j / RUN].at[j % RUN];
    }
  }

#pragma unroll
  for (int j = 0; j < CHANNELS; j++) {
    const int channel = first_channel + nth<THREAD_COLS>(across, j);
    if (channel >= layer.out_channels) break;
    const ChannelEpilogue finish = layer.epilogue_of(channel);
#pragma unroll
    for (int i = 0; i < PIXELS; i++)
      if (const int m = nth<THREAD_ROWS>(down, i); m < layer.pixels_in(TILE_PIXELS))
        layer.store(shared.targets[m] + channel * layer.out_strides.channel, finish, sums[i][j]);
  }
}
