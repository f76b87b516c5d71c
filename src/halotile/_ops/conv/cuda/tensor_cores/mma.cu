// Implicit GEMM with mma.sync, ldmatrix and a pipeline of cp.async copies, for sm_80 and later.
// layer.cuh has the -D values, but for:
//
//   -DTILE_PIXELS, -DTILE_CHANNELS   a block's outputs: each 64 or 128
//   -DSTAGES                         K tiles in shared memory, at least 2
//
//   block   (128, 1, 1): 2×2 warps
//   grid    (tiles of pixels, tiles of channels, 1)
//   shared  STAGES · (TILE_PIXELS + TILE_CHANNELS) · 64 bytes
//
// cp.async neither converts nor gathers: it moves a chunk of 16 bytes, or writes zeros instead. So
// the input is NHWC of type WEIGHT with channels in multiples of 8, as channels_last.cu makes it,
// and `weights` has a whole number of tiles in both directions.
#ifndef INPUT
#define INPUT WEIGHT
#endif
#include "../layer.cuh"

#ifndef TILE_PIXELS
#define TILE_PIXELS 128
#endif
#ifndef TILE_CHANNELS
#define TILE_CHANNELS 128
#endif
#ifndef STAGES
#define STAGES 3
#endif

static_assert(same<INPUT, WEIGHT>, "cp.async cannot convert");

constexpr int THREADS = 128;
constexpr int DEEP = 32, CHUNK = 8;  // elements in a row of a K tile, and in one copy
constexpr int ROW_BYTES = 2 * DEEP, STAGE_BYTES = (TILE_PIXELS + TILE_CHANNELS) * ROW_BYTES;
constexpr int SWEEP = THREADS * CHUNK / DEEP;  // rows that the block copies with one instruction
// A warp's quarter of the tile, in products of 16×8.
constexpr int DOWN = TILE_PIXELS / 2 / 16, ACROSS = TILE_CHANNELS / 2 / 8;

// Where a chunk lies in a tile. Two rows span the banks, so each pair of rows gets another order
// of its chunks. Then the eight rows of an ldmatrix, and the two of a copy, meet every bank once.
__device__ __forceinline__ unsigned swizzled(unsigned row, unsigned chunk) {
  return row * ROW_BYTES + (chunk ^ row / 2 % 4) * 16;
}

// Holds a value in its register, where the compiler would work it out again for each K tile.
__device__ __forceinline__ unsigned pinned(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

// A loop whose index is a constant, so that it can become an offset within an instruction.
template <int I> struct Index {
  static constexpr int value = I;
};
template <int N, class Body> __device__ __forceinline__ void unrolled(Body body) {
  if constexpr (N > 0) unrolled<N - 1>(body), body(Index<N - 1>{});
}

// To a shared address, ROWS further on, from a global one. With `bytes` 0 it only writes zeros.
template <int ROWS>
__device__ __forceinline__ void copy_chunk(unsigned to, uint64 from, unsigned bytes) {
  asm volatile("cp.async.cg.shared.global [%0 + %1], [%2], 16, %3;" ::"r"(to),
               "n"(ROWS * ROW_BYTES), "l"(from), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int PENDING> __device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Four 8×8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
template <int ROWS> __device__ __forceinline__ void load_matrices(unsigned (&to)[4], unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4 + %5];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row), "n"(ROWS * ROW_BYTES)
               : "memory");
}

#define MMA(type)                                                                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

__device__ __forceinline__ void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                                         unsigned b1) {
  if constexpr (same<WEIGHT, float16>) MMA("f16");
  else MMA("bf16");
}

// One thread's copies: the same chunk of every SWEEP-th row, K tile after K tile. Within a tap that
// takes one addition a row. Only a new tap makes it look again at which rows are in the padding.
struct Copier {
  static constexpr int ROWS = TILE_PIXELS / SWEEP;
  const Layer& layer;
  Place corners[ROWS];
  uint64 cells[ROWS], weights;  // addresses in global memory
  unsigned bytes[ROWS], to;
  int channel, ty = 0, tx = 0;

  __device__ Copier(const Layer& layer, const Place* table) : layer(layer) {
    const unsigned row = threadIdx.x / 4, chunk = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < ROWS; i++) corners[i] = table[row + i * SWEEP];
    channel = chunk * CHUNK;
    weights = __cvta_generic_to_global(
        layer.weights + int64(blockIdx.y * TILE_CHANNELS + row) * layer.depth + channel);
    to = pinned(swizzled(row, chunk));
    find_tap();
  }

  __device__ void find_tap() {
#pragma unroll 1
    for (; channel >= layer.in_channels; channel -= layer.in_channels)
      if (++tx == layer.x.taps) tx = 0, ty++;
    const Place step = layer.step(ty, tx, 0);
    const uint64 first = __cvta_generic_to_global(layer.source + channel);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      const bool inside = (ty < layer.y.taps) & layer.is_inside(corners[i], step);
      cells[i] = first + (inside ? corners[i].offset() + step.offset() : 0) * sizeof(WEIGHT);
      bytes[i] = inside ? 16 : 0;
    }
  }

  __device__ void copy(unsigned stage) {
    unrolled<ROWS>([&](auto i) {
      copy_chunk<i.value * SWEEP>(stage + to, cells[i.value], bytes[i.value]);
      cells[i.value] += ROW_BYTES;
    });
    unrolled<TILE_CHANNELS / SWEEP>([&](auto i) {
      const uint64 row = weights + i.value * SWEEP * sizeof(WEIGHT) * layer.depth;
      copy_chunk<TILE_PIXELS + i.value * SWEEP>(stage + to, row, 16);
    });
    weights += ROW_BYTES;
    if ((channel += DEEP) >= layer.in_channels) find_tap();
  }
};

