// A 64×64 tile of outputs on tensor cores, through WMMA: four warps, each with 2×2 fragments of
// 16×16 float32 sums. `wmma` and `im2col` differ only in where the tile of cells comes from.
//
//   block   (128, 1, 1)
//   grid    (ceil(pixels / 64), ceil(channels / 64), 1)
//
// `weights` has a whole number of tiles in both directions.
#pragma once
#include "../layer.cuh"
#include "wmma_fragment.cuh"

constexpr int THREADS = 128;
constexpr int RESIDENT = 3;  // blocks on a multiprocessor, at least: 168 registers for each thread
constexpr int TILE = 64, BLOCK_K = 64;
constexpr int SIDE = 16;            // of a fragment
constexpr int PITCH = BLOCK_K + 8;  // the padding puts eight neighbouring rows in different banks

using Operand = WEIGHT[TILE][PITCH];

struct alignas(32) Tiles {
  union {
    struct {
      Operand cells, weights;
    } in[2];                                     // one K tile arrives while the last is multiplied
    float patches[THREADS / WARP][SIDE * SIDE];  // a fragment of each warp, on its way out
  };
  int64 targets[TILE];
  ChannelEpilogue epilogues[TILE];
};

// K tiles of a matrix, of whose 64 rows `count` exist. Eight lanes copy a row.
struct Rows {
  static constexpr int ROWS_PER_COPY = THREADS / 8;
  const WEIGHT* first;
  int depth, count;

  __device__ void start(Operand& tile, int k, int) const {
    const int column = threadIdx.x % 8 * 8;
#pragma unroll
    for (int i = 0; i < TILE / ROWS_PER_COPY; i++) {
      const int row = threadIdx.x / 8 + i * ROWS_PER_COPY;
      copy_async(shared_address(&tile[row][column]), first + int64(row) * depth + column + k,
                 row < count);
    }
    commit_copies();
  }

  __device__ void finish(Operand&) const { wait_for_copies<0>(); }
};

// `cells` fetches the left operand as Rows does. Each K tile starts `stride` after the
// last, and past the end they come round to the tile after the one at which that round began.
template <class Cells> __device__ __forceinline__ void multiply_tile(const Layer& layer,
                                                                     Tiles& tiles, Cells& cells,
                                                                     unsigned stride) {
  const int t = threadIdx.x, warp = t / WARP, first_channel = blockIdx.y * TILE;
  const int top = warp / 2 * 2 * SIDE, left = warp % 2 * 2 * SIDE;
  if (t < TILE) tiles.targets[t] = layer.target(int64(blockIdx.x) * TILE + t);
  else tiles.epilogues[t - TILE] = layer.epilogue_of(first_channel + t - TILE);

  SumFragment sums[2][2];
  Rows weights = {layer.weights + int64(first_channel) * layer.depth, layer.depth, TILE};
  unsigned k = 0;
  auto start_next = [&](auto& in) {
    const unsigned next =
        k + stride < layer.depth ? k + stride : k + stride - layer.depth + BLOCK_K;
    weights.start(in.weights, k, next), cells.start(in.cells, k, next);
    k = next;
  };

  const int steps = layer.depth / BLOCK_K;
  if (steps) start_next(tiles.in[0]);
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    auto& in = tiles.in[step % 2];
    cells.finish(in.cells), weights.finish(in.weights);
    __syncthreads();
    if (step + 1 < steps)
      start_next(tiles.in[1 - step % 2]);  // the products below hide these loads' latency

#pragma unroll
    for (int column = 0; column < BLOCK_K; column += SIDE) {
      OperandFragment<WEIGHT> a[2], b[2];
#pragma unroll
      for (int i = 0; i < 2; i++) {
        a[i].load<true>(&in.cells[top + i * SIDE][column], PITCH);
        b[i].load<false>(&in.weights[left + i * SIDE][column], PITCH);
      }
#pragma unroll
      for (int f = 0; f < 4; f++) sums[f / 2][f % 2].add_product(a[f / 2], b[f % 2]);
    }
  }
  __syncthreads();  // the operands' room now takes the results

  // A fragment is stored whole or not at all, so it goes through shared memory, from where each
  // output is stored only if it exists. Lanes run along whichever axis is contiguous.
  const bool planes = layer.writes_planes();
  float* patch = tiles.patches[warp];
#pragma unroll
  for (int f = 0; f < 4; f++) {
    sums[f / 2][f % 2].store(patch, planes);
    __syncwarp();
#pragma unroll 1
    for (unsigned e = t % WARP; e < SIDE * SIDE; e += WARP) {
      const int m = top + f / 2 * SIDE + (planes ? e % SIDE : e / SIDE);
      const int n = left + f % 2 * SIDE + (planes ? e / SIDE : e % SIDE);
      if (m < layer.pixels_in(TILE) && first_channel + n < layer.out_channels)
        layer.store(tiles.targets[m] + (first_channel + n) * layer.out_strides.channel,
                    tiles.epilogues[n], patch[e]);
    }
    __syncwarp();
  }
}
