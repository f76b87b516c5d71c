// Which planes of which tiles each block takes. The first blocks take a slab each, in step with
// their neighbours, whose halos they then find in the L2 cache. The planes below the slabs are
// dealt out to the other blocks, tile after tile, so that every multiprocessor ends together.
#pragma once
#include "../../../../_cuda/divisor.cuh"

struct March {
  Divisor tiles;  // in a plane of every item of the batch
  Divisor rest;   // the planes below the slabs, or 1 if there are none
  int slab, slabs;
  int share;  // of the rest, for one block

  // Calls visit(tile, first plane, count of planes) for each of this block's parts.
  template <class Visit> __device__ void for_each_part(int depth, Visit visit) const {
    int number = blockIdx.x, tile = tiles.peel(number), z = number * slab;
    int left = min(slab, depth - z);
    if (number >= slabs) {
      tile = (blockIdx.x - slabs * tiles.value) * share;
      left = min(share, tiles.value * rest.value - tile);
      z = slabs * slab + rest.peel(tile);
    }
#pragma unroll 1
    while (true) {
      const int count = min(left, depth - z);
      visit(tile, z, count);
      if ((left -= count) == 0) return;
      tile++, z = slabs * slab;
    }
  }
};
