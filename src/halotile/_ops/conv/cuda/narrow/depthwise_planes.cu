// Depthwise layers on contiguous planes, whose rows may be short and may start anywhere.
//
// A *band* is TILE_Y whole rows of outputs. Neighbouring bands, even of different planes, read one
// stretch of the input and fill one stretch of the result. So a block moves both through shared
// memory 16 bytes at a time, and a thread takes TILE_X columns of one band from there.
//
//   -DINPUT                  float16, bfloat16 or float32. epilogue.cuh has more -D values.
//   -DWEIGHT, -DIN_PLACE     as in depthwise.cu
//   -DTAPS_Y, -DTAPS_X, -DSTRIDE_Y, -DSTRIDE_X, -DTILE_Y, -DTILE_X
//
//   block   (block_bands · columns, rounded up to warps, 1, 1)
//   grid    (ceil(all_bands / block_bands), 1, 1)
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/mma.cuh"
#include "../../../../_cuda/overlap.cuh"
#include "runs.cuh"

#ifndef INPUT  // the file compiles alone, with these -D values
#define INPUT float32
#define WEIGHT float32
constexpr int IN_PLACE = 0;
constexpr int TAPS_Y = 3, TAPS_X = 3, STRIDE_Y = 1, STRIDE_X = 1, TILE_Y = 2, TILE_X = 3;
#endif

constexpr int SPAN_Y = (TILE_Y - 1) * STRIDE_Y + TAPS_Y, SPAN_X = (TILE_X - 1) * STRIDE_X + TAPS_X;
constexpr int TAPS = TAPS_Y * TAPS_X;

struct PlaneAxis {
  int size, outputs, before;
};

struct Params {
  const INPUT* source;
  const WEIGHT* weights;
  OUTPUT* out;
  Epilogue epilogue;
  PlaneAxis y, x;
  Divisor columns, bands, channels;  // tiles in a band, bands in a plane, and planes in an image
  int block_bands, all_bands;
  int margin;          // cells of zeros on each side of the input in shared memory
  int outputs_offset;  // bytes from there to the outputs
};

// Elements `first` to `end` of an array, held in shared memory at their own offset within 16 bytes.
template <class T> struct Stretch {
  static constexpr int PIECE = 16 / sizeof(T);
  int64 origin;
  int first, end;  // from the origin, which is aligned
  T* cells;

  __device__ Stretch(int64 from, int64 to, T* cells)
      : origin(from & -PIECE), first(from - origin), end(to - origin), cells(cells) {}

  // `zeros` more cells follow it.
  __device__ void load(const T* array, int zeros) const {
    const int whole = end & -PIECE;
    array += origin;
#pragma unroll 1
    for (int i = threadIdx.x * PIECE; i < whole; i += blockDim.x * PIECE)
      copy_async(shared_address(cells + i), array + i, true);
#pragma unroll 1
    for (int i = whole + threadIdx.x; i < end + zeros; i += blockDim.x)
      cells[i] = i < end ? array[i] : T{};
  }

  __device__ void store(T* array) const {
    const int start = min((first + PIECE - 1) & -PIECE, end), whole = max(end & -PIECE, start);
    array += origin;
#pragma unroll 2
    for (int i = start + threadIdx.x * PIECE; i < whole; i += blockDim.x * PIECE)
      Run<T, PIECE>::load(cells + i).store(array + i);
    const int head = first + threadIdx.x, tail = whole + threadIdx.x;
    if (head < start) array[head] = cells[head];
    if (tail < end) array[tail] = cells[tail];
  }
};

struct Band {
  int plane, top;

  __device__ Band(const Params& params, int index) {
    top = params.bands.peel(index) * TILE_Y;
    plane = index;
  }

  // The offset of the nearest edge between rows to one `down` rows below the band's first.
  __device__ int64 in_input(const Params& params, int down) const {
    const int row = min(max(top * STRIDE_Y - params.y.before + down, 0), params.y.size);
    return (int64(plane) * params.y.size + row) * params.x.size;
  }
  __device__ int64 in_result(const Params& params, int down) const {
    return (int64(plane) * params.y.outputs + min(top + down, params.y.outputs)) * params.x.outputs;
  }
};

