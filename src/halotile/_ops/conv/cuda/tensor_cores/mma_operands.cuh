// How mma.cu's operands reach shared memory, and where ldmatrix finds them there.
//
// Each class has `copy(stage)`, which starts the copies for the next K tile, and past the last one
// writes zeros. cp.async neither converts nor gathers: it moves a chunk of 16 bytes.
#pragma once
#include "mma_tile.cuh"

constexpr int NOWHERE = -2147483647 - 1;  // a coordinate that no tap brings inside an image

// Where a chunk lies in a K tile. Two rows span the banks, so each pair of rows gets another order
// of its chunks. Then the eight rows of an ldmatrix, and the two of a copy, meet every bank once.
__device__ __forceinline__ unsigned swizzled(unsigned row, unsigned chunk) {
  return row * ROW_BYTES + (chunk ^ row / 2 % 4) * 16;
}

// Holds a value in its register, where the compiler would work it out again for each K tile.
__device__ __forceinline__ unsigned pinned(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ __forceinline__ const char* pinned(const void* pointer) {
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return static_cast<const char*>(pointer);
}

// The weights. With HALO, K runs over the taps of 32 channels, and then of the next 32.
struct WeightTiles {
  static constexpr int COPIES = (TILE_CHANNELS + ROWS_PER_COPY - 1) / ROWS_PER_COPY;
  static constexpr int STAGE_BYTES = COPIES * ROWS_PER_COPY * ROW_BYTES;
  static constexpr int BYTES = STAGES * STAGE_BYTES;

  const Params& params;
  const char* rows[COPIES];
  unsigned to, from[2];
  int k, end;  // this thread's first channel with HALO, and else its first term
  int tap = 0;

  __device__ WeightTiles(const Tile& tile, unsigned shared) : params(tile.params) {
    const unsigned t = threadIdx.x, lane = t % WARP;
    const int depth = params.taps.value * params.in_channels.value;
    auto terms = [&](int steps) { return (HALO ? params.taps.quotient(steps) : steps) * BLOCK_K; };
    k = terms(tile.first_step) + t % 4 * CHUNK;
    end = min(terms(tile.first_step + tile.steps), HALO ? params.in_channels.value : depth);
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
      const int channel = tile.first_channel + channel_of(t / 4 + i * ROWS_PER_COPY);
      // Those past the last channel are never stored. They wrap round, since repeating the last
      // would crowd one line of the L2 cache, and a test for them slows the main loop.
      const int real = channel < params.out_channels ? channel : channel % params.out_channels;
      rows[i] = pinned(params.weights + int64(real) * depth);
    }
    to = pinned(shared + swizzled(t / 4, t % 4));
    const unsigned row = t / WARP % WARP_COLS * MMA_COLS * 8 + lane / 16 * 8 + lane % 8;
#pragma unroll
    for (int half = 0; half < 2; half++)
      from[half] = pinned(shared + swizzled(row, 2 * half + lane / 8 % 2));
  }

  __device__ void copy(int stage) {
    const unsigned term = tap * params.in_channels.value + k;
#pragma unroll
    for (int i = 0; i < COPIES; i++)
      if ((i + 1) * ROWS_PER_COPY <= TILE_CHANNELS ||
          threadIdx.x / 4 < TILE_CHANNELS % ROWS_PER_COPY)
        copy_async(to + stage * STAGE_BYTES + i * ROWS_PER_COPY * ROW_BYTES,
                   rows[i] + 2 * uint64(term), k < end);
    if (!HALO || ++tap == params.taps.value) tap = 0, k += BLOCK_K;
  }

  // For products 2 · pair and the next.
  __device__ unsigned address(int stage, int half, int pair) const {
    return from[half] + stage * STAGE_BYTES + pair * 16 * ROW_BYTES;
  }
};

// The input as rows of windows, gathered afresh for each tap. K runs over (tap, channel).
struct Windows {
  static constexpr int COPIES = TILE_PIXELS / ROWS_PER_COPY, STAGE_BYTES = TILE_PIXELS * ROW_BYTES;

