#include <cuda_pipeline.h>
#include <mma.h>
using namespace nvcuda::wmma;

// One tile of c += a b, with b given by columns and c stored by columns.
template <typename In, typename Sum, int M, int N, int K, typename Held = In>
__global__ void wmma_tile(const In* a, const In* b, Sum* c, Sum* transposed) {
    fragment<matrix_a, M, N, K, Held, row_major> left;
    fragment<matrix_b, M, N, K, Held, col_major> right;
    fragment<accumulator, M, N, K, Sum> sums;
    load_matrix_sync(left, a, K);
    load_matrix_sync(right, b, K);
    load_matrix_sync(sums, c, N, mem_row_major);
    mma_sync(sums, left, right, sums);
    store_matrix_sync(c, sums, N, mem_row_major);
    store_matrix_sync(transposed, sums, M, mem_col_major);
}
#define TILE(In, Sum, ...) \
    template __global__ void wmma_tile<In, Sum, __VA_ARGS__>(const In*, const In*, Sum*, Sum*);
TILE(half, float, 16, 16, 16)
TILE(half, half, 16, 16, 16)
TILE(half, float, 32, 8, 16)
TILE(half, float, 8, 32, 16)
TILE(__nv_bfloat16, float, 16, 16, 16)
TILE(__nv_bfloat16, float, 8, 32, 16)
TILE(signed char, int, 16, 16, 16)
TILE(double, double, 8, 8, 4)
TILE(float, float, 16, 16, 8, precision::tf32)

// c = aᵀ b through shared tiles whose rows are `pitch` halves apart. Odd warps sit out.
__global__ void wmma_staged(const half* a, const half* b, float* c, int pitch, int first) {
    __shared__ __align__(32) half tiles[2][17 * 64];
    for (int i = threadIdx.x; i < 256; i += blockDim.x) {
        tiles[0][i / 16 * pitch + i % 16] = a[i];
        tiles[1][i / 16 * pitch + i % 16] = b[i];
    }
    __syncthreads();
    if (threadIdx.x / 32 % 2) return;
    fragment<matrix_a, 16, 16, 16, half, col_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0.f);
    load_matrix_sync(left, tiles[0] + first, pitch);
    load_matrix_sync(right, tiles[1], pitch);
    mma_sync(sums, left, right, sums);
    for (int i = 0; i < sums.num_elements; ++i) sums.x[i] *= 2;
    store_matrix_sync(c + threadIdx.x / 64 * 256, sums, 16, mem_row_major);
}

// Each register is filled as the PTX manual's figures for m16n8k16 say.
__global__ void mma_by_the_manual(const unsigned* a, const unsigned* b, float* c) {
    int row = threadIdx.x / 4, pair = threadIdx.x % 4;
    float d[4] = {};
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[row * 8 + pair]), "r"(a[(row + 8) * 8 + pair]), "r"(a[row * 8 + pair + 4]),
          "r"(a[(row + 8) * 8 + pair + 4]), "r"(b[row * 8 + pair]), "r"(b[row * 8 + pair + 4]));
    for (int i = 0; i < 4; ++i) c[(row + i / 2 * 8) * 8 + 2 * pair + i % 2] = d[i];
}

__global__ void load_cores(unsigned* out, int pitch) {
    __shared__ __align__(16) unsigned short cells[16 * 64];
    for (int i = threadIdx.x; i < 16 * 64; i += 32) cells[i] = i;
    __syncwarp();
    // Lanes from 16 up give no row, so their addresses may be anything.
    unsigned row = threadIdx.x < 16 ? __cvta_generic_to_shared(cells + threadIdx.x * pitch) : 1;
    unsigned r[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1]) : "r"(row) : "memory");
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                 : "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
    for (int i = 0; i < 4; ++i) out[i * 32 + threadIdx.x] = r[i];
}

// y = the first n bytes of x, in two stages, with each thread reading its neighbour's piece.
template <int PENDING, bool BARRIER>
__global__ void staged_copy(const char* x, int4* y, int n) {
    __shared__ int4 stages[2][64];
    for (int s = 0; s < 2; ++s) {
        int at = (s * 64 + threadIdx.x) * 16;
        unsigned target = __cvta_generic_to_shared(&stages[s][threadIdx.x]);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"(target), "l"(x + at), "r"(max(0, min(16, n - at))) : "memory");
        __pipeline_commit();
    }
    __pipeline_wait_prior(PENDING);
    if (BARRIER) __syncthreads();
    y[threadIdx.x ^ 32] = stages[0][threadIdx.x ^ 32];
    __pipeline_wait_prior(0);
    y[64 + threadIdx.x] = stages[1][threadIdx.x];
}
template __global__ void staged_copy<1, true>(const char*, int4*, int);
template __global__ void staged_copy<2, true>(const char*, int4*, int);
template __global__ void staged_copy<1, false>(const char*, int4*, int);