template <class T>
__device__ __forceinline__ void load_weights(const T* all, int64 channel, float (&to)[TAPS][1]) {
  if constexpr (IN_PLACE) load_plain_weights(all + channel * TAPS, to);
  else load_padded_weights(all + channel * ((TAPS + 3) / 4 * 4), to);
}

// Rows outside the image are read from the margin, and columns outside it are masked.
__device__ __forceinline__ void add_taps(const Params& params, float (&sums)[TILE_Y][TILE_X],
                                         const float (&weights)[TAPS][1], int corner, int top,
                                         int left) {
  unsigned masks[SPAN_X];
#pragma unroll
  for (int j = 0; j < SPAN_X; j++) masks[j] = unsigned(left + j) < params.x.size ? ~0u : 0;
  unrolled_for<0, SPAN_Y>([&](auto index) {
    constexpr int I = decltype(index)::value;
    const bool exists = unsigned(top + I) < params.y.size;
    const INPUT* row = shared_memory<INPUT>() + (exists ? corner + I * params.x.size : 0);
    float cells[SPAN_X];
#pragma unroll
    for (int j = 0; j < SPAN_X; j++)
      cells[j] = __uint_as_float(__float_as_uint(widen(row[j])) & masks[j]);
    unrolled_for<0, TILE_Y>([&](auto output) {
      constexpr int R = decltype(output)::value, TAP_Y = I - R * STRIDE_Y;
      if constexpr (TAP_Y >= 0 && TAP_Y < TAPS_Y) {
#pragma unroll
        for (int i = 0; i < TAPS_X * TILE_X; i++)
          sums[R][i % TILE_X] +=
              weights[TAP_Y * TAPS_X + i / TILE_X][0] * cells[i % TILE_X * STRIDE_X + i / TILE_X];
      }
    });
  });
}

extern "C" __global__ void __launch_bounds__(256, 2)
    conv_depthwise_planes(const __grid_constant__ Params params) {
  const PlaneAxis &y = params.y, &x = params.x;
  const int first_band = blockIdx.x * params.block_bands;
  const int last_band = min(first_band + params.block_bands, params.all_bands) - 1;
  const Band first(params, first_band), last(params, last_band);
  const Stretch<INPUT> input(first.in_input(params, 0), last.in_input(params, SPAN_Y),
                             shared_memory<INPUT>() + params.margin);
  const Stretch<OUTPUT> result(
      first.in_result(params, 0), last.in_result(params, TILE_Y),
      reinterpret_cast<OUTPUT*>(shared_memory<char>() + params.outputs_offset));
  int index = threadIdx.x;
  const int left = params.columns.peel(index) * TILE_X;
  const Band own(params, first_band + index);
  int image = own.plane;
  const int channel = params.channels.peel(image);
#pragma unroll 1
  for (int i = threadIdx.x; i < params.margin; i += blockDim.x) shared_memory<INPUT>()[i] = {};

  wait_for_earlier_kernels();
  input.load(params.source, params.margin);
  if constexpr (RESIDUAL) result.load(params.epilogue.residual, 0);
  commit_copies();
  float weights[TAPS][1];
  load_weights(params.weights, channel, weights);
  const ChannelEpilogue finish = params.epilogue.of(channel);
  wait_for_copies<0>();
  __syncthreads();

  if (first_band + index <= last_band) {
    const int in_top = own.top * STRIDE_Y - y.before, in_left = left * STRIDE_X - x.before;
    const int corner = (int64(own.plane) * y.size + in_top) * x.size + in_left - input.origin;
    float sums[TILE_Y][TILE_X] = {};
    add_taps(params, sums, weights, params.margin + corner, in_top, in_left);
    OUTPUT* row = result.cells + int(own.in_result(params, 0) - result.origin) + left;
#pragma unroll
    for (int r = 0; r < TILE_Y; r++, row += x.outputs) {
      const int count = own.top + r < y.outputs ? x.outputs - left : 0;
#pragma unroll
      for (int p = 0; p < TILE_X; p++) {
        const OUTPUT value = finish(sums[r][p], RESIDUAL && p < count ? row[p] : OUTPUT{});
        if (p < count) row[p] = value;
      }
    }
  }
  __syncthreads();
  result.store(params.out);
}
