// The textbook forms of halotile's own kernels, with the faults that they are known for.
#include <mma.h>
using namespace nvcuda::wmma;

// Each warp stores a whole 16×16 tile of a (pixels, channels) result, whatever its edges.
__global__ void store_whole_fragments(float* out, int channels) {
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, blockIdx.y + 1.f);
    store_matrix_sync(out + blockIdx.x * 16 * channels + blockIdx.y * 16, sums, channels, mem_row_major);
}

// A warp gathers 32 columns of one row of the implicit matrix: 3×3 taps of an 8×8×64 NHWC image.
__global__ void gather_columns(const float* image, float* columns, bool taps_first) {
    int k = blockIdx.x * 32 + threadIdx.x;
    int tap = taps_first ? k / 64 : k % 9, channel = taps_first ? k % 64 : k / 9;
    columns[k] = image[(tap / 3 * 8 + tap % 3) * 64 + channel];
}

// A thread for each of ROWS rows, with x staged in shared memory.
template <int ROWS, bool GUARDED, bool BARRIERS>
__global__ void matvec(const float* matrix, const float* x, float* y, int rows, int cols,
                       int row_step, int col_step) {
    __shared__ float tile[64];
    int first = blockIdx.x * 64 * ROWS + threadIdx.x;
    float sums[ROWS] = {};
    for (int start = 0; start < cols; start += 64) {
        tile[threadIdx.x] = start + threadIdx.x < cols ? x[start + threadIdx.x] : 0;
        __syncthreads();
#pragma unroll 1
        for (int c = 0; c < 64; ++c)
            for (int r = 0; r < ROWS; ++r)
                if (first + 64 * r < rows && (!GUARDED || start + c < cols))
                    sums[r] += matrix[(first + 64 * r) * row_step + (start + c) * col_step] * tile[c];
        if (BARRIERS) __syncthreads();
    }
    for (int r = 0; r < ROWS; ++r)
        if (first + 64 * r < rows) y[first + 64 * r] = sums[r];
}
#define MATVEC(...) \
    template __global__ void matvec<__VA_ARGS__>(const float*, const float*, float*, int, int, int, int);
MATVEC(1, true, true)
MATVEC(1, false, true)
MATVEC(1, true, false)
MATVEC(2, true, true)
