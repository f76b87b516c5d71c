// Group norm of dense channels-last images, and its activation, in two passes over them.
//
// `group_moments` leaves each group's mean and squared deviations for each part of an image.
// `group_norm` merges those in a fixed order, and writes the result. In both, a block takes a part
// of one image, and a thread keeps to 16 bytes of channels in every `rows`-th pixel.
//
//   -DOUTPUT       the type of the input and the result
//   -DAFFINE       that of the weight and the bias
//   -DACTIVATION   as in epilogue.cuh
//
//   block    (512, 1, 1)
//   grid     (parts × images, 1, 1)
//   shared   a Moments for each channel of each row of threads, or in `group_norm` for each group
#include "../../_cuda/divisor.cuh"
#include "../../_cuda/overlap.cuh"
#include "../conv/cuda/epilogue.cuh"

#ifndef AFFINE
#define AFFINE float32
#endif

constexpr int THREADS = 512, PACK = 16 / sizeof(OUTPUT);
using Cells = Pack<OUTPUT, PACK>;

struct alignas(8) Moments {
  float mean, squares;  // the sum of the squared deviations from that mean
};

// An image's pixels, cut up. Only the last part may be shorter.
struct Parts {
  Divisor count;
  int pixels;
};

struct Params {
  const uint4* x;
  uint4* out;
  const AFFINE *weight, *bias;  // either may be null
  Moments* moments;             // by (image, group, part)
  Parts summed, written;
  Divisor packs, group_channels;
  int pixels, groups, rows;
  float epsilon;
};

// A thread's cells: one pack in each of `count` pixels.
struct Column {
  int image, part, part_pixels, row, pack, count;
  int64 first, stride;  // in packs

  __device__ Column(const Params& params, const Parts& parts)
      : image(blockIdx.x), row(threadIdx.x) {
    part = parts.count.peel(image), pack = params.packs.peel(row);
    part_pixels = min(parts.pixels, params.pixels - part * parts.pixels);
    count = row < params.rows ? pixels_in_row(params, row) : 0;
    first = (int64(image) * params.pixels + part * parts.pixels + row) * params.packs.value + pack;
    stride = params.rows * params.packs.value;
  }

  __device__ int pixels_in_row(const Params& params, int row) const {
    return (part_pixels - row + params.rows - 1) / params.rows;
  }
};

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int lanes = WARP / 2; lanes; lanes /= 2) value += __shfl_xor_sync(ALL_LANES, value, lanes);
  return value;
}

// By a whole warp. `get(i, cells)` gives the i-th of `count`, and sets how many cells it stands
// for.
template <class Get>
__device__ __forceinline__ Moments merged(int count, float all_cells, Get get) {
  float cells, sum = 0, squares = 0;
  const float origin = get(0, cells).mean;
#pragma unroll 4
  for (int i = threadIdx.x % WARP; i < count; i += WARP) {
    const Moments each = get(i, cells);
    sum += cells * (each.mean - origin);
  }
  const float mean = origin + warp_sum(sum) / all_cells;
#pragma unroll 4
  for (int i = threadIdx.x % WARP; i < count; i += WARP) {
    const Moments each = get(i, cells);
    squares += each.squares + cells * (each.mean - mean) * (each.mean - mean);
  }
  return {mean, warp_sum(squares)};
}

// Calls `use(offset, cells)` for `count` packs. BATCH loads are in flight at once.
template <int BATCH, class Use>
__device__ __forceinline__ void for_each_pack(const uint4* x, int64 offset, int64 stride, int count,
                                              Use use) {
#pragma unroll 1
  for (; count > 0; count -= BATCH, offset += BATCH * stride) {
    uint4 words[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++) words[i] = x[offset + min(i, count - 1) * stride];
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (i < count) use(offset + i * stride, reinterpret_cast<const Cells&>(words[i]));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    group_moments(const __grid_constant__ Params params) {
  const Column own(params, params.summed);
  const int channels = params.packs.value * PACK;
  Moments* by_thread = shared_memory<Moments>();
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (own.count > 0) {
    // Sums of the distances from a thread's first cells keep their digits, whatever the mean.
    const uint4 words = params.x[own.first];
    const Cells& origins = reinterpret_cast<const Cells&>(words);
    float sums[PACK] = {}, squares[PACK] = {};
    for_each_pack<8>(params.x, own.first, own.stride, own.count, [&](int64, const Cells& cells) {
#pragma unroll
      for (int c = 0; c < PACK; c++) {
        const float distance = widen(cells.at[c]) - widen(origins.at[c]);
        sums[c] += distance, squares[c] += distance * distance;
      }
    });
#pragma unroll
    for (int c = 0; c < PACK; c++) {
      const float shift = sums[c] / own.count;
      by_thread[threadIdx.x * PACK + c] = {widen(origins.at[c]) + shift,
                                           squares[c] - shift * sums[c]};
    }
  }
  __syncthreads();
  const Divisor width = params.group_channels;
  const int count = min(params.rows, own.part_pixels) * width.value;
  for (int group = threadIdx.x / WARP; group < params.groups; group += THREADS / WARP) {
    const Moments found =
        merged(count, float(own.part_pixels) * width.value, [&](int row, float& cells) {
          const int channel = group * width.value + width.peel(row);
          cells = own.pixels_in_row(params, row);
          return by_thread[row * channels + channel];
        });
    const int64 line = int64(own.image) * params.groups + group;
    if (threadIdx.x % WARP == 0)
      params.moments[line * params.summed.count.value + own.part] = found;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    group_norm(const __grid_constant__ Params params) {
  const Column own(params, params.written);
  const Parts& summed = params.summed;
  const float width = params.group_channels.value, group_cells = width * params.pixels;
  Moments* by_group = shared_memory<Moments>();
  wait_for_earlier_kernels();
  for (int group = threadIdx.x / WARP; group < params.groups; group += THREADS / WARP) {
    const Moments* parts =
        params.moments + (int64(own.image) * params.groups + group) * summed.count.value;
    const Moments found = merged(summed.count.value, group_cells, [&](int part, float& cells) {
      cells = width * min(summed.pixels, params.pixels - part * summed.pixels);
      return parts[part];
    });
    if (threadIdx.x % WARP == 0) by_group[group] = found;
  }
  __syncthreads();
  float scales[PACK], shifts[PACK];
#pragma unroll
  for (int c = 0; c < PACK; c++) {
    const int channel = own.pack * PACK + c;
    const auto [mean, squares] = by_group[params.group_channels.quotient(channel)];
    scales[c] = rsqrtf(fmaxf(squares, 0) / group_cells + params.epsilon);
    if (params.weight) scales[c] *= widen(params.weight[channel]);
    shifts[c] = (params.bias ? widen(params.bias[channel]) : 0) - mean * scales[c];
  }
  // Backwards, since the L2 cache still holds what the first pass read last.
  const int64 last = own.first + (own.count - 1) * own.stride;
  for_each_pack<4>(params.x, last, -own.stride, own.count, [&](int64 offset, const Cells& cells) {
    Cells result;
#pragma unroll
    for (int c = 0; c < PACK; c++)
      result.at[c] = convert<OUTPUT>(activate(fmaf(widen(cells.at[c]), scales[c], shifts[c]), 0));
    params.out[offset] = reinterpret_cast<const uint4&>(result);
  });
}
