// Depthwise layers on plain cores. A thread slides the window down a tile of outputs that it holds
// in registers, and reads each cell under the tile once. Neighbours share their halos through L1.
//
// A tile's outputs lie one dilation apart, so that they share cells whatever the dilation is.
//
//   -DINPUT                  float16, bfloat16 or float32. epilogue.cuh has more -D values.
//   -DWEIGHT                 float32, unless they are read IN_PLACE
//   -DIN_PLACE               1 if the weights are as the user gave them, and 0 if they are packed
//   -DTAPS_Y, -DTAPS_X       the taps whose weights a thread holds
//   -DBANDED                 1 if the window is several such bands of taps, taken in turn
//   -DSTRIDE_Y, -DSTRIDE_X
//   -DTILE_Y, -DTILE_X       the pixels of a tile
//   -DCHANNELS               its channels, which are neighbours in the result
//   -DBROADCAST              1 if they all read one input channel
//   -DPLANAR                 1 if neighbouring threads take neighbouring pixels, not channels
//   -DLOAD_RUN, -DSTORE_RUN  the neighbouring pixels that one instruction moves
//   -DHEAD                   the columns of a window before its first whole LOAD_RUN
//   -DAHEAD                  the rows that are being loaded while one is multiplied
//   -DTHREADS, -DRESIDENT    of a block, and blocks on a multiprocessor
//
//   grid    (ceil(tiles / THREADS), 1, 1)
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/overlap.cuh"
#include "runs.cuh"

#ifndef INPUT  // the file compiles alone, with these -D values
#define INPUT float32
#define WEIGHT float32
constexpr int TAPS_Y = 3, TAPS_X = 3, BANDED = 0, STRIDE_Y = 1, STRIDE_X = 1, TILE_Y = 2,
              TILE_X = 2;
constexpr int CHANNELS = 1, BROADCAST = 0, PLANAR = 0, LOAD_RUN = 1, STORE_RUN = 1, HEAD = 0;
constexpr int IN_PLACE = 0, AHEAD = 1, THREADS = 128, RESIDENT = 4;
#endif

constexpr int SPAN_Y = (TILE_Y - 1) * STRIDE_Y + TAPS_Y, SPAN_X = (TILE_X - 1) * STRIDE_X + TAPS_X;
constexpr int IN_CHANNELS = BROADCAST ? 1 : CHANNELS;

struct TiledAxis {
  int size, outputs, dilation, before, bands;
  int64 in_step, out_step;  // elements between cells that are one dilation apart
  Divisor tiles, phases;    // `phases` tiles interleave

  __device__ int first_output(int tile, int length) const {
    const int phase = phases.peel(tile);
    return tile * length * dilation + phase;
  }
};

struct DepthAxis {
  int size, taps, stride, dilation, before;
  Divisor outputs;
};

struct Params {
  const INPUT* source;
  const WEIGHT* weights;  // (tap, channel), or if PLANAR or IN_PLACE (channel, tap)
  OUTPUT* out;
  Epilogue epilogue;
  TensorStrides in_strides, out_strides;
  TiledAxis y, x;
  DepthAxis z;
  Divisor channel_tiles, multiplier;
  int64 weight_pitch;
  int tiles;
};

__device__ constexpr int power_above(int n) { return n <= 1 ? 1 : 2 * power_above((n + 1) / 2); }

// The columns of an input row from FIRST on, as aligned runs. Each is wholly inside the image or
// wholly outside. Those at the ends are no longer than they need be.
template <int FIRST = 0, bool DONE = FIRST >= SPAN_X> struct Row {
  static constexpr int WANTED = FIRST < HEAD ? HEAD : SPAN_X - FIRST;
  static constexpr int PIXELS = WANTED < LOAD_RUN ? power_above(WANTED) : LOAD_RUN;
  static constexpr int START = FIRST < HEAD ? HEAD - PIXELS : FIRST;
  Run<INPUT, PIXELS * IN_CHANNELS> run;
  Row<START + PIXELS> rest;

  __device__ void load(const TiledAxis& x, const INPUT* cells, int left, bool row_exists) {
    const int column = left + START * (LOAD_RUN > 1 ? 1 : x.dilation);
    const INPUT* from = cells + START * (LOAD_RUN > 1 ? 1 : x.in_step);
    run = run.load(from, row_exists & (unsigned(column) < x.size));
    rest.load(x, cells, left, row_exists);
  }

  __device__ float cell(int column, int channel) const {
    if (column >= START + PIXELS) return rest.cell(column, channel);
    return run[(column - START) * IN_CHANNELS + channel % IN_CHANNELS];
  }
};

template <int FIRST> struct Row<FIRST, true> {
  __device__ void load(const TiledAxis&, const INPUT*, int, bool) {}
  __device__ float cell(int, int) const { return 0; }
};

struct Tile {
  const Params& params;
  int volume = 0, plane, top, left, channel;  // of the first output
  float sums[TILE_Y][TILE_X][CHANNELS], slopes[CHANNELS];

  __device__ Tile(const Params& params, int index) : params(params) {
    if (!PLANAR) channel = params.channel_tiles.peel(index) * CHANNELS;
    left = params.x.first_output(params.x.tiles.peel(index), TILE_X);
    top = params.y.first_output(params.y.tiles.peel(index), TILE_Y);
    if (VOLUME) plane = params.z.outputs.peel(index);
    if (PLANAR) channel = params.channel_tiles.peel(index);
    (VOLUME ? volume : plane) = index;
  }

