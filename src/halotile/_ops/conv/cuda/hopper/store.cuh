// From a finished tile's sums to the result.
//
// Where TMA can write the result, a consumer hands its sums over in chunks of 64 × CHUNK_N, through
// a ring of its own. A thread of the producers' warpgroup stores each chunk, and loads the residual
// into a slot before it releases it. So consumers never wait for global memory.
#pragma once
#include "terms.cuh"

constexpr int CHUNKS_ACROSS = BLOCK_N / CHUNK_N, CHUNKS = MMA_ROWS * CHUNKS_ACROSS;
constexpr int CHUNK_BYTES = MMA_M * CHUNK_N * sizeof(OUTPUT);

// A thread's i-th sum of the m-th product, as (row, column) from the warpgroup's first.
__device__ __forceinline__ int2 place_of_sum(int m, int i) {
  const int warp = threadIdx.x / WARP % 4, lane = threadIdx.x % WARP;
  return {m * MMA_M + warp * 16 + i / 2 % 2 * 8 + lane / 4, i / 4 * 8 + lane % 4 * 2 + i % 2};
}

template <class T> __device__ __forceinline__ uint32 round_pair(float low, float high) {
  uint32 pair;
  if constexpr (same<T, float16>)
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// A consumer's chunks, in the order in which it writes them.
struct ChunkCursor {
  int tile, chunk = 0;

  __device__ int4 coordinates(const TileGrid& tiles, int consumer) const {
    const int row = first_row(consumer) + chunk / CHUNKS_ACROSS * MMA_M;
    const int column = chunk % CHUNKS_ACROSS * CHUNK_N;
    const Tile whole = tiles.at(tile);
    const int channel = whole.channel + (SWAPPED ? row : column);
    const auto [image, y, x] = tiles.pixel(whole, SWAPPED ? column : row);
    if (Store::STORE == Store::by_planes) return {x, channel, image, y};
    return {channel, x, image, y};
  }

  __device__ void advance(Share share) {
    if (++chunk == CHUNKS) chunk = 0, tile += share.stride;
  }
};

// A slot's `empty` barrier ends a phase once the slot is free and holds its chunk's residual.
__device__ __forceinline__ void store_chunks(const Params& params, Share share, int consumer,
                                             Ring ring) {
  const TileGrid& tiles = params.tiles;
  ChunkCursor offered{share.first_tile};
  Ring offers = ring;
  const auto offer_slot = [&] {
    if (offered.tile >= tiles.total) return;
    if (RESIDUAL) {
      offers.empty().arrive_expecting(CHUNK_BYTES);
      load_box(offers.buffer(), params.residual_map, offered.coordinates(tiles, consumer),
               offers.empty());
    } else {
      offers.empty().arrive();
    }
    offered.advance(share);
    offers.advance();
  };
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int slot = 0; slot < ring.slots(); slot++) offer_slot();
  bool is_first = true;
#pragma unroll 1
  for (ChunkCursor stored{share.first_tile}; stored.tile < tiles.total; stored.advance(share)) {
    const int4 at = stored.coordinates(tiles, consumer);
    ring.wait_until_full();
    store_box(ring.buffer(), params.out_map, at);
    ring.advance();
    wait_for_stores<1>();
    if (!is_first) offer_slot();
    is_first = false;
  }
  wait_for_stores<0>();
}