// A lane holds columns 2·(lane % 4) and the next of each product, in rows lane / 4 and 8 below.
__device__ __forceinline__ void store_sums(const Layer& layer, const float (&sums)[DOWN][ACROSS][4],
                                           int top, int left) {
  struct Tables {
    int64 targets[TILE_PIXELS];
    ChannelEpilogue epilogues[TILE_CHANNELS];
  }& tables = *shared_memory<Tables>();
  const int t = threadIdx.x, lane = t % WARP, first_channel = blockIdx.y * TILE_CHANNELS;
  if (t < TILE_PIXELS) tables.targets[t] = layer.target(int64(blockIdx.x) * TILE_PIXELS + t);
  if (t < TILE_CHANNELS) tables.epilogues[t] = layer.epilogue_of(first_channel + t);
  __syncthreads();

  using Pair = Pack<OUTPUT, 2>;
  const Strides& to = layer.out_strides;
  const bool in_pairs = to.channel == 1 &&
                        (to.image | to.row | to.pixel | layer.out_channels) % 2 == 0 &&
                        reinterpret_cast<uint64>(layer.out) % sizeof(Pair) == 0;
  OUTPUT* targets[2 * DOWN];
#pragma unroll
  for (int i = 0; i < 2 * DOWN; i++)
    targets[i] = layer.out + tables.targets[top + 8 * i + lane / 4];
#pragma unroll
  for (int j = 0; j < ACROSS; j++) {
    const int n = left + 8 * j + lane % 4 * 2, channel = first_channel + n;
    if (channel >= layer.out_channels) break;
    const ChannelEpilogue first = tables.epilogues[n], second = tables.epilogues[n + 1];
#pragma unroll
    for (int i = 0; i < 2 * DOWN; i++) {
      if (top + 8 * i + lane / 4 >= layer.pixels_in(TILE_PIXELS)) break;
      OUTPUT* target = targets[i] + channel * to.channel;
      const int64 offset = target - layer.out;
      const bool has_second = channel + 1 < layer.out_channels;
      const Pair pair = {first(sums[i / 2][j][i % 2 * 2], layer.epilogue.residual_at(offset)),
                         second(sums[i / 2][j][i % 2 * 2 + 1],
                                layer.epilogue.residual_at(offset + has_second * to.channel))};
      if (in_pairs) {
        *reinterpret_cast<Pair*>(target) = pair;
      } else {
        target[0] = pair.at[0];
        if (channel + 1 < layer.out_channels) target[to.channel] = pair.at[1];
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    conv_mma(const __grid_constant__ Layer layer) {
  const unsigned t = threadIdx.x, lane = t % WARP, warp = t / WARP;
  const unsigned stages = __cvta_generic_to_shared(shared_memory<char>());

  // Each pixel is decoded once, in the stage that is filled last.
  Place* corners = reinterpret_cast<Place*>(shared_memory<char>() + (STAGES - 1) * STAGE_BYTES);
  if (t < TILE_PIXELS) corners[t] = layer.corner(int64(blockIdx.x) * TILE_PIXELS + t);
  __syncthreads();
  Copier copier(layer, corners);

  const int tiles = layer.depth / DEEP;
#pragma unroll 1
  for (int tile = 0; tile < STAGES - 1; tile++) {
    if (tile < tiles) copier.copy(stages + tile * STAGE_BYTES);
    commit_copies();  // an empty group too, so that the count below always holds
  }

  // The row that this lane names to ldmatrix, for each half of a K tile.
  const int top = warp / 2 * (TILE_PIXELS / 2), left = warp % 2 * (TILE_CHANNELS / 2);
  unsigned cell_rows[2], weight_rows[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    cell_rows[half] = pinned(swizzled(top + lane % 16, 2 * half + lane / 16));
    weight_rows[half] =
        pinned(swizzled(TILE_PIXELS + left + lane / 16 * 8 + lane % 8, 2 * half + lane / 8 % 2));
  }

  float sums[DOWN][ACROSS][4] = {};
  unsigned reading = stages, writing = stages + (STAGES - 1) * STAGE_BYTES;
#pragma unroll 1
  for (int tile = 0; tile < tiles; tile++) {
    // After the barrier this tile has landed, and every warp is done with the one before.
    wait_for_copies<STAGES - 2>();
    __syncthreads();
    if (tile + STAGES - 1 < tiles) copier.copy(writing);
    commit_copies();

#pragma unroll
    for (int half = 0; half < 2; half++) {
      unsigned a[DOWN][4], b[ACROSS / 2][4];
      unrolled<DOWN>(
          [&](auto i) { load_matrices<16 * i.value>(a[i.value], reading + cell_rows[half]); });
      unrolled<ACROSS / 2>(
          [&](auto j) { load_matrices<16 * j.value>(b[j.value], reading + weight_rows[half]); });
#pragma unroll
      for (int i = 0; i < DOWN; i++)
#pragma unroll
        for (int j = 0; j < ACROSS; j++)
          multiply(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
    writing = reading;
    reading = reading == stages + (STAGES - 1) * STAGE_BYTES ? stages : reading + STAGE_BYTES;
  }
  __syncthreads();  // the stages now become the tables of the stores
  store_sums(layer, sums, top, left);
}
