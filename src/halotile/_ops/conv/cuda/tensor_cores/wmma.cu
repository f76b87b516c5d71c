// Implicit GEMM on tensor cores, with coordinate tables. layer.cuh has the -D values, but for:
//
//   -DTABLES   1, or 0 to decode every element afresh and see what the tables save
//
//   shared  sizeof(Shared); fragments.cuh has the block and the grid
//
// A block decodes its 64 pixels once, and each K tile's 16 columns once. Gathering a cell then
// takes three additions and two comparisons, and no division. Cells are rounded to WEIGHT here.
#include "fragments.cuh"

#ifndef TABLES
#define TABLES 1
#endif

struct Shared {
  Tiles tiles;
#if TABLES
  Place corners[TILE], steps[2][SIDE];  // one row of steps is read while the next is written
#endif
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    conv_wmma(const __grid_constant__ Layer layer) {
  Shared& shared = *shared_memory<Shared>();
  const unsigned t = threadIdx.x, column = t % SIDE;
  const int64 first_pixel = int64(blockIdx.x) * TILE;

#if TABLES
  if (t < TILE) shared.corners[t] = layer.corner(first_pixel + t);
  else if (t < TILE + SIDE) shared.steps[0][column] = layer.step(column);
  __syncthreads();

  multiply_tile(layer, shared.tiles, [&](unsigned k) {
    const Place step = shared.steps[k / SIDE % 2][column];
    WEIGHT cells[TILE * SIDE / THREADS];  // all are loaded before any is waited for
#pragma unroll
    for (int i = 0; i < TILE * SIDE / THREADS; i++)
      cells[i] = layer.cell<WEIGHT>(shared.corners[(i * THREADS + t) / SIDE], step);
#pragma unroll
    for (int i = 0; i < TILE * SIDE / THREADS; i++)
      shared.tiles.in.cells[(i * THREADS + t) / SIDE][column] = cells[i];
    if (t < SIDE) shared.steps[(k / SIDE + 1) % 2][t] = layer.step(k + SIDE + t);
  });
#else
  multiply_tile(layer, shared.tiles, [&](unsigned k) {
#pragma unroll 1
    for (unsigned e = t; e < TILE * SIDE; e += THREADS)
      shared.tiles.in.cells[e / SIDE][e % SIDE] =
          layer.cell<WEIGHT>(layer.corner(first_pixel + e / SIDE), layer.step(k + e % SIDE));
  });
#endif
}
