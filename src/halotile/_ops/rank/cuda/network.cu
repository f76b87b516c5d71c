// Any rank of a small window, by sorting networks in registers.
//
// Two windows that are neighbours along z sort the cells that they share once. Each then sorts its
// own few, and picks its result from the two lists. The compiler drops every comparison that cannot
// reach a result.
//
//   -DSHARED, -DOWN  a window's cells of each kind
//   -DRANK           the result's index among them all
#include "patch.cuh"

#ifndef RANK
#define SHARED 6
#define OWN 3
#define RANK 4
#endif

constexpr int CELLS = SHARED + OWN;

struct Params {
  Tiles tiles;
  int shifts[SHARED + 2 * OWN];  // the shared cells, the first window's own, and the second's
};

__device__ constexpr int half_span(int count) {
  return count <= 2 ? 1 : 2 * half_span((count + 1) / 2);
}

// Batcher's merge exchange, with the names of Knuth's Algorithm 5.2.2M.
template <int N, int P = half_span(N), int Q = half_span(N), int R = 0, int D = P>
__device__ __forceinline__ void sort(Word* words) {
#pragma unroll
  for (int i = 0; i < N - D; ++i) {
    if ((i & P) == R) {
      const Word a = words[i], b = words[i + D];
      words[i] = extreme<false>(a, b);
      words[i + D] = extreme<true>(a, b);
    }
  }
  if constexpr (Q > P) sort<N, P, Q / 2, P, Q - P>(words);
  else if constexpr (P > 1) sort<N, P / 2>(words);
}

template <int N>
__device__ __forceinline__ void gather_sorted(Word* words, const Word* window, const int* shifts) {
#pragma unroll
  for (int i = 0; i < N; ++i) words[i] = window[shifts[i]];
  sort<N>(words);
}

// The least, over all ways to take RANK + 1 words from the fronts of the lists, of the greatest.
__device__ __forceinline__ Word select(const Word* shared, const Word* own) {
  constexpr int LEAST = RANK + 1 > SHARED ? RANK + 1 - SHARED : 0;
  Word result;
#pragma unroll
  for (int mine = LEAST; mine <= OWN && mine <= RANK + 1; ++mine) {
    const int theirs = RANK + 1 - mine;
    const Word greatest = !mine     ? shared[theirs - 1]
                          : !theirs ? own[mine - 1]
                                    : extreme<true>(shared[theirs - 1], own[mine - 1]);
    result = mine == LEAST ? greatest : extreme<false>(result, greatest);
  }
  return result;
}

// A NaN has the highest key, so a window holds one if that is its maximum.
__device__ Word with_nans(Word result, const Word* window, const int* shifts) {
  Word highest = result;
#pragma unroll 1
  for (int i = 0; i < CELLS; ++i) highest = extreme<true>(highest, window[shifts[i]]);
  Key keys[PACKED];
#pragma unroll
  for (int half = 0; half < PACKED; ++half) {
    keys[half] = unpacked(highest, half) == MAGNITUDE ? MAGNITUDE : unpacked(result, half);
  }
  return packed(keys);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    rank_network(const __grid_constant__ Params params) {
  Patch patch(params.tiles);
  const bool has_nan = __syncthreads_or(patch.load()) && IS_FLOAT;

#pragma unroll 1
  for (int n = 0; n < params.tiles.outputs && patch.has_outputs_left(); n += 2) {
    const Word* window = patch.words + patch.first + n * patch.slab;
    Word shared[SHARED + 1], own[OWN];
    gather_sorted<SHARED>(shared, window, params.shifts);
#pragma unroll
    for (int second = 0; second < 2; ++second) {
      gather_sorted<OWN>(own, window, params.shifts + SHARED + second * OWN);
      Word result = select(shared, own);
      if (has_nan) result = with_nans(result, window + second * patch.slab, params.shifts);
      patch.store_next(result);
    }
  }
}
