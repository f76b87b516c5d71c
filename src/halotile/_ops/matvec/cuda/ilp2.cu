// Two rows per thread: each staged value of x serves two independent sums, and the grid is half
// as large. product.cuh has the -D values.
//
//   block   (threads, 1, 1), of any size
//   grid    (ceil(rows / (2 · threads)), spans, vectors)
//   shared  threads · sizeof(SUM) bytes
#include "staged.cuh"

extern "C" __global__ void __launch_bounds__(1024, 1)
    matvec_ilp2(const __grid_constant__ Params params) {
  multiply_staged<2>(share_of(params));
}