  const Params& params;
  const int4* corners;  // of each pixel's window: x, y, z, and its place among the input's pixels
  int pixels[COPIES];   // under the present tap, or negative in the padding
  unsigned to, from[2];
  int channel, tap, steps_left;

  __device__ Windows(const Tile& tile, char* shared) : params(tile.params) {
    const unsigned t = threadIdx.x, lane = t % WARP, stages = shared_address(shared);
    int4* table = reinterpret_cast<int4*>(shared + STAGES * STAGE_BYTES);
#pragma unroll 1
    for (int m = t; m < TILE_PIXELS; m += THREADS) {
      const Pixel p = tile.pixel(m);
      const int y = p.y * params.y.stride - params.y.before;
      const int x = p.x * params.x.stride - params.x.before;
      int image = p.plane;
      const int z = params.z.outputs.peel(image) * params.z.stride - params.z.before;
      const unsigned plane = unsigned(image) * params.z.size + z;
      const unsigned place = (plane * params.y.size + y) * params.x.size + x;
      table[m] = {x, p.plane < params.planes ? y : NOWHERE, z, int(place)};
    }
    corners = table + t / 4;
    channel = tile.first_step * BLOCK_K + t % 4 * CHUNK, tap = 0, steps_left = tile.steps;
    to = pinned(stages + swizzled(t / 4, t % 4));
    const unsigned row = t / WARP / WARP_COLS * MMA_ROWS * 16 + lane % 16;
#pragma unroll
    for (int half = 0; half < 2; half++)
      from[half] = pinned(stages + swizzled(row, 2 * half + lane / 16));
  }

  __device__ void start() { find_tap(); }

  // Only a new tap makes a thread look again at which of its rows are in the padding.
  __device__ void find_tap() {
    int taps = channel;
    channel = params.in_channels.peel(taps);
    int tz = tap += taps;
    const unsigned dx = params.taps_across.peel(tz) * params.x.dilation;
    const unsigned dy = params.taps_down.peel(tz) * params.y.dilation;
    const unsigned dz = tz * params.z.dilation;
    const unsigned step = (dz * params.y.size + dy) * params.x.size + dx;
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
      const int4 corner = corners[i * ROWS_PER_COPY];
      const bool inside = (tz < params.z.taps) & (corner.x + dx < params.x.size) &
                          (corner.y + dy < params.y.size) & (corner.z + dz < params.z.size);
      pixels[i] = inside ? corner.w + step : -1;
    }
  }

  __device__ void copy(int stage) {
    const char* first = pinned(params.source + channel);
    const unsigned pixel_bytes = 2 * params.in_channels.value;
#pragma unroll
    for (int i = 0; i < COPIES; i++)
      copy_async(to + stage * STAGE_BYTES + i * ROWS_PER_COPY * ROW_BYTES,
                 first + uint64(unsigned(pixels[i])) * pixel_bytes,
                 pixels[i] >= 0 && steps_left > 0);
    steps_left--, channel += BLOCK_K;
  }

  // All that branches is here, so that the rest of a step is one run of instructions.
  __device__ void prepare_copy() {
#pragma unroll 1  // it runs once at most, but an `if` would be turned into predicates
    while (channel >= params.in_channels.value) find_tap();
  }
  __device__ void begin_step() {}
  __device__ void next_step() {}

  __device__ unsigned address(int stage, int half, int product) const {
    return from[half] + stage * STAGE_BYTES + product * 16 * ROW_BYTES;
  }
};

// The input as a patch with its halo, loaded once for 32 channels. A tap only shifts the addresses
// that ldmatrix is given. Pixels lie 80 bytes apart, and rows and images are skewed to carry on
// that pattern, so any eight neighbouring rows of the product meet every bank once.
struct Patches {
  static constexpr int PIXEL_BYTES = ROW_BYTES + 16;

  const Params& params;
  const int2* slots;  // a pixel of the input, or negative in the padding; and its place in a patch
  unsigned to, from[MMA_ROWS];
  unsigned buffer = 0, offset = 0;  // of the patch that is read, and of the tap in it
  int channel, patches_left, ty = 0, tx = 0;

