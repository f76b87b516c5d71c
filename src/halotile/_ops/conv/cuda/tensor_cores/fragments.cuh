// A 64×64 tile of outputs on tensor cores, through WMMA: four warps, each with 2×2 fragments of
// 16×16 float32 sums. `wmma` and `im2col` differ only in where the tile of cells comes from.
//
//   block   (128, 1, 1)
//   grid    (ceil(pixels / 64), ceil(channels / 64), 1)
//
// `weights` has a whole number of tiles in both directions.
#pragma once
#include <mma.h>

#include "../layer.cuh"

namespace wmma = nvcuda::wmma;

constexpr int THREADS = 128;
constexpr int RESIDENT = 4;  // blocks on a multiprocessor, at least: 128 registers for each thread
constexpr int TILE = 64;
constexpr int SIDE = 16;         // of a fragment, and so the depth of a K tile
constexpr int PITCH = SIDE + 8;  // the padding puts eight neighbouring rows in different banks

template <class T> struct Native {
  using type = __half;
};
#if __CUDA_ARCH__ >= 800
template <> struct Native<bfloat16> {
  using type = __nv_bfloat16;
};
#else
static_assert(same<WEIGHT, float16>, "tensor cores take bfloat16 from sm_80");
#endif

struct alignas(32) Tiles {
  union {
    struct {
      WEIGHT cells[TILE][PITCH], weights[TILE][PITCH];
    } in;
    float patches[THREADS / WARP][SIDE * SIDE];  // a fragment of each warp, on its way out
  };
  int64 targets[TILE];
  ChannelEpilogue epilogues[TILE];
};

// Copies 64 rows of 16 from a matrix. Two lanes take a row, so that they use a whole sector.
__device__ __forceinline__ void copy_tile(WEIGHT (&tile)[TILE][PITCH], const WEIGHT* from,
                                          int depth, int rows) {
  const int row = threadIdx.x / WARP * SIDE + threadIdx.x % SIDE, k = threadIdx.x / SIDE % 2 * 8;
  const uint4* source = reinterpret_cast<const uint4*>(from + int64(row) * depth + k);
  reinterpret_cast<uint4&>(tile[row][k]) = row < rows ? *source : uint4{};
}

// `fill(k)` writes columns k to k + 15 of the left operand into `tiles.in.cells`.
template <class Fill>
__device__ __forceinline__ void multiply_tile(const Layer& layer, Tiles& tiles, Fill fill) {
  using Half = typename Native<WEIGHT>::type;
  const int t = threadIdx.x, warp = t / WARP, first_channel = blockIdx.y * TILE;
  const int top = warp / 2 * 2 * SIDE, left = warp % 2 * 2 * SIDE;
  if (t < TILE) tiles.targets[t] = layer.target(int64(blockIdx.x) * TILE + t);
  else tiles.epilogues[t - TILE] = layer.epilogue_of(first_channel + t - TILE);

  wmma::fragment<wmma::accumulator, SIDE, SIDE, SIDE, float> sums[2][2];
#pragma unroll
  for (int f = 0; f < 4; f++) wmma::fill_fragment(sums[f / 2][f % 2], 0.0f);

#pragma unroll 1
  for (int k = 0; k < layer.depth; k += SIDE) {
    fill(k);
    copy_tile(tiles.in.weights, layer.weights + int64(first_channel) * layer.depth + k, layer.depth,
              TILE);
    __syncthreads();

    wmma::fragment<wmma::matrix_a, SIDE, SIDE, SIDE, Half, wmma::row_major> a[2];
    wmma::fragment<wmma::matrix_b, SIDE, SIDE, SIDE, Half, wmma::col_major> b[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      wmma::load_matrix_sync(a[i], reinterpret_cast<const Half*>(tiles.in.cells[top + i * SIDE]),
                             PITCH);
      wmma::load_matrix_sync(b[i], reinterpret_cast<const Half*>(tiles.in.weights[left + i * SIDE]),
                             PITCH);
    }
#pragma unroll
    for (int f = 0; f < 4; f++)
      wmma::mma_sync(sums[f / 2][f % 2], a[f / 2], b[f % 2], sums[f / 2][f % 2]);
    __syncthreads();
  }

  // A fragment is stored whole or not at all, so it goes through shared memory, from where each
  // output is stored only if it exists. Lanes run along whichever axis is contiguous.
  const bool planes = layer.writes_planes();
  float* patch = tiles.patches[warp];
#pragma unroll
  for (int f = 0; f < 4; f++) {
    wmma::store_matrix_sync(patch, sums[f / 2][f % 2], SIDE,
                            planes ? wmma::mem_col_major : wmma::mem_row_major);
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