  __device__ __forceinline__ void start_from_bias() {
    float biases[CHANNELS];
    load_biases(params.epilogue, channel, biases);
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      slopes[c] = params.epilogue.slope_of(channel + c);
#pragma unroll
      for (int p = 0; p < TILE_Y * TILE_X; p++) sums[p / TILE_X][p % TILE_X][c] = biases[c];
    }
  }

  // The packed weights of each band lie together.
  template <class T, int TAPS>
  __device__ __forceinline__ void load_weights(const T* all, float (&weights)[TAPS][CHANNELS],
                                               int band) const {
    if constexpr (IN_PLACE) {
      load_plain_weights(all + int64(channel) * TAPS, weights);
    } else if constexpr (PLANAR) {
      load_padded_weights(all + channel * params.weight_pitch + band * ((TAPS + 3) / 4 * 4),
                          weights);
    } else {
      const T* from = all + int64(band * TAPS) * params.weight_pitch + channel;
#pragma unroll
      for (int tap = 0; tap < TAPS; tap++) {
        const auto run = Run<T, CHANNELS>::load(from + tap * params.weight_pitch);
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) weights[tap][c] = run[c];
      }
    }
  }

  // Unless BANDED, each row of outputs is stored as soon as its last tap has been added.
  __device__ __forceinline__ void add_band(int tap_z, int band_y, int band_x) {
    const TiledAxis &y = params.y, &x = params.x;
    const int in_top = top * STRIDE_Y - y.before + band_y * TAPS_Y * y.dilation;
    const int in_left = left * STRIDE_X - x.before + band_x * TAPS_X * x.dilation;
    const int in_channel = BROADCAST ? params.multiplier.quotient(channel) : channel;
    const DepthAxis& z = params.z;
    const int in_plane = VOLUME ? plane * z.stride - z.before + tap_z * z.dilation : plane;
    const unsigned height = !VOLUME || unsigned(in_plane) < z.size ? y.size : 0;
    const INPUT* corner = params.source + params.in_strides.of(volume, in_plane, in_top, in_left) +
                          in_channel * params.in_strides.channel;
    float weights[TAPS_Y * TAPS_X][CHANNELS];
    Row<> rows[SPAN_Y];
    unrolled_for<-AHEAD, SPAN_Y>([&](auto index) {
      constexpr int I = decltype(index)::value, NEXT = I + AHEAD;
      if constexpr (NEXT < SPAN_Y) {
        const bool exists = unsigned(in_top + NEXT * y.dilation) < height;
        rows[NEXT].load(x, corner + NEXT * y.in_step, in_left, exists);
      }
      if constexpr (NEXT == 0) {
        load_weights(params.weights, weights, (tap_z * y.bands + band_y) * x.bands + band_x);
        if constexpr (!BANDED) start_from_bias();
      }
      unrolled_for<0, TILE_Y>([&](auto row) {
        constexpr int R = decltype(row)::value, TAP_Y = I - R * STRIDE_Y;
        if constexpr (TAP_Y >= 0 && TAP_Y < TAPS_Y)
          add_row(sums[R], rows[I], weights + TAP_Y * TAPS_X);
        if constexpr (!BANDED && TAP_Y == TAPS_Y - 1) store_row(R);
      });
    });
  }

  __device__ __forceinline__ static void add_row(float (&to)[TILE_X][CHANNELS], const Row<>& row,
                                                 const float (*weights)[CHANNELS]) {
#pragma unroll
    for (int tap = 0; tap < TAPS_X; tap++)
#pragma unroll
      for (int c = 0; c < CHANNELS; c++)
#pragma unroll
        for (int p = 0; p < TILE_X; p++)
          to[p][c] += weights[tap][c] * row.cell(p * STRIDE_X + tap, c);
  }

  __device__ __forceinline__ void store_row(int r) const {
    const TiledAxis &y = params.y, &x = params.x;
    const int64 first =
        params.out_strides.of(volume, plane, top, left) + channel * params.out_strides.channel;
    OUTPUT* row = params.out + first + r * y.out_step;
    const OUTPUT* residuals = params.epilogue.residual + first + r * y.out_step;
    const bool row_exists = top + r * y.dilation < y.outputs;
#pragma unroll
    for (int p = 0; p < TILE_X; p += STORE_RUN) {
      float run[STORE_RUN * CHANNELS];
#pragma unroll
      for (int i = 0; i < STORE_RUN * CHANNELS; i++)
        run[i] = sums[r][p + i / CHANNELS][i % CHANNELS];
      const int64 at = p * (STORE_RUN > 1 ? 1 : x.out_step);
      const bool exists = row_exists & (left + p * x.dilation < x.outputs);
      finish_run(row + at, residuals + at, exists, run,
                 [&](int i) { return slopes[i % CHANNELS]; });
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    conv_depthwise(const __grid_constant__ Params params) {
  const int index = blockIdx.x * THREADS + threadIdx.x;
  Tile tile(params, index);
  wait_for_earlier_kernels();
  if (index >= params.tiles) return;
  if constexpr (BANDED) {
    tile.start_from_bias();
#pragma unroll 1
    for (int tap_z = 0; tap_z < (VOLUME ? params.z.taps : 1); tap_z++)
#pragma unroll 1
      for (int band_y = 0; band_y < params.y.bands; band_y++)
#pragma unroll 1
        for (int band_x = 0; band_x < params.x.bands; band_x++)
          tile.add_band(tap_z, band_y, band_x);
#pragma unroll
    for (int r = 0; r < TILE_Y; r++) tile.store_row(r);
  } else {
    tile.add_band(0, 0, 0);
  }
}
