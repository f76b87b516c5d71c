// A tile with its halo, as keys in shared memory. A thread's outputs are neighbours along z.
//
// From sm_90 one instruction compares two pairs of 16-bit keys. Cells of up to 16 bits then go two
// to a word: a block takes two tiles, one after the other along z, and each half of a word belongs
// to one of them. Unlike neighbours packed along x, such words never have to be shifted.
//
//   -DPACKED  how many keys a word holds
#pragma once

#include "cells.cuh"

#ifndef PACKED
#define PACKED 1
#endif

using Word = Key;

constexpr int LOADS_IN_FLIGHT = 8;
constexpr int SPARE_LINES = (LOADS_IN_FLIGHT - 1) * THREADS / WARP;  // read past the patch, unused

template <bool GREATER> __device__ __forceinline__ Word extreme(Word a, Word b) {
#if PACKED == 2
  if constexpr (GREATER) asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("min.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  return GREATER ? max(a, b) : min(a, b);
#endif
}

__device__ __forceinline__ Word packed(const Key (&keys)[PACKED]) {
  return PACKED == 1 ? keys[0] : __byte_perm(keys[0], keys[PACKED - 1], 0x5410);
}

__device__ __forceinline__ Key unpacked(Word word, int half) {
  return PACKED == 1 ? word : half ? word >> 16 : int16(word);
}

struct Tiles {
  Arrays arrays;
  Divisor across, down, deep;  // how many there are along x, y and z
  Divisor width, height;       // a tile's outputs: elements along x, and lines
  Divisor pitch, lines;        // the same with the halo
  int depth, slabs;            // its outputs along z, and the same with the halo
  int outputs;                 // of each thread
  int64 element_stride;
};

class Patch {
 public:
  Word* words;  // followed by any further buffers of the same size
  int slab;     // words from one slab to the next
  int first;    // the word at which the window of this thread's first output starts

  __device__ explicit Patch(const Tiles& tiles) : tiles(tiles), arrays(tiles.arrays) {
    int block = blockIdx.x, thread = threadIdx.x;
    left = int64(tiles.across.peel(block)) * tiles.width.value;
    top = int64(tiles.down.peel(block)) * tiles.height.value;
    front = int64(tiles.deep.peel(block)) * (PACKED * tiles.depth);
    image = arrays.image_offset(block);

    line_count = ((PACKED - 1) * tiles.depth + tiles.slabs) * tiles.lines.value + SPARE_LINES;
    line_offsets = shared_memory<int64>();
    words = reinterpret_cast<Word*>(line_offsets + line_count);
    slab = tiles.lines.value * tiles.pitch.value;

    const int x = tiles.width.peel(thread), y = tiles.height.peel(thread);
    const int z = thread * tiles.outputs;
    first = z * slab + y * tiles.pitch.value + x;
    const bool is_inside = left + x < arrays.x.size * arrays.channels && top + y < arrays.y.size;
    slabs_left = is_inside ? min(arrays.z.size - front - z, int64(PACKED * tiles.depth)) : 0;
    target = arrays.target + image + (front + z) * arrays.z.stride + (top + y) * arrays.y.stride +
             (left + x) * tiles.element_stride;
  }

  // Returns whether this thread met a NaN. The block must synchronise before it reads the words.
  __device__ bool load() {
    bool lacks_a_line = false;
#pragma unroll 1
    for (int line = threadIdx.x; line < line_count; line += THREADS) {
      int z = line;
      const int y = tiles.lines.peel(z);
      line_offsets[line] = image + arrays.z.offset(front + z) + arrays.y.offset(top + y);
      lacks_a_line |= line_offsets[line] < 0;
    }
    lacks_a_line = __syncthreads_or(lacks_a_line);
    int line = threadIdx.x, column = tiles.pitch.peel(line);
    const int lines_at_once = max(tiles.pitch.quotient(THREADS), 1);
    bool met_nan = false;
#pragma unroll 1
    for (; column < tiles.pitch.value && line < lines_at_once; column += THREADS) {
      const int64 offset = column_offset(left + column);
      met_nan |= lacks_a_line || offset < 0
                     ? load_column<true>(column, offset, line, lines_at_once)
                     : load_column<false>(column, offset, line, lines_at_once);
    }
    return met_nan;
  }

  __device__ bool has_outputs_left() const { return slabs_left > 0; }

  __device__ void store_next(Word word) {
    if (slabs_left > 0) *target = cell_of(unpacked(word, 0));
    if (PACKED == 2 && slabs_left > tiles.depth) {
      target[tiles.depth * arrays.z.stride] = cell_of(unpacked(word, 1));
    }
    target += arrays.z.stride;
    --slabs_left;
  }

 private:
  const Tiles& tiles;
  const Arrays& arrays;
  int64 left, top, front, image;
  int64* line_offsets;
  int line_count, slabs_left;
  Cell* target;

  __device__ int64 column_offset(int64 element) const {
    const int64 inside = element - int64(arrays.x.before) * arrays.channels;
    if (uint64(inside) < uint64(arrays.x.size * arrays.channels)) {
      return inside * tiles.element_stride;
    }
    const int64 position = element / arrays.channels;
    return arrays.x.offset(position) + (element - position * arrays.channels);
  }

  template <bool MAY_BE_OUTSIDE>
  __device__ bool load_column(int column, int64 offset, int start, int step) {
    const Cell* source = arrays.source + (MAY_BE_OUTSIDE && offset < 0 ? 0 : offset);
    asm("" : "+l"(source));  // or else the compiler adds the column's offset again for each load
    const int count = tiles.slabs * tiles.lines.value, to_partner = tiles.depth * tiles.lines.value;
    Word* word = words + start * tiles.pitch.value + column;
    bool met_nan = false;
#pragma unroll 1
    for (; start < count; start += LOADS_IN_FLIGHT * step) {
      Key cells[LOADS_IN_FLIGHT][PACKED];
      bool is_outside[LOADS_IN_FLIGHT][PACKED];
#pragma unroll
      for (int n = 0; n < LOADS_IN_FLIGHT; ++n) {
#pragma unroll
        for (int half = 0; half < PACKED; ++half) {
          const int64 line = line_offsets[start + n * step + half * to_partner];
          is_outside[n][half] = MAY_BE_OUTSIDE && (line | offset) < 0;
          cells[n][half] = is_outside[n][half] ? cell_of(arrays.fill_key()) : __ldg(source + line);
        }
      }
#pragma unroll
      for (int n = 0; n < LOADS_IN_FLIGHT; ++n) {
        Key keys[PACKED];
#pragma unroll
        for (int half = 0; half < PACKED; ++half) {
          keys[half] = arrays.key_of(cells[n][half]);
          if (IS_FLOAT && is_outside[n][half]) keys[half] = arrays.fill_key();  // it may be a loser
          met_nan |= IS_FLOAT && keys[half] == Key(arrays.nan);
        }
        if (start + n * step < count) *word = packed(keys);
        word += step * tiles.pitch.value;
      }
    }
    return met_nan;
  }
};
