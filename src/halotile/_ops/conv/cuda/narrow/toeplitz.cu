// Depthwise layers with large windows, channels last, on tensor cores.
//
// Along x, one row of taps is a product with a banded matrix: 16 cells give 8 outputs. So a block
// turns a patch of 16 channels into planes in shared memory, a warp multiplies one plane at a time,
// and the block turns the outputs back. A *stack* is ROWS rows of 8 outputs, and a tile has up to
// 16 stacks. A fragment of cells is one row of each, and serves all the rows of taps that meet it.
//
//   -DINPUT    float16 or bfloat16, as the weights and the result are. See epilogue.cuh too.
//   -DTAPS_Y
//   -DROWS
//
//   block   (256, 1, 1)
//   grid    (ceil(channels / 16) · tiles, 1, 1)
#ifndef INPUT  // the file compiles alone, with these -D values
#define INPUT float16
#define OUTPUT float16
constexpr int TAPS_Y = 3, ROWS = 2;
#endif
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/mma.cuh"
#include "../../../../_cuda/overlap.cuh"
#include "runs.cuh"

constexpr int THREADS = 256, CHANNELS = 16;
using Pixel = Run<INPUT, 8>;  // half of a block's channels

struct StackAxis {
  int size, outputs, before;
  Divisor tiles, stacks, patch;  // in the layer; in a tile; and its cells, or along x their pairs
  int pitch;                     // bytes between those in a plane
};

// Each row of taps lies twice in `weights`, amid zeros, the second time one element further on. So
// any two neighbours are one aligned word.
struct Params {
  const INPUT *source, *weights;
  OUTPUT* out;
  Epilogue epilogue;
  TensorStrides in_strides, out_strides;
  StackAxis image, y, x;
  Divisor slabs;
  int channels, x_taps, steps;      // a step is 16 cells
  int plane_bytes, weights_offset;  // in shared memory
};

struct Place {
  int image, row, column;
};

// The gap before the second eight planes moves them to the other banks.
__device__ __forceinline__ unsigned* plane_of(const Params& params, int channel) {
  return shared_memory<unsigned>() + channel * (params.plane_bytes / 4) + channel / 8 * 16;
}

__device__ __forceinline__ int copy_length(const Params& params) { return 16 * params.steps + 8; }

__device__ __forceinline__ INPUT* weights_of(const Params& params, int channel) {
  return reinterpret_cast<INPUT*>(shared_memory<char>() + params.weights_offset) +
         channel * TAPS_Y * 2 * copy_length(params);
}

// Of its first output, from the tile's.
__device__ __forceinline__ Place stack_at(const Params& params, int index) {
  const int row = params.y.stacks.peel(index) * ROWS, column = params.x.stacks.peel(index) * 8;
  return {index, row, column};
}

struct Tile {
  const Params& params;
  int channel, channels, images;  // the first, how many exist, and how many images do
  Place corner;

  __device__ Tile(const Params& params, int index) : params(params) {
    channel = params.slabs.peel(index) * CHANNELS;
    corner.column = params.x.tiles.peel(index) * params.x.stacks.value * 8;
    corner.row = params.y.tiles.peel(index) * params.y.stacks.value * ROWS;
    corner.image = index * params.image.stacks.value;
    channels = min(CHANNELS, params.channels - channel);
    images = min(params.image.stacks.value, params.image.size - corner.image);
  }

  __device__ void load_weights() const {
    const int each = TAPS_Y * 2 * copy_length(params);
    const INPUT* from = params.weights + int64(channel) * each;
#pragma unroll 1
    for (int i = 8 * threadIdx.x - 8; i < channels * each; i += 8 * THREADS)  // zeros come first
      copy_async(shared_address(weights_of(params, 0) + i), from + i, i >= 0);
    commit_copies();
  }

