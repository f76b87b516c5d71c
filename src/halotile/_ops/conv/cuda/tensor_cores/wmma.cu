// Implicit GEMM on tensor cores, with coordinate tables. layer.cuh has the -D values, but for:
//
//   -DTABLES   1, or 0 to decode every load afresh and see what the tables save
//   -DRUN      channels in one load: 1, or up to 16 bytes of them where the input allows it
//
//   shared  sizeof(Shared); fragments.cuh has the block and the grid
//
// A block decodes its 64 pixels once, and each K tile's columns once. Gathering a run of cells then
// takes three additions and two comparisons, and no division. Cells are rounded to WEIGHT here.
#include "fragments.cuh"

#ifndef TABLES
#define TABLES 1
#endif
#ifndef RUN
#define RUN 1
#endif

constexpr int RUNS = BLOCK_K / RUN;  // in a row of a K tile
constexpr int ROWS_PER_LOAD = THREADS / RUNS, LOADS = TILE / ROWS_PER_LOAD;
constexpr bool HELD = LOADS <= 8;  // whether a thread keeps its rows of the table in registers

struct Shared {
  Tiles tiles;
#if TABLES
  Place corners[TILE], steps[2][BLOCK_K];  // one row of steps is read while the next is written
#endif
};

// A thread's share of a K tile of windows, on its way through registers.
struct Windows {
  using Run = Pack<INPUT, RUN>;
  const Layer& layer;
  Shared& shared;
  const int row = threadIdx.x / RUNS, column = threadIdx.x % RUNS;
  int parity = 0;
  Run runs[LOADS];
  Place corners[HELD ? LOADS : 1];

  __device__ Windows(const Layer& layer, Shared& shared) : layer(layer), shared(shared) {
#if TABLES
    const int t = threadIdx.x;
    if (t < TILE) shared.corners[t] = layer.corner(int64(blockIdx.x) * TILE + t);
    else if (t < TILE + RUNS) shared.steps[0][column] = layer.step(column * RUN);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < HELD * LOADS; i++) corners[i] = shared.corners[row + i * ROWS_PER_LOAD];
#endif
  }

  __device__ void start(Operand&, int k, int next_k) {
#if TABLES
    const Place step = shared.steps[parity][column];
#endif
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
#if TABLES
      const Place corner = HELD ? corners[i] : shared.corners[row + i * ROWS_PER_LOAD];
#else
      const Place corner = layer.corner(int64(blockIdx.x) * TILE + afresh(row + i * ROWS_PER_LOAD));
      const Place step = layer.step(afresh(k + column * RUN));
#endif
      const Run* cells =
          reinterpret_cast<const Run*>(layer.source + step.offset() + corner.offset());
      runs[i] = layer.is_inside(corner, step) ? *cells : Run{};
    }
#if TABLES
    parity ^= 1;
    if (threadIdx.x < RUNS) shared.steps[parity][column] = layer.step(next_k + column * RUN);
#endif
  }

  __device__ void finish(Operand& tile) const {
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
      Pack<WEIGHT, RUN> rounded;
#pragma unroll
      for (int e = 0; e < RUN; e++) rounded.at[e] = convert<WEIGHT>(runs[i].at[e]);
      reinterpret_cast<Pack<WEIGHT, RUN>&>(tile[row + i * ROWS_PER_LOAD][column * RUN]) = rounded;
    }
  }

  // Keeps the compiler from making tables of its own, in registers.
  __device__ static int afresh(int index) {
    asm volatile("" : "+r"(index));
    return index;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    conv_wmma(const __grid_constant__ Layer layer) {
  Shared& shared = *shared_memory<Shared>();
  Windows windows(layer, shared);
  // All the taps of 64 channels come before the next channels, so that their cells are still in L1.
  const bool in_tiles = layer.in_channels % BLOCK_K == 0 && layer.in_channels > 0;
  multiply_tile(layer, shared.tiles, windows, in_tiles ? layer.in_channels : BLOCK_K);
}
