// Minimum and maximum, by a chain of tables in shared memory. ../runs.py makes the chain.
//
// Each table is built from the one before, so two buffers serve them all, and a thread folds what
// it takes from each table into results that stay in registers.
//
//   -DIS_MAXIMUM  or else the minimum
//   -DOUTPUTS     of each thread
#include "patch.cuh"

#ifndef IS_MAXIMUM
#define IS_MAXIMUM 1
#define OUTPUTS 16
#endif

constexpr int MOST_TABLES = 48;
constexpr int MOST_SHIFTS = 1400;

struct Table {
  int words;            // how many of them are valid
  uint16 parts, taken;  // its shifts: those that make it, and then those that the result takes
};

struct Params {
  Tiles tiles;
  int table_count;
  Table tables[MOST_TABLES];
  uint16 shifts[MOST_SHIFTS];
};

template <int PARTS>
__device__ void build(Word* table, const Word* earlier, const uint16* shifts, int words) {
#pragma unroll 4
  for (int i = threadIdx.x; i < words; i += THREADS) {
    Word best = earlier[i];  // the first shift is always 0
#pragma unroll
    for (int n = 1; n < PARTS; ++n) best = extreme<IS_MAXIMUM>(best, earlier[i + shifts[n]]);
    table[i] = best;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    rank_runs(const __grid_constant__ Params params) {
  Patch patch(params.tiles);
  patch.load();

  constexpr Key LOSER = IS_MAXIMUM ? ~MAGNITUDE : MAGNITUDE;
  Word best[OUTPUTS];
#pragma unroll
  for (int n = 0; n < OUTPUTS; ++n) best[n] = PACKED == 1 ? LOSER : uint16(LOSER) * 0x10001u;

  Word *current = patch.words, *spare = patch.words + params.tables[0].words;
  const uint16* shifts = params.shifts;
  for (int t = 0; t < params.table_count; ++t) {
    const Table table = params.tables[t];
    if (t > 0) {
      if (table.parts == 2) build<2>(spare, current, shifts, table.words);
      else if (table.parts == 3) build<3>(spare, current, shifts, table.words);
      else if (table.parts == 4) build<4>(spare, current, shifts, table.words);
      else build<5>(spare, current, shifts, table.words);
      shifts += table.parts;
      Word* const built = spare;
      spare = current, current = built;
    }
    __syncthreads();
#pragma unroll 1
    for (const uint16* end = shifts + table.taken; shifts < end; ++shifts) {
      const Word* words = current + patch.first + *shifts;
#pragma unroll
      for (int n = 0; n < OUTPUTS; ++n) {
        best[n] = extreme<IS_MAXIMUM>(best[n], words[n * patch.slab]);
      }
    }
  }
#pragma unroll
  for (int n = 0; n < OUTPUTS; ++n) patch.store_next(best[n]);
}
