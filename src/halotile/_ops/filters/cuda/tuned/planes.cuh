// The same tile of plane after plane, for a block that marches along z.
//
// Where each of a thread's cells lies in a plane is worked out once, with the boundary applied. A
// copy then takes one addition, and a block at an edge is nearly as quick as any other.
#pragma once
#include "tile.cuh"

// Fills a ring of COUNT stages in turn.
template <int PITCH, int HEIGHT, int COUNT> class PlaneLoader {
 public:
  static constexpr int STAGE = PITCH * HEIGHT;  // cells

  // `region.plane` is the array's first, and `first` is the index along z of the first to load.
  __device__ PlaneLoader(const Filter& filter, const Region& region, int first)
      : origin(region.plane), plane(origin + first * filter.z.in_stride), index(first) {
    const bool inner_x = region.x >= 0 && region.x + region.columns <= filter.in_length();
    const bool inner_y = region.y >= 0 && region.y + region.end_row <= filter.y.size;
    const bool has_gaps = (!inner_x && filter.x.boundary.rule == CONSTANT) ||
                          (!inner_y && filter.y.boundary.rule == CONSTANT);
    way = has_gaps ? SOME_CELLS : ALIGNED && inner_x ? VECTORS : CELLS;
    const int cells = way == VECTORS ? VECTOR : 1;
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
      // Cells that no output needs repeat the last that one does, which spares every copy a test.
      const unsigned cell = (i * THREADS + threadIdx.x) * cells;
      const int row = filter.y.cell(region.y + min(int(cell / PITCH), region.end_row - 1));
      const int column = filter.column(region.x + min(int(cell % PITCH), region.columns - cells));
      offsets[i] =
          row == OUTSIDE || column == OUTSIDE ? GAP : row * int(filter.y.in_stride) + column;
    }
  }

  // Starts the next plane's copies. They are done after `commit_tile` and `await_tiles`.
  __device__ void load_next(const Filter& filter, Cell* stages) {
    const INPUT* from = unsigned(index) < filter.z.size ? plane : filter.plane(origin, index);
    Cell* to = stages + stage;
    plane += filter.z.in_stride, index++, stage = after(stage);
    if (from && ALIGNED && way == VECTORS) {
      copy<VECTOR>(from, to, [](int) { return true; });
    } else if (from && way == CELLS) {
      copy<1>(from, to, [](int) { return true; });
    } else {
      if (from) copy<1>(from, to, [&](int i) { return offsets[i] != GAP; });
#pragma unroll
      for (int i = 0; i < COPIES; i++)
        if (exists<1>(i) && (!from || offsets[i] == GAP))
          to[i * THREADS + threadIdx.x] = filter.outside();
    }
  }

  // The offset of the stage that follows the one at `offset`.
  __device__ static int after(int offset) {
    return offset == (COUNT - 1) * STAGE ? 0 : offset + STAGE;
  }

 private:
  static constexpr int COPIES = (STAGE + THREADS - 1) / THREADS, GAP = 1 << 31;
  enum Way { VECTORS, CELLS, SOME_CELLS };

  const INPUT *origin, *plane;
  int index, stage = 0;
  Way way;
  int offsets[COPIES];

  template <int N> __device__ static bool exists(int i) {
    return (i + 1) * THREADS * N <= STAGE || (i * THREADS + threadIdx.x) * N < STAGE;
  }

  template <int N, class IsWanted>
  __device__ void copy(const INPUT* from, Cell* to, IsWanted is_wanted) const {
    copy_each<N, (COPIES + N - 1) / N>(
        to + threadIdx.x * N, [](int i) { return i * THREADS * N; },
        [&](int i) { return exists<N>(i) && is_wanted(i); },
        [&](int i) { return stepped(from, offsets[i], 1); });
  }
};
