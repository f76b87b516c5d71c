// The baseline: one kernel writes every pixel's window out as a row of `columns`, and another
// multiplies that buffer by the weights. layer.cuh has the -D values.
#include "fragments.cuh"

constexpr int EXPANDED = 8;  // pixels of one block, which share each decoded k

struct Params {
  Layer layer;
  WEIGHT* columns;
};

//   block   (256, 1, 1)
//   grid    (ceil(pixels / 8), 1, 1)
//   shared  8 · sizeof(Place)
extern "C" __global__ void im2col_expand(const __grid_constant__ Params params) {
  const Layer& layer = params.layer;
  const int depth = layer.depth;
  Place* corners = shared_memory<Place>();
  const int64 first = int64(blockIdx.x) * EXPANDED;
  if (threadIdx.x < EXPANDED) corners[threadIdx.x] = layer.corner(first + threadIdx.x);
  __syncthreads();

#pragma unroll 1
  for (int k = threadIdx.x; k < depth; k += blockDim.x) {
    const Place step = layer.step(k);
#pragma unroll
    for (int i = 0; i < EXPANDED; i++)
      if (first + i < layer.pixels)
        params.columns[(first + i) * depth + k] = layer.cell<WEIGHT>(corners[i], step);
  }
}

//   shared  sizeof(Tiles); fragments.cuh has the block and the grid
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    im2col_multiply(const __grid_constant__ Params params) {
  const Layer& layer = params.layer;
  const WEIGHT* first = params.columns + int64(blockIdx.x) * TILE * layer.depth;
  Rows columns = {first, layer.depth, layer.pixels_in(TILE)};
  multiply_tile(layer, *shared_memory<Tiles>(), columns, BLOCK_K);
}
