// A result that TMA cannot reach. A consumer stages each chunk, and copies it out itself.
#pragma once
#include "copy.cuh"
#include "store.cuh"

template <int BYTES> using Piece = Pack<uint32, (BYTES + 3) / 4>;

// In a loop, the compiler forgets the alignment, and would store a piece in parts.
template <int BYTES> __device__ __forceinline__ void store_piece(void* to, Piece<BYTES> piece) {
  const uint32* words = piece.at;
  if constexpr (BYTES == 2)
    asm volatile("st.global.b16 [%0], %1;" ::"l"(to), "h"(uint16(words[0])) : "memory");
  else if constexpr (BYTES == 4)
    asm volatile("st.global.b32 [%0], %1;" ::"l"(to), "r"(words[0]) : "memory");
  else if constexpr (BYTES == 8)
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(words[0]), "r"(words[1])
                 : "memory");
  else
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
                 : "memory");
}

constexpr bool WRITES_PLANES = Store::STORE == Store::by_planes;

// A consumer's pieces of one chunk of the result, or of the residual.
template <int BYTES> struct ChunkPieces {
  using Own = Pieces<WARPGROUP, BYTES>;
  static constexpr int COUNT = MMA_M / Own::ROW_STEP;

  const Result& result;
  const Chunk& chunk;
  uint32 buffer;
  Own own = Own(threadIdx.x % WARPGROUP);

  struct Place {
    OUTPUT* cell;
    int rows;  // of the chunk that exist from there on, if they lie evenly apart
  };

  __device__ Place place(const OUTPUT* array, int pixels_down) const {
    const TileGrid& tiles = chunk.tiles;
    const int index = (SWAPPED ? chunk.column : chunk.row) + pixels_down +
                      (WRITES_PLANES ? own.column : own.first_row);
    const int channel =
        (SWAPPED ? chunk.row : chunk.column) + (WRITES_PLANES ? own.first_row : own.column);
    const Pixel pixel = tiles.pixel(chunk.tile, index);
    const bool has_pixel = result.has(pixel) && (!SWAPPED || index < tiles.n());
    const int channels = min(result.channels - chunk.tile.channel, tiles.channels) - channel;
    const int64 stride = WRITES_PLANES ? result.strides.channel : 1;
    const int64 offset = result.offset(pixel) + (chunk.tile.channel + channel) * stride;
    const int pixels = result.is_linear ? min(result.end.x - pixel.x, tiles.pixels - index) : 1;
    const int rows = WRITES_PLANES ? channels : pixels;
    return {const_cast<OUTPUT*>(array) + offset, has_pixel && channels > 0 ? rows : 0};
  }

  // Calls `visit(i, cell, exists)` for each piece in `array`, in order.
  template <class Visit> __device__ void for_each(const OUTPUT* array, Visit visit) const {
    const Place first = place(array, 0);
    if (WRITES_PLANES || result.is_linear) {
      const int stride = WRITES_PLANES ? result.strides.channel : result.strides.pixel;
#pragma unroll
      for (int i = 0; i < COUNT; i++)
        visit(i, stepped(first.cell, 2 * stride, i * Own::ROW_STEP),
              i * Own::ROW_STEP < first.rows);
    } else {
#pragma unroll
      for (int i = 0; i < COUNT; i++) {
        const Place next = i ? place(array, i * Own::ROW_STEP) : first;
        visit(i, next.cell, next.rows > 0);
      }
    }
  }

  __device__ uint32 address(int i) const { return buffer + own.offset(i * Own::ROW_STEP); }
  template <class T> __device__ T& staged(int i) const {
    return *static_cast<T*>(__cvta_shared_to_generic(address(i)));
  }

  // Registers are scarce beside the sums, so pieces pass through them in batches.
  __device__ void load(const OUTPUT* residual) const {
    constexpr int BATCH = 16;
    OUTPUT cells[BATCH];
    for_each(residual, [&](int i, const OUTPUT* cell, bool exists) {
      if constexpr (BYTES >= 4) copy_piece<BYTES>(address(i), cell, exists);
      else cells[i % BATCH] = exists ? *cell : OUTPUT{};
#pragma unroll
      for (int j = 0; BYTES < 4 && i % BATCH == BATCH - 1 && j < BATCH; j++)
        staged<OUTPUT>(i + 1 - BATCH + j) = cells[j];
    });
    if (BYTES >= 4) wait_for_pieces();
  }

  __device__ void store() const {
    constexpr int BATCH = BYTES == 16 ? 4 : 8;
    Piece<BYTES> pieces[BATCH];
    for_each(result.cells, [&](int i, OUTPUT* cell, bool exists) {
#pragma unroll
      for (int j = 0; i % BATCH == 0 && j < BATCH; j++) {
        if constexpr (BYTES == 2) pieces[j] = {staged<uint16>(i + j)};
        else pieces[j] = staged<Piece<BYTES>>(i + j);
      }
      if (exists) store_piece<BYTES>(cell, pieces[i % BATCH]);
    });
  }
};

template <class Move> __device__ __forceinline__ void with_pieces(const Result& result,
                                                                  const Chunk& chunk, uint32 buffer,
                                                                  Move move) {
  if (result.piece == 16) move(ChunkPieces<16>{result, chunk, buffer});
  else if (result.piece == 8 || !WRITES_PLANES) move(ChunkPieces<8>{result, chunk, buffer});
  else if (result.piece == 4) move(ChunkPieces<4>{result, chunk, buffer});
  else move(ChunkPieces<2>{result, chunk, buffer});
}

// The ring has two slots, so one barrier parts a chunk's reads from the next writes to its slot.
// Only the staging is written out for each chunk, since registers cannot be indexed.
__device__ __forceinline__ void copy_tile(const Params& params, const Tile& tile, Sums& sums,
                                          int consumer, Terms& terms, Ring& ring) {
  const TileGrid& tiles = params.tiles;
#pragma unroll 1
  for (int row = 0; row < WARPGROUP_M; row += MMA_M)
#pragma unroll 1
    for (int column = 0; column < tiles.n(); column += CHUNK_N, ring.advance()) {
      const Chunk chunk = {tiles, tile, first_row(consumer) + row, column};
      if (RESIDUAL) {
        with_pieces(params.result, chunk, ring.buffer(),
                    [&](auto pieces) { pieces.load(params.epilogue.residual); });
        sync_named<WARPGROUP>(1 + consumer);
      }
#pragma unroll
      for (int m = 0; m < MMA_ROWS; m++)
#pragma unroll
        for (int first = 0; first < MOST_N; first += CHUNK_N)
          if (row == m * MMA_M && column == first)
            stage_chunk(tiles, sums, m, first, consumer, terms, ring.buffer());
      sync_named<WARPGROUP>(1 + consumer);
      with_pieces(params.result, chunk, ring.buffer(), [](auto pieces) { pieces.store(); });
    }
}
