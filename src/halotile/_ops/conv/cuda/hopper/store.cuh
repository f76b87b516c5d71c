// From a finished tile's sums to the result.
//
// Where TMA can write the result, a consumer hands its sums over in chunks of 64 × 128 bytes,
// through a ring of its own. A thread of the producers' warpgroup stores each chunk, and loads the
// residual into a slot before it releases it. So consumers never wait for global memory.
#pragma once
#include "terms.cuh"

constexpr int CHUNK_N = 128 / sizeof(OUTPUT);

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

// The part of a tile's sums from this row and column on.
struct Chunk {
  const TileGrid& tiles;
  Tile tile;
  int row, column;

  __device__ int columns() const {
    return tiles.lacks(column + CHUNK_N - 1) ? tiles.n() - column : CHUNK_N;
  }
  __device__ int map() const { return tiles.lacks(column + CHUNK_N - 1); }

  __device__ Coordinates corner() const {
    const int channel = tile.channel + (SWAPPED ? row : column);
    const auto [volume, image, y, x] = tiles.pixel(tile, SWAPPED ? column : row);
    if (Store::STORE == Store::by_planes) return {x, channel, image, y, volume};
    return {channel, x, image, y, volume};
  }
};

// Hands slots to a consumer. It runs a ring's length ahead of the stores, to load the residual.
struct SlotOffers {
  const Params& params;
  Ring ring;
  int index, stride, first_row;
  Chunk chunk = {params.tiles, params.tiles.at(index), first_row, 0};

  __device__ void offer() {
    if (!RESIDUAL) ring.empty().arrive();
    else if (index < params.tiles.total) load_residual();
    ring.advance();
  }

  __device__ void load_residual() {
    ring.empty().arrive_expecting(MMA_M * chunk.columns() * sizeof(OUTPUT));
    load_box<MAP_AXES>(ring.buffer(), params.residual_maps[chunk.map()], chunk.corner(),
                       ring.empty());
    if (!params.tiles.lacks(chunk.column += CHUNK_N)) return;
    chunk.column = 0;
    if ((chunk.row += MMA_M) < first_row + WARPGROUP_M) return;
    chunk.row = first_row;
    chunk.tile = params.tiles.at(index += stride);
  }
};

__device__ __forceinline__ void prefetch_out_maps(const Params& params) {
  if (params.tiles.n() >= CHUNK_N) prefetch(params.out_maps[0]);
  if (params.tiles.n() % CHUNK_N) prefetch(params.out_maps[1]);
}

// A slot's `empty` barrier ends a phase once the slot is free and holds its chunk's residual.
__device__ __forceinline__ void store_chunks(const Params& params, Share share, int consumer,
                                             Ring ring) {
  const TileGrid& tiles = params.tiles;
  SlotOffers offers = {params, ring, share.first_tile, share.stride, first_row(consumer)};
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int slot = 0; slot < ring.slots(); slot++) offers.offer();
  bool is_first = true;
#pragma unroll 1
  for (int index = share.first_tile; index < tiles.total; index += share.stride) {
    const Tile tile = tiles.at(index);
#pragma unroll 1
    for (int row = first_row(consumer); row < first_row(consumer) + WARPGROUP_M; row += MMA_M)
#pragma unroll 1
      for (Chunk chunk = {tiles, tile, row, 0}; chunk.column < tiles.n(); chunk.column += CHUNK_N) {
        ring.wait_until_full();
        store_box<MAP_AXES>(ring.buffer(), params.out_maps[chunk.map()], chunk.corner());
        ring.advance();
        wait_for_stores<1>();
        if (!is_first) offers.offer();
        is_first = false;
      }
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
  const uint32 address = buffer + (TRANSPOSED ? swizzled(matrix_column + lane % 8, matrix_row * 2)
                                              : swizzled(matrix_row + lane % 8, matrix_column * 2));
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
    const uint32 address = buffer + swizzled(row, byte);
    float2& cells = *static_cast<float2*>(__cvta_shared_to_generic(address));
    const float2 residual = RESIDUAL ? cells : float2{};
    cells = {terms.finish(sums[m][i], channel, residual.x),
             terms.finish(sums[m][i + 1], channel + 1, residual.y)};
  }
}

// The m-th product's columns from `first` on.
__device__ __forceinline__ void stage_chunk(const TileGrid& tiles, Sums& sums, int m, int first,
                                            int consumer, Terms& terms, uint32 buffer) {
#pragma unroll
  for (int column = first; column < first + CHUNK_N && column < MOST_N; column += 16) {
    // Branches expose latencies, so 16 spare columns are finished too, unless they would load.
    if ((RESIDUAL || column % 32 == 0) && tiles.lacks(column)) break;
    stage_columns<OUTPUT>(sums, m, column, first_row(consumer), terms, buffer);
  }
}

__device__ __forceinline__ void stage_tile(const TileGrid& tiles, Sums& sums, int consumer,
                                           Terms& terms, Ring& ring) {
#pragma unroll
  for (int m = 0; m < MMA_ROWS; m++)
#pragma unroll
    for (int first = 0; first < MOST_N; first += CHUNK_N) {
      if (tiles.lacks(first)) break;
      ring.empty().wait(ring.phase);
      stage_chunk(tiles, sums, m, first, consumer, terms, ring.buffer());
      fence_async_proxy();
      ring.full().arrive();
      ring.advance();
    }
}

// For any strides: each thread writes its own sums, whose rows are pixels.
__device__ __forceinline__ void scatter_tile(const Params& params, const Tile& tile, Sums& sums,
                                             int consumer, Terms& terms) {
  constexpr int BATCH = 8;  // the residual may be the result, so its loads cannot pass a store
  using Cells = Pack<OUTPUT, SCATTER_WIDTH>;
  const Result& result = params.result;
  const int64 stride = SCATTER_WIDTH > 1 ? 1 : result.strides.channel;
  const int first_channel = place_of_sum(0, 0).y;
  const int channels_left = min(result.channels - tile.channel, params.tiles.n()) - first_channel;
#pragma unroll
  for (int half = 0; half < 2 * MMA_ROWS; half++) {
    const int m = half / 2, row = first_row(consumer) + place_of_sum(m, half % 2 * 2).x;
    const Pixel pixel = params.tiles.pixel(tile, row);
    if (!result.has(pixel)) continue;
    const int64 start = result.offset(pixel) + (tile.channel + first_channel) * stride;
#pragma unroll
    for (int first = 0; first < MOST_N / 4; first += BATCH) {
      if (params.tiles.lacks(first * 4)) break;
      Cells cells[BATCH] = {};
#pragma unroll
      for (int j = first; RESIDUAL && j < first + BATCH && j < MOST_N / 4; j += SCATTER_WIDTH)
        if (const int channel = j / 2 * 8 + j % 2; channel < channels_left)
          cells[j - first] =
              reinterpret_cast<const Cells&>(params.epilogue.residual[start + channel * stride]);
#pragma unroll
      for (int j = first; j < first + BATCH && j < MOST_N / 4; j += SCATTER_WIDTH) {
        const int channel = j / 2 * 8 + j % 2;
#pragma unroll
        for (int c = 0; c < SCATTER_WIDTH; c++) {
          OUTPUT& cell = cells[j - first].at[c];
          const float sum = sums[m][j / 2 * 4 + half % 2 * 2 + j % 2 + c];
          cell = convert<OUTPUT>(terms.finish(sum, first_channel + channel + c, widen(cell)));
        }
        if (channel < channels_left)
          reinterpret_cast<Cells&>(result.cells[start + channel * stride]) = cells[j - first];
      }
    }
  }
}
