// Split K: the blocks of a cluster each hold a part of one tile's sums.
//
// Each block writes its partial sums over its rings, and then finishes a share of the tile. It adds
// the parts in the order of their ranks, so the result is repeatable, and needs no global scratch.
#pragma once
#include "../../../../_cuda/cluster.cuh"
#include "store.cuh"

// Partials lie as [pixel][channel]. The padding keeps a warp's writes on different banks.
constexpr int PARTIAL_PITCH = BLOCK_CHANNELS + (SWAPPED ? 4 : 8);
constexpr int QUADS_ACROSS = BLOCK_CHANNELS / 4, QUADS = BLOCK_PIXELS * QUADS_ACROSS;

__device__ __forceinline__ void write_partials(Sums& sums, int consumer, float* partials) {
  if (!PINGPONG) sync_named<CONSUMERS * WARPGROUP>(1 + CONSUMERS);  // the other has read the rings
#pragma unroll
  for (int m = 0; m < MMA_ROWS; m++)
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; i += 2) {
      const int row = first_row(consumer) + place_of_sum(m, i).x, column = place_of_sum(m, i).y;
      if (SWAPPED) {
        partials[column * PARTIAL_PITCH + row] = sums[m][i];
        partials[(column + 1) * PARTIAL_PITCH + row] = sums[m][i + 1];
      } else {
        reinterpret_cast<float2&>(partials[row * PARTIAL_PITCH + column]) = {sums[m][i],
                                                                             sums[m][i + 1]};
      }
    }
}

// Finishes four neighbouring channels of one pixel.
__device__ __forceinline__ void store_quad(const Params& params, const Tile& tile, uint32 quad,
                                           float4 total, Terms& terms) {
  const Result& result = params.result;
  const Pixel pixel = params.tiles.pixel(tile, quad / QUADS_ACROSS);
  const int channel = quad % QUADS_ACROSS * 4, left = result.channels - tile.channel - channel;
  if (!result.has(pixel) || left <= 0) return;
  const int64 start = result.offset(pixel) + (tile.channel + channel) * result.channel_stride;
  const float sums[4] = {total.x, total.y, total.z, total.w};
  if constexpr (Store::STORE == Store::by_pixels) {
    using Quad = Pack<OUTPUT, 4>;
    Quad cells = {};
    if (RESIDUAL) cells = reinterpret_cast<const Quad&>(params.epilogue.residual[start]);
#pragma unroll
    for (int c = 0; c < 4; c++)
      cells.at[c] = convert<OUTPUT>(terms.finish(sums[c], channel + c, widen(cells.at[c])));
    reinterpret_cast<Quad&>(result.cells[start]) = cells;
  } else {
#pragma unroll
    for (int c = 0; c < 4; c++) {
      if (c >= left) break;
      const int64 offset = start + c * result.channel_stride;
      const float residual = widen(params.epilogue.residual_at(offset));
      result.cells[offset] = convert<OUTPUT>(terms.finish(sums[c], channel + c, residual));
    }
  }
}

// Every thread of both consumers runs this.
__device__ __forceinline__ void reduce_cluster(const Params& params, Share share, uint32 partials,
                                               Terms& terms) {
  constexpr int THREADS = CONSUMERS * WARPGROUP, BATCH = 4;  // to keep many loads in flight
  const uint32 ranks = params.walk.split.value, stride = ranks * THREADS;
  const Tile tile = params.tiles.at(share.first_tile);
  sync_cluster();
#pragma unroll 1
  for (uint32 first = share.rank * THREADS + threadIdx.x; first < QUADS; first += BATCH * stride) {
    float4 totals[BATCH] = {};
#pragma unroll 1
    for (uint32 pair = 0; pair < ranks; pair += 2) {
      float4 parts[2][BATCH] = {};
#pragma unroll
      for (int i = 0; i < 2 * BATCH; i++) {
        const uint32 rank = pair + i / BATCH, quad = first + i % BATCH * stride;
        const uint32 cell = quad / QUADS_ACROSS * PARTIAL_PITCH + quad % QUADS_ACROSS * 4;
        if (rank < ranks && quad < QUADS)
          parts[i / BATCH][i % BATCH] = load_from_rank(partials + cell * sizeof(float), rank);
      }
#pragma unroll
      for (int i = 0; i < 2 * BATCH; i++) {
        float4 &total = totals[i % BATCH], part = parts[i / BATCH][i % BATCH];
        total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
      }
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (const uint32 quad = first + i * stride; quad < QUADS)
        store_quad(params, tile, quad, totals[i], terms);
  }
  outlive_readers();
}
