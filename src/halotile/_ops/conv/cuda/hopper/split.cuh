// Split K: the blocks of a cluster each hold a part of one tile's sums.
//
// Each block finishes a share of the tile's pixels. It writes its partial sums over its rings,
// sends every other block that block's share, and adds those that it receives in the order of their
// ranks. So the result is repeatable, and needs no global scratch.
#pragma once
#include "../../../../_cuda/cluster.cuh"
#include "store.cuh"

constexpr int MOST_SPLIT = 8;
constexpr int CONSUMER_THREADS = CONSUMERS * WARPGROUP, ALL_CONSUMERS = 1 + CONSUMERS;  // a barrier

// Partials lie as [pixel][channel]. The padding keeps a warp's writes on different banks.
__device__ __forceinline__ int partial_pitch(const TileGrid& tiles) {
  return SWAPPED ? BLOCK_M + 4 : tiles.n() + 8;
}

__device__ __forceinline__ void write_partials(const Params& params, Sums& sums, int consumer,
                                               float* partials) {
  const TileGrid& tiles = params.tiles;
  const int pitch = partial_pitch(tiles);
  if (!PINGPONG) sync_named<CONSUMER_THREADS>(ALL_CONSUMERS);  // the other has read the rings
#pragma unroll 1
  for (int pixel = threadIdx.x; pixel < tiles.pixels; pixel += WARPS_PER_TILE * WARP) {
    float4* padding = reinterpret_cast<float4*>(partials + pixel * pitch + tiles.channels);
    padding[0] = padding[!SWAPPED] = {};  // it is sent too
  }
#pragma unroll
  for (int i = 0; i < MOST_N / 2; i += 2) {
    if (i % 8 == 0 && tiles.lacks(2 * i)) break;
#pragma unroll
    for (int m = 0; m < MMA_ROWS; m++) {
      const int row = first_row(consumer) + place_of_sum(m, i).x, column = place_of_sum(m, i).y;
      if (SWAPPED) {
        partials[column * pitch + row] = sums[m][i];
        partials[(column + 1) * pitch + row] = sums[m][i + 1];
      } else {
        reinterpret_cast<float2&>(partials[row * pitch + column]) = {sums[m][i], sums[m][i + 1]};
      }
    }
  }
}

// Finishes four neighbouring channels of one pixel.
__device__ __forceinline__ void store_quad(const Params& params, const Tile& tile, int index,
                                           int channel, float4 total, Terms& terms) {
  const Result& result = params.result;
  const Pixel pixel = params.tiles.pixel(tile, index);
  const int left = result.channels - tile.channel - channel;
  if (!result.has(pixel) || left <= 0) return;
  const int64 start = result.offset(pixel) + (tile.channel + channel) * result.strides.channel;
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
      const int64 offset = start + c * result.strides.channel;
      const float residual = widen(params.epilogue.residual_at(offset));
      result.cells[offset] = convert<OUTPUT>(terms.finish(sums[c], channel + c, residual));
    }
  }
}

// The pixels that one rank, their owner, finishes.
struct Portion {
  const Params& params;
  int owner;

  __device__ int first() const { return owner * params.walk.portion.value; }
  __device__ int count() const {
    return min(params.walk.portion.value, params.tiles.pixels - first());
  }
  __device__ int bytes() const { return count() * partial_pitch(params.tiles) * sizeof(float); }

  // Where `sender`'s part of it lies, in floats. Those received follow a block's own partials.
  __device__ int part(int sender) const {
    const int received =
        params.tiles.pixels + (sender - (sender > owner)) * params.walk.portion.value;
    return (sender == owner ? first() : received) * partial_pitch(params.tiles);
  }
};

// Every thread of both consumers runs this.
__device__ __forceinline__ void exchange_partials(const Params& params, int rank, float* partials,
                                                  Mbarrier received) {
  const int ranks = params.walk.split.value, other = threadIdx.x / WARP;
  const Portion ours{params, rank}, theirs{params, other};
  if (threadIdx.x == 0) received.arrive_expecting((ranks - 1) * ours.bytes());
  cluster_arrive();
  fence_async_proxy();
  sync_named<CONSUMER_THREADS>(ALL_CONSUMERS);
  cluster_wait();  // no block reads its rings any more
  if (threadIdx.x % WARP == 0 && other < ranks && other != rank)
    send_to_rank(other, shared_address(partials + theirs.part(rank)),
                 shared_address(partials + theirs.part(other)), theirs.bytes(), received);
  received.wait(0);
}

// And this.
__device__ __forceinline__ void finish_portion(const Params& params, Share share,
                                               const float* partials, Terms& terms) {
  const Walk& walk = params.walk;
  const Tile tile = params.tiles.at(share.first_tile);
  const Portion portion{params, share.rank};
  const bool lanes_take_pixels =
      Store::STORE != Store::by_pixels && params.result.strides.channel != 1;
  const Divisor fastest = lanes_take_pixels ? walk.portion : walk.quads;
  cluster_arrive();
#pragma unroll 1
  for (int item = threadIdx.x; item < walk.portion.value * walk.quads.value;
       item += CONSUMER_THREADS) {
    int slow = item;
    const int fast = fastest.peel(slow);
    const int pixel = lanes_take_pixels ? fast : slow, quad = lanes_take_pixels ? slow : fast;
    if (pixel >= portion.count()) continue;
    const float* cell = partials + pixel * partial_pitch(params.tiles) + quad * 4;
    float4 total = {};
#pragma unroll
    for (int sender = 0; sender < MOST_SPLIT; sender++) {
      if (sender >= 2 && sender >= walk.split.value) break;
      const float4 part = reinterpret_cast<const float4&>(cell[portion.part(sender)]);
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    store_quad(params, tile, portion.first() + pixel, quad * 4, total, terms);
  }
  cluster_wait();  // every block has received what this one sent, so its memory may go
}