// Finishes 16 columns of the m-th product, over their residual in the chunk at `buffer`.
template <class T> __device__ __forceinline__ void stage_columns(Sums& sums, int m, int column,
                                                                 int first_channel, Terms& terms,
                                                                 uint32 buffer) {
  constexpr bool TRANSPOSED = SWAPPED == (Store::STORE == Store::by_pixels);
  const int warp = threadIdx.x / WARP % 4, lane = threadIdx.x % WARP;
  const int matrix_row = warp * 16 + (lane & 8), matrix_column = column % CHUNK_N + lane / 16 * 8;
  const uint32 address =
      buffer + (TRANSPOSED ? swizzled<MMA_M * 2>(matrix_column + lane % 8, matrix_row * 2)
                           : swizzled<CHUNK_N * 2>(matrix_row + lane % 8, matrix_column * 2));
  uint32 pairs[4] = {};
  if (RESIDUAL) load_matrices<TRANSPOSED>(pairs, address);
#pragma unroll
  for (int pair = 0; pair < 4; pair++) {
    const auto finish = [&](int half) {
      const int i = column / 2 + pair * 2 + half;
      const int2 place = place_of_sum(m, i);
      const float residual = widen(T{uint16(pairs[pair] >> 16 * half)});
      return terms.finish(sums[m][i], SWAPPED ? first_channel + place.x : place.y, residual);
    };
    pairs[pair] = round_pair<T>(finish(0), finish(1));
  }
  store_matrices<TRANSPOSED>(pairs, address);
}

// The same for float32, where the rows of both the sums and the chunk are pixels.
template <> __device__ __forceinline__ void stage_columns<float32>(Sums& sums, int m, int column,
                                                                   int, Terms& terms,
                                                                   uint32 buffer) {
#pragma unroll
  for (int i = column / 2; i < column / 2 + 8; i += 2) {
    const auto [row, channel] = place_of_sum(0, i);
    const int byte = (channel - column + column % CHUNK_N) * sizeof(float);
    const uint32 address = buffer + swizzled<CHUNK_N * sizeof(float)>(row, byte);
    float2& cells = *static_cast<float2*>(__cvta_shared_to_generic(address));
    const float2 residual = RESIDUAL ? cells : float2{};
    cells = {terms.finish(sums[m][i], channel, residual.x),
             terms.finish(sums[m][i + 1], channel + 1, residual.y)};
  }
}

template <class T>
__device__ __forceinline__ void stage_tile(Sums& sums, int consumer, Terms& terms, Ring& ring) {
#pragma unroll
  for (int chunk = 0; chunk < CHUNKS; chunk++) {
    ring.empty().wait(ring.phase);
#pragma unroll
    for (int column = 0; column < CHUNK_N; column += 16)
      stage_columns<T>(sums, chunk / CHUNKS_ACROSS, chunk % CHUNKS_ACROSS * CHUNK_N + column,
                       first_row(consumer), terms, ring.buffer());
    fence_async_proxy();
    ring.full().arrive();
    ring.advance();
  }
}

// For any strides: each thread writes its own sums, whose rows are pixels.
__device__ __forceinline__ void scatter_tile(const Params& params, const Tile& tile, Sums& sums,
                                             int consumer, Terms& terms) {
  constexpr int BATCH = 8;  // the residual may be the result, so its loads cannot pass a store
  const Result& result = params.result;
  const int first_channel = place_of_sum(0, 0).y;
  const int channels_left = result.channels - tile.channel - first_channel;
#pragma unroll
  for (int half = 0; half < 2 * MMA_ROWS; half++) {
    const int m = half / 2, row = first_row(consumer) + place_of_sum(m, half % 2 * 2).x;
    const Pixel pixel = params.tiles.pixel(tile, row);
    if (!result.has(pixel)) continue;
    const int64 start =
        result.offset(pixel) + (tile.channel + first_channel) * result.channel_stride;
#pragma unroll
    for (int first = 0; first < BLOCK_N / 4; first += BATCH) {
      OUTPUT residuals[BATCH] = {};
#pragma unroll
      for (int j = first; j < first + BATCH && j < BLOCK_N / 4; j++)
        if (const int channel = j / 2 * 8 + j % 2; channel < channels_left)
          residuals[j - first] =
              params.epilogue.residual_at(start + channel * result.channel_stride);
#pragma unroll
      for (int j = first; j < first + BATCH && j < BLOCK_N / 4; j++) {
        const int channel = j / 2 * 8 + j % 2;
        const float sum = sums[m][j / 2 * 4 + half % 2 * 2 + j % 2];
        const float value = terms.finish(sum, first_channel + channel, widen(residuals[j - first]));
        if (channel < channels_left)
          result.cells[start + channel * result.channel_stride] = convert<OUTPUT>(value);
      }
    }
  }
}
