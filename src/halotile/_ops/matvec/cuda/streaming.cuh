// What the kernels that stream the matrix share: their parameters, and how their sums meet.
//
//   -DMATRIX, -DVECTOR, -DSUM, -DRESULT   element types
//   -DVECTORS                             how many share one reading of the matrix
//   -DMATRIX_PIECE, -DVECTOR_PIECE        how each is loaded: Whole, Spaced or Shifted
//   -DSPACING                             the lanes along a line if the matrix is Spaced, or 1
//
// The grid is (tiles of rows, spans of columns, groups of vectors). A tile's sums are added first
// within a warp, then within the block, then over the spans of a cluster, and last, if there are
// several clusters, by add_parts.cu. Each order is fixed, so a call always gives the same bits.
#pragma once
#include "../../../_cuda/overlap.cuh"
#include "piece.cuh"

#ifndef MATRIX
#define MATRIX float16
#endif
#ifndef VECTOR
#define VECTOR float16
#endif
#ifndef SUM
#define SUM float32
#endif
#ifndef RESULT
#define RESULT float16
#endif
#ifndef VECTORS
#define VECTORS 8
#endif
#ifndef MATRIX_PIECE
#define MATRIX_PIECE Whole
#endif
#ifndef VECTOR_PIECE
#define VECTOR_PIECE Whole
#endif
#ifndef SPACING
#define SPACING 1
#endif

using Sum = SUM;
using MatrixPiece = MATRIX_PIECE<MATRIX, true, SPACING>;

constexpr int MOST_THREADS = 256, MOST_CLUSTER = 8;
constexpr bool IS_WHOLE = same<MatrixPiece, Whole<MATRIX, true, SPACING>> &&
                          same<VECTOR_PIECE<VECTOR, false, 1>, Whole<VECTOR, false, 1>>;
constexpr int PIECE = Elements<MATRIX>::SIZE, X_PIECE = Elements<VECTOR>::SIZE;
constexpr int LANE_STEP = SPACING > 1 ? 1 : PIECE;  // elements from one lane's piece to the next's

// The second launch bound: two blocks, unless their 128 registers would spill. With no such bound,
// the assembler saves registers by moving each load down to its use.
__device__ constexpr int resident_blocks(int sums, bool has_wide_loads) {
  return sums * sizeof(Sum) / 4 > (has_wide_loads ? 64 : 32) ? 1 : 2;
}

struct Params {
  const MATRIX* matrix;
  const VECTOR* x;  // [vector][column]
  RESULT* out;      // [vector][row]
  Sum* parts;       // [vector][cluster][row], or null if one cluster has all the columns
  Extent matrix_extent, x_extent;
  int64 rows, cols, vectors;
  int64 pitch;        // elements from one row to the next, or one column to the next
  int64 first_group;  // of vectors, if they take several launches
  int span;           // columns of one block
  int cluster;        // blocks, along the spans
  int has_quads;      // whether four neighbouring results take one aligned store
};

// One block's share of the product.
struct Share {
  const Params& params;
  int tile_rows;  // a power of two, from 4
  int64 first_row, first_col, first_vector;
  int rows, cols, vectors;  // that exist
  uint64 x;                 // the address of its first value

  __device__ Share(const Params& params, int tile_rows) : params(params), tile_rows(tile_rows) {
    first_row = int64(blockIdx.x) * tile_rows;
    first_col = int64(blockIdx.y) * params.span;
    first_vector = (params.first_group + blockIdx.z) * VECTORS;
    rows = min(params.rows - first_row, int64(tile_rows));
    cols = min(params.cols - first_col, int64(params.span));
    vectors = min(params.vectors - first_vector, int64(VECTORS));
    x = pinned(uint64(params.x + first_vector * params.cols + first_col));
  }

  template <class VectorPiece> __device__ VectorPiece x_piece(int vector, int col) const {
    VectorPiece piece;
    piece.load(x + vector * params.cols * sizeof(VECTOR) + uint64(unsigned(col)) * sizeof(VECTOR),
               vector < vectors ? cols - col : 0, params.x_extent);
    return piece;
  }

  // Shared memory holds sums as [slice of the columns][vector][row].
  __device__ Sum& partial_sum(int slice, int vector, int row) const {
    return shared_memory<Sum>()[(slice * VECTORS + vector) * tile_rows + row];
  }
};