  __device__ Patches(const Tile& tile, char* shared) : params(tile.params) {
    const PatchShape& patch = params.patch;
    const unsigned t = threadIdx.x, lane = t % WARP;
    int2* table = reinterpret_cast<int2*>(shared + 2 * patch.bytes);
#pragma unroll 1
    for (int slot = t; slot < patch.slots; slot += THREADS) {
      int row = slot;
      const int column = patch.row_slots.peel(row);
      int images = tile.corner.y + row;
      const unsigned y = patch.image_rows.peel(images) - params.y.before;
      const unsigned x = tile.corner.x + column - params.x.before,
                     image = tile.corner.plane + images;
      const bool inside = (image < params.planes) & (y < params.y.size) & (x < params.x.size);
      table[slot] = {inside ? int((image * params.y.size + y) * params.x.size + x) : -1,
                     column < patch.width ? place(images, row, column) : -1};
    }
    // Eight lanes write at once, and pixels four apart fill the banks between them.
    slots = table + t / WARP * 8 + lane / 8 + lane / 4 % 2 * 4;
    to = shared_address(shared) + t % 4 * 16;
    channel = params.taps.quotient(tile.first_step) * BLOCK_K + t % 4 * CHUNK;
    patches_left = params.taps.quotient(tile.steps);

    const int count = patch.tile_rows * patch.tile_width.value;
    const int halo_rows = patch.image_rows.value - params.y.outputs.value;
#pragma unroll
    for (int i = 0; i < MMA_ROWS; i++) {
      int row = (t / WARP / WARP_COLS * MMA_ROWS + i) * 16 + lane % 16;
      if (row >= count) row = min(row % 8, count - 1);  // any row in the same banks will do
      const int column = patch.tile_width.peel(row);
      const int images = params.y.outputs.quotient(tile.corner.y + row);
      from[i] = pinned(shared_address(shared) + place(images, row + images * halo_rows, column) +
                       lane / 16 * 16);
    }
  }

  __device__ int place(int images, int row, int column) const {
    return images * params.patch.image_skew + row * params.patch.row_bytes + column * PIXEL_BYTES;
  }

  __device__ void start() { copy_patch(0); }

  __device__ void copy_patch(unsigned into) {
    constexpr int TOGETHER = 4;
    const char* first = pinned(params.source + channel);
    const unsigned pixel_bytes = 2 * params.in_channels.value;
    const int own_slots = params.patch.slots - threadIdx.x / WARP * 8;
#pragma unroll 1
    for (int slot = 0; slot < own_slots; slot += TOGETHER * ROWS_PER_COPY) {
      int2 found[TOGETHER];
#pragma unroll
      for (int i = 0; i < TOGETHER; i++) {
        const int at = slot + i * ROWS_PER_COPY;
        found[i] = at < own_slots ? slots[at] : int2{-1, -1};
      }
#pragma unroll
      for (int i = 0; i < TOGETHER; i++)
        if (found[i].y >= 0)
          copy_async(to + into + found[i].y, first + uint64(unsigned(found[i].x)) * pixel_bytes,
                     found[i].x >= 0 && channel < params.in_channels.value);
    }
    channel += BLOCK_K;
  }

  __device__ void prepare_copy() {}
  __device__ void copy(int) {}

  // The next patch joins the copies of this one's first tap. There are at least STAGES − 1 taps,
  // so it lands in time.
  __device__ void begin_step() {
    if (offset == buffer && patches_left > 1) copy_patch(params.patch.bytes - buffer);
  }

  __device__ void next_step() {
    if (++tx == params.x.taps) tx = 0, ty++;
    if (ty == params.y.taps) ty = 0, buffer = params.patch.bytes - buffer, patches_left--;
    offset = buffer + place(0, ty * params.y.dilation, tx * params.x.dilation);
  }

  __device__ unsigned address(int, int half, int product) const {
    return from[product] + offset + half * 32;
  }
};
