// The same tile of plane after plane, for a block that marches along z.
//
// Where each of a thread's cells lies in a plane is worked out once, with the boundary applied. A
// plane's copies then take no branch, and a block at an edge is as quick as any other.
//
//   -DGHOSTS   if ALIGNED, the most ghost columns that a tile has: a power of two
#pragma once
#ifndef GHOSTS
#define GHOSTS 1
#endif
#include "copies.cuh"

// Fills a ring of COUNT stages in turn. For each plane, call `aim`, `fetch` and `deposit`.
template <int PITCH, int HEIGHT, int COUNT> class PlaneLoader {
 public:
  static constexpr int STAGE = PITCH * HEIGHT;  // cells

  // `region.plane` is the array's first, and `first` is the index along z of the first to load.
  __device__ PlaneLoader(const Filter& filter, const Region& region, int first, Cell* stages,
                         bool is_ragged)
      : origin(region.plane),
        plane(origin + first * filter.z.in_stride),
        index(first),
        stages(stages) {
    const int left = min(max(-region.x, 0), region.columns);
    const int right = max(min(filter.in_length() - region.x, region.columns), left);
    const auto offset_of = [&](int r, int column) {
      const int row = r < region.end_row ? filter.y.cell(region.y + r) : OUTSIDE;
      return row == OUTSIDE || column == OUTSIDE ? GAP : row * int(filter.y.in_stride) + column;
    };
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
      const unsigned cell = (i * THREADS + threadIdx.x) * N;
      const int c = cell % PITCH;
      const bool is_wanted = ALIGNED ? c >= left && c < right : c < region.columns;
      const int column = !is_wanted ? OUTSIDE
                         : ALIGNED  ? region.x + c
                                    : filter.column(region.x + c);
      offsets[i] = offset_of(cell / PITCH, column);
    }
    if constexpr (ALIGNED) {
      const int ghost = threadIdx.x % GHOSTS, c = ghost < left ? ghost : ghost - left + right;
      const int column = c < region.columns ? filter.column(region.x + c) : OUTSIDE;
      first_ghost = threadIdx.x / GHOSTS * PITCH + c;
#pragma unroll
      for (int i = 0; i < GHOST_COPIES; i++)
        ghost_offsets[i] = offset_of((i * THREADS + threadIdx.x) / GHOSTS, column);
    }

    // The cells that no copy writes are the same in every plane.
    const bool at_side = left > 0 || right < region.columns;
    const bool at_end = region.y < 0 || region.y + region.end_row > filter.y.size;
    if (is_ragged || (at_side && filter.x.boundary.rule == CONSTANT) ||
        (at_end && filter.y.boundary.rule == CONSTANT))
      fill_shared(stages, COUNT * STAGE, filter.outside());
  }

  // Moves on to the next plane and stage. Unless it `is_wanted`, nothing is copied.
  __device__ void aim(const Filter& filter, bool is_wanted) {
    from = plane, stage = after(stage), floor = is_wanted ? GAP : ~GAP;
    if (unsigned(index) >= filter.z.size && is_wanted) {
      from = filter.plane(origin, index);
      if (!from) make_ghosts(filter.outside()), floor = ~GAP;
    }
    plane += filter.z.in_stride, index++;
  }

  __device__ void fetch() {
#pragma unroll
    for (int i = 0; i < COPIES; i++)
      copies[i].start(cells_of(i), stepped(from, offsets[i], 1), offsets[i] > floor);
#pragma unroll
    for (int i = 0; i < GHOST_COPIES; i++)
      ghost_copies[i].start(ghost_of(i), stepped(from, ghost_offsets[i], 1),
                            ghost_offsets[i] > floor);
  }

  // The block can read the plane after this and `await_tiles`.
  __device__ void deposit() const {
#pragma unroll
    for (int i = 0; i < COPIES; i++) copies[i].finish(cells_of(i), offsets[i] > floor);
#pragma unroll
    for (int i = 0; i < GHOST_COPIES; i++)
      ghost_copies[i].finish(ghost_of(i), ghost_offsets[i] > floor);
    commit_tile();
  }

  __device__ void load(const Filter& filter) { aim(filter, true), fetch(), deposit(); }

  // The offset of the stage that follows the one at `offset`.
  __device__ static int after(int offset) {
    return offset == (COUNT - 1) * STAGE ? 0 : offset + STAGE;
  }

 private:
  static constexpr int N = LOAD_CELLS, COPIES = (STAGE / N + THREADS - 1) / THREADS;
  static constexpr int GHOST_COPIES = ALIGNED ? (HEIGHT * GHOSTS + THREADS - 1) / THREADS : 0;
  static constexpr int GAP = 1 << 31;  // the least int, as the offset of a cell that is not copied

  const INPUT *origin, *plane, *from;
  int index, stage = (COUNT - 1) * STAGE;
  int floor;  // the cells whose offsets are above it are copied
  Cell* stages;
  int offsets[COPIES], ghost_offsets[GHOST_COPIES + 1], first_ghost;
  Copy<N, true> copies[COPIES];
  Copy<1> ghost_copies[GHOST_COPIES + 1];

  __device__ Cell* cells_of(int i) const {
    return stages + stage + int(threadIdx.x * N) + i * THREADS * N;
  }
  __device__ Cell* ghost_of(int i) const {
    return stages + stage + first_ghost + i * (THREADS / GHOSTS) * PITCH;
  }

  __device__ void make_ghosts(Cell outside) const {
#pragma unroll
    for (int i = 0; i < COPIES * N; i++)
      if (offsets[i / N] != GAP) cells_of(i / N)[i % N] = outside;
#pragma unroll
    for (int i = 0; i < GHOST_COPIES; i++)
      if (ghost_offsets[i] != GAP) *ghost_of(i) = outside;
  }
};