// Adds each of N sums over the lanes that differ only in the bits of `lanes`, and calls
// `store(index, total)` in one of them. At each bit a lane hands over half of the sums that it has
// left, so all of this takes about N shuffles.
template <int BIT = 1, int N, class Store>
__device__ __forceinline__ void add_over_lanes(const Sum (&sums)[N], unsigned lanes, unsigned lane,
                                               Store store, int first = 0, bool stores = true) {
  constexpr unsigned OTHER = BIT > 0 ? BIT : -BIT;  // a negative BIT counts down
  if constexpr (0 < OTHER && OTHER < WARP) {
    if (lanes & OTHER) {
      constexpr int HALF = (N + 1) / 2, NEXT = BIT > 0 ? 2 * BIT : BIT / 2;
      const bool upper = lane & OTHER;
      Sum kept[HALF];
#pragma unroll
      for (int i = 0; i < HALF; i++) {
        const Sum low = sums[i], high = sums[N - HALF + i];
        kept[i] = (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, OTHER);
      }
      return add_over_lanes<NEXT>(kept, lanes, lane, store, first + upper * (N - HALF),
                                  stores && (N > 1 || !upper));
    }
  }
#pragma unroll
  for (int i = 0; i < N; i++)
    if (stores) store(first + i, sums[i]);
}

// Four neighbouring rows, in as few loads or stores as may be.
template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Quad {
  T at[4];
};

template <class T>
__device__ __forceinline__ void store_quad(T* to, Quad<Sum> sums, int count, bool is_aligned) {
  Quad<T> quad;
#pragma unroll
  for (int e = 0; e < 4; e++) quad.at[e] = convert<T>(sums.at[e]);
  if (is_aligned) {
    *reinterpret_cast<Quad<T>*>(to) = quad;
  } else {
#pragma unroll
    for (int e = 0; e < 4; e++)
      if (e < count) to[e] = quad.at[e];
  }
}

__device__ __forceinline__ float4 load_from_rank(uint32 address, uint32 rank) {
  float4 value;
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
               : "r"(address));
  return value;
}

// Adds the block's `slices` of partial sums, and stores the totals.
__device__ __forceinline__ void finish(const Share& share, int slices) {
  const Params& params = share.params;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  const int count = share.vectors * share.tile_rows / 4, row_bits = __ffs(share.tile_rows) - 1;
  const int cluster_bits = __ffs(params.cluster) - 1;
  Quad<Sum>* sums = shared_memory<Quad<Sum>>();

  auto block_total = [&](int i) {
    Quad<Sum> total = sums[i];
#pragma unroll 4
    for (int slice = 1; slice < slices; slice++) {
      const Quad<Sum> part = sums[slice * VECTORS * (share.tile_rows >> 2) + i];
#pragma unroll
      for (int e = 0; e < 4; e++) total.at[e] += part.at[e];
    }
    return total;
  };
  auto store = [&](int i, Quad<Sum> total) {
    const int row = 4 * i & (share.tile_rows - 1);
    if (row >= share.rows) return;
    int64 line = share.first_vector + (4 * i >> row_bits);
    if (params.parts) line = line * (gridDim.y >> cluster_bits) + (blockIdx.y >> cluster_bits);
    const int64 offset = line * params.rows + share.first_row + row;
    if (params.parts) store_quad(params.parts + offset, total, share.rows - row, params.has_quads);
    else store_quad(params.out + offset, total, share.rows - row, params.has_quads);
  };

  __syncthreads();
#if __CUDA_ARCH__ >= 900
  if (same<Sum, float> && params.cluster > 1) {
#pragma unroll 1
    for (int i = thread; i < count; i += threads) sums[i] = block_total(i);
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    const int rank = blockIdx.y & (params.cluster - 1);  // the blocks take turns at 128 bytes
#pragma unroll 1
    for (int i = (thread / 8 * params.cluster + rank) * 8 + thread % 8; i < count;
         i += params.cluster * threads) {
      float4 parts[MOST_CLUSTER] = {};
#pragma unroll
      for (int other = 0; other < MOST_CLUSTER; other++)
        if (other < params.cluster)
          parts[other] = load_from_rank(__cvta_generic_to_shared(sums + i), other);
      float4 total = {};
#pragma unroll
      for (const float4& part : parts)
        total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
      store(i, {total.x, total.y, total.z, total.w});
    }
    // A block must live until the others have read it.
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    return;
  }
#endif
#pragma unroll 1
  for (int i = thread; i < count; i += threads) store(i, block_total(i));
}
