// A thread per row, with x staged in shared memory. product.cuh has the -D values.
//
//   block   (threads, 1, 1), of any size
//   grid    (ceil(rows / threads), spans, vectors)
//   shared  threads · sizeof(SUM) bytes
#include "staged.cuh"

extern "C" __global__ void __launch_bounds__(1024, 1)
    matvec_shared(const __grid_constant__ Params params) {
  multiply_staged<1>(share_of(params));
}