  // A thread takes two neighbouring pixels, which make one word in each of eight planes.
  __device__ void load_patch() const {
    constexpr int BATCH = 3;
    const StackAxis &y = params.y, &x = params.x;
    const int half = threadIdx.x % 2, pairs = images * y.patch.value * x.patch.value;
    const int top = corner.row - y.before, left = corner.column - x.before;
    const INPUT* first =
        params.source + params.in_strides.of(0, corner.image, top, left) + channel + 8 * half;
    const unsigned height = 8 * half < channels ? y.size : 0;
#pragma unroll 1
    for (int start = threadIdx.x / 2; start < pairs; start += BATCH * THREADS / 2) {
      Pixel pixels[BATCH][2];
      int to[BATCH];
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        int n = start + b * THREADS / 2;
        const int pair = x.patch.peel(n), row = y.patch.peel(n);
        const bool exists = (n < images) & (unsigned(top + row) < height);
        const INPUT* from = first + params.in_strides.of(0, n, row, 2 * pair);
        to[b] = n * params.image.pitch + row * y.pitch + pair * x.pitch;
#pragma unroll
        for (int p = 0; p < 2; p++, from += params.in_strides.pixel)
          pixels[b][p] = Pixel::load(from, exists & (unsigned(left + 2 * pair + p) < x.size));
      }
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        if (start + b * THREADS / 2 >= pairs) break;
        char* word = reinterpret_cast<char*>(plane_of(params, 8 * half)) + to[b];
#pragma unroll
        for (int c = 0; c < 8; c++, word += params.plane_bytes)
          *reinterpret_cast<unsigned*>(word) = __byte_perm(
              pixels[b][0].words[c / 2], pixels[b][1].words[c / 2], c % 2 ? 0x7632 : 0x5410);
      }
    }
  }

  // A stack that does not exist reads the first one's cells.
  __device__ const INPUT* window_of(int c, int index) const {
    const Place at = stack_at(params, index);
    const int offset = at.image * params.image.pitch + at.row * params.y.pitch + 2 * at.column;
    return reinterpret_cast<const INPUT*>(plane_of(params, c)) +
           (at.image < images ? offset / 2 : 0);
  }

  __device__ void multiply(int c, float (&sums)[ROWS][4]) const {
    const int lane = threadIdx.x % WARP, g = lane / 4, t = lane % 4, length = copy_length(params);
    unsigned window = shared_address(window_of(c, lane % 16)) + lane / 16 * 16;
    const unsigned* band =
        reinterpret_cast<const unsigned*>(weights_of(params, c) + g % 2 * (length + 1) + 2 * t - g);
    __builtin_assume(params.steps > 0);
#pragma unroll 1
    for (int step = 0; step < params.steps; step++, window += 32, band += 8) {
      unsigned cells[ROWS + TAPS_Y - 1][4];
      unrolled_for<1 - ROWS, TAPS_Y>([&](auto index) {
        constexpr int TAP_Y = decltype(index)::value, NEWEST = TAP_Y + ROWS - 1;
        load_matrices(cells[NEWEST], window + NEWEST * params.y.pitch);
        if constexpr (TAP_Y >= 0) {
          const unsigned b0 = band[TAP_Y * length], b1 = band[TAP_Y * length + 4];
#pragma unroll
          for (int m = 0; m < ROWS; m++) mma_16x8x16<INPUT>(sums[m], cells[m + TAP_Y], b0, b1);
        }
      });
    }
  }

  // The sum of element `e` of row `m` of this lane's fragments, from its own window alone.
  __device__ float plain_sum(int c, int m, int e) const {
    const int lane = threadIdx.x % WARP, pitch = params.y.pitch / 2;
    const INPUT* cells = window_of(c, lane / 4 + e / 2 * 8) + m * pitch + lane % 4 * 2 + e % 2;
    const INPUT* weights = weights_of(params, c);
    float total = 0;
#pragma unroll 1
    for (int tap_y = 0; tap_y < TAPS_Y; tap_y++, cells += pitch, weights += 2 * copy_length(params))
#pragma unroll 1
      for (int i = 0; i < params.x_taps; i++) total += widen(cells[i]) * widen(weights[i]);
    return total;
  }

  // Two neighbouring outputs in each row of a stack: the offset of the first, and how many exist.
  struct Pairs {
    int64 offset;
    int rows, columns;
  };

  __device__ Pairs pairs_of(int index, int pair) const {
    const Place at = stack_at(params, index);
    const int top = corner.row + at.row, left = corner.column + at.column + 2 * pair;
    return {params.out_strides.of(0, corner.image + at.image, top, left) + channel,
            at.image < images ? params.y.outputs - top : 0, params.x.outputs - left};
  }

  // The outputs take the place of the channel's cells, as words in the order (row, stack, pair).
  __device__ void finish(int c, ChannelEpilogue terms, const float (&sums)[ROWS][4]) const {
    const int lane = threadIdx.x % WARP;
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const Pairs pairs = pairs_of(lane / 4 + 8 * half, lane % 4);
#pragma unroll
      for (int m = 0; m < ROWS; m++) {
        float two[2];
#pragma unroll
        for (int p = 0; p < 2; p++) {
          two[p] = sums[m][2 * half + p] + terms.bias;
          if (RESIDUAL && m < pairs.rows && p < pairs.columns)
            two[p] += widen(
                params.epilogue.residual[pairs.offset + params.out_strides.of(0, 0, m, p) + c]);
          two[p] = activate(two[p], terms.slope);
        }
        plane_of(params, c)[64 * m + 32 * half + lane] = Run<OUTPUT, 2>::rounded(two).words[0];
      }
    }
  }

  __device__ void store() const {
    const int half = threadIdx.x % 2, word = threadIdx.x / 2 % 64;
    const Pairs pairs = pairs_of(word / 4, word % 4);
    if (8 * half >= channels) return;
#pragma unroll 1
    for (int m = threadIdx.x / 128; m < min(ROWS, pairs.rows); m += THREADS / 128) {
      const unsigned* from = plane_of(params, 8 * half) + 64 * m + word;
      Run<OUTPUT, 8> pixels[2];
#pragma unroll
      for (int w = 0; w < 4; w++, from += params.plane_bytes / 2) {
        const unsigned even = from[0], odd = from[params.plane_bytes / 4];
        pixels[0].words[w] = __byte_perm(even, odd, 0x5410);
        pixels[1].words[w] = __byte_perm(even, odd, 0x7632);
      }
      OUTPUT* to = params.out + pairs.offset + m * params.out_strides.row + 8 * half;
      if (pairs.columns > 0) pixels[0].store(to);
      if (pairs.columns > 1) pixels[1].store(to + params.out_strides.pixel);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, __CUDA_ARCH__ == 900 ? 3 : 2)
    conv_toeplitz(const __grid_constant__ Params params) {
  const Tile tile(params, blockIdx.x);
  wait_for_earlier_kernels();
  tile.load_weights();
  tile.load_patch();
  wait_for_copies<0>();
  __syncthreads();
#pragma unroll 1
  for (int c = threadIdx.x / WARP; c < tile.channels; c += THREADS / WARP) {
    const ChannelEpilogue terms = params.epilogue.of(tile.channel + c);
    float sums[ROWS][4] = {};
    tile.multiply(c, sums);
    // A NaN or an Inf meets the zeros beside the band, and spoils sums whose windows do not hold
    // it.
    repair<4 * ROWS>([&](int i) -> float& { return sums[i / 4][i % 4]; }, false,
                     [&](int i) { return tile.plain_sum(c, i / 4, i % 4); });
    tile.finish(c, terms, sums);
  }
  __syncthreads();
  tile.store();
}
