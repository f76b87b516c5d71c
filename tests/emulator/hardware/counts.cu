// Kernels whose memory traffic Nsight Compute and the emulator both count. Each runs as one block
// of 256 threads. x and y have 65,536 floats, and n is 32.
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y, int n)
#define T int(threadIdx.x)
#define FILL(s, size)                              \
  __shared__ __align__(16) float s[size];          \
  for (int i = T; i < size; i += 256) s[i] = x[i]; \
  __syncthreads()

// Global memory.

KERNEL(coalesced) { y[T] = x[T]; }
KERNEL(shifted) { y[T + 3] = x[T + 1]; }
KERNEL(strided) { y[T * 2] = x[T * n]; }
KERNEL(broadcast) { y[T] = x[T / n]; }
KERNEL(ragged) {
  if (T < 3 * n + 5) y[T] = x[T];
}
KERNEL(divergent) {
  if (T % 3 == 0) y[T] = x[T] * x[T + 512];
}
KERNEL(doubles) { ((double*)y)[T] = ((const double*)x)[T + 1]; }
KERNEL(vectors) { ((float4*)y)[T] = ((const float4*)x)[T]; }
KERNEL(vectors_strided) { ((float4*)y)[3 * T] = ((const float4*)x)[2 * T]; }
KERNEL(vectors_shared_by_lanes) { ((float4*)y)[T] = ((const float4*)x)[T % 8]; }
KERNEL(structs) { ((float3*)y)[T] = ((const float3*)x)[T]; }
KERNEL(neighbours) { y[T] = x[4 * T] + x[4 * T + 1] + x[4 * T + 2] + x[4 * T + 3]; }
KERNEL(stencil) { y[T] = x[T] + x[T + 1] + x[T + 2] + x[T + n] + x[T + 2 * n + 1]; }
KERNEL(scattered) { y[T * 37 % 256] = x[T * T % 1021]; }
KERNEL(naive_product) {
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += x[T / 16 * n + k] * x[4096 + k * n + T % 16];
  y[T] = sum;
}
KERNEL(naive_transpose) { y[T % 32 * n + T / 32] = x[T]; }

// Shared memory.

KERNEL(shared_stride_3) {
  FILL(s, 768);
  y[T] = s[3 * T];
}
KERNEL(shared_stride_32) {
  FILL(s, 1024);
  y[T] = s[T % 32 * n];
}
KERNEL(shared_broadcast) {
  FILL(s, 256);
  y[T] = s[T / 8 * 32 % 256];
}
KERNEL(shared_bytes) {
  FILL(s, 1024);
  y[T] = ((char*)s)[T * 8] + ((char*)s)[T];
}
KERNEL(merged_pair) {
  FILL(s, 512);
  y[T] = s[2 * T] * s[2 * T + 1];
}
KERNEL(merged_four) {
  FILL(s, 1024);
  y[T] = s[4 * T] + s[4 * T + 1] + s[4 * T + 2] + s[4 * T + 3];
}
KERNEL(merged_three) {
  FILL(s, 1024);
  y[T] = s[4 * T] + s[4 * T + 1] + s[4 * T + 2];
}
KERNEL(merged_with_a_gap) {
  FILL(s, 1024);
  y[T] = s[4 * T] + s[4 * T + 2];
}
KERNEL(merged_off_the_grid) {
  FILL(s, 1280);
  y[T] = s[4 * T + 1] + s[4 * T + 2] + s[4 * T + 3] + s[4 * T + 4];
}
KERNEL(unmerged_odd_pitch) {
  FILL(s, 1536);
  y[T] = s[6 * T] + s[6 * T + 1] + s[6 * T + 2] + s[6 * T + 3];
}
KERNEL(merged_stores) {
  __shared__ float s[1024];
  const float v = x[T];
  for (int i = 0; i < 4; ++i) s[4 * T + i] = v + i;
  __syncthreads();
  y[T] = s[T];
}
KERNEL(merged_row_sums) {
  FILL(s, 4096);
  float sum = 0;
  for (int k = 0; k < 16; ++k) sum += s[16 * T + k];
  y[T] = sum;
}
KERNEL(merged_in_a_loop) {
  FILL(s, 1024);
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += s[T % 32 * 32 + k];
  y[T] = sum;
}
KERNEL(after_an_odd_array) {
  __shared__ float first[3], s[1024];
  for (int i = T; i < 1024; i += 256) s[i] = x[i];
  if (T < 3) first[T] = x[T];
  __syncthreads();
  y[T] = s[4 * T] + s[4 * T + 1] + s[4 * T + 2] + s[4 * T + 3] + first[T % 3];
}
template <int PAD> __device__ void transpose(const float* x, float* y, int n) {
  __shared__ float tile[32][32 + PAD];
  for (int row = T / 32; row < 32; row += 8) tile[row][T % 32] = x[row * n + T % 32];
  __syncthreads();
  for (int row = T / 32; row < 32; row += 8) y[row * n + T % 32] = tile[T % 32][row];
}
KERNEL(tiled_transpose) { transpose<0>(x, y, n); }
KERNEL(padded_transpose) { transpose<1>(x, y, n); }
template <bool FLIPPED> __device__ void product(const float* x, float* y, int n) {
  __shared__ float a[16][16], b[16][16];
  const int row = T / 16, column = T % 16;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    a[row][column] = x[row * n + start + column];
    b[row][column] = x[4096 + (start + row) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += a[row][k] * (FLIPPED ? b[column][k] : b[k][column]);
    __syncthreads();
  }
  y[T] = sum;
}
KERNEL(tiled_product) { product<false>(x, y, n); }
KERNEL(tiled_product_flipped) { product<true>(x, y, n); }
KERNEL(register_tiled_product) {
  FILL(s, 2048);
  float sums[4][4] = {};
  for (int k = 0; k < n / 2; ++k)
    for (int i = 0; i < 4; ++i)
      for (int j = 0; j < 4; ++j)
        sums[i][j] += s[k * 64 + T / 16 * 4 + i] * s[1024 + k * 64 + T % 16 * 4 + j];
  for (int i = 0; i < 16; ++i)
    y[(T / 16 * 4 + i / 4) * 64 + T % 16 * 4 + i % 4] = sums[i / 4][i % 4];
}
KERNEL(interleaved_reduction) {
  FILL(s, 512);
  for (int d = 1; d < 512; d *= 2) {
    if (2 * d * T < 512) s[2 * d * T] += s[2 * d * T + d];
    __syncthreads();
  }
  if (T == 0) y[0] = s[0];
}
KERNEL(work_efficient_scan) {
  FILL(s, 512);
  for (int d = 1; d < 16 * n; d *= 2) {
    if (int i = 2 * d * (T + 1) - 1; i < 512) s[i] += s[i - d];
    __syncthreads();
  }
  y[2 * T] = s[2 * T], y[2 * T + 1] = s[2 * T + 1];
}
KERNEL(tiled_stencil) {
  FILL(s, 18 * 18);
  float sum = 0;
  for (int i = 0; i < 9; ++i) sum += s[(T / 16 + i / 3) * 18 + T % 16 + i % 3];
  y[T] = sum;
}
KERNEL(bitonic_step) {
  FILL(s, 512);
  const int i = 2 * T - T % (n / 8), j = i + n / 8;
  const float a = s[i], b = s[j];
  s[i] = fminf(a, b), s[j] = fmaxf(a, b);
  __syncthreads();
  y[T] = s[T];
}
KERNEL(shared_structs) {
  FILL(s, 768);
  float3 p = ((float3*)s)[T];
  y[T] = p.x + p.y * p.z;
}

KERNEL(merged_doubles) {
  FILL(s, 2048);
  const double* d = (double*)s;
  y[T] = d[2 * T] * d[2 * T + 1];
}
KERNEL(merged_halves) {
  FILL(s, 1024);
  const short* h = (short*)s;
  y[T] = h[8 * T] * h[8 * T + 1] + h[8 * T + 2] * h[8 * T + 3];
}
KERNEL(bodies) {
  FILL(s, 1024);
  float sum = 0;
  for (int j = 0; j < n; ++j) {
    const float4 p = ((float4*)s)[j];
    sum += p.w * rsqrtf((p.x - T) * p.y + p.z);
  }
  y[T] = sum;
}
KERNEL(sliding_window) {
  FILL(s, 1056);
  for (int i = 0; i < 4; ++i) {
    float sum = 0;
    for (int k = 0; k < 5; ++k) sum += s[4 * T + i + k] * (k + 1);
    y[4 * T + i] = sum;
  }
}
KERNEL(product_by_rows_of_32) {
  __shared__ float a[8][32], b[32][32];
  a[T / 32][T % 32] = x[T];
  for (int i = 0; i < 4; ++i) b[T % 32][T / 32 + 8 * i] = x[T + 256 * i];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < 32; ++k) sum += a[T / 32][k] * b[T % 32][k];
  y[T] = sum;
}
KERNEL(butterflies) {
  FILL(s, 1024);
  float2* z = (float2*)s;
  for (int span = 1; span < n; span *= 2) {
    const int i = T / span * 2 * span + T % span;
    const float2 a = z[i], b = z[i + span];
    z[i] = {a.x + b.x, a.y + b.y}, z[i + span] = {a.x - b.x, a.y - b.y};
    __syncthreads();
  }
  y[T] = s[T];
}
KERNEL(struct_of_four) {
  struct Cell {
    float a, b, c, d;
  };
  __shared__ Cell cells[256];
  cells[T] = ((const Cell*)x)[T];
  __syncthreads();
  ((Cell*)y)[T] = cells[255 - T];
}
KERNEL(volatile_neighbours) {
  FILL(s, 512);
  volatile float* v = s;
  y[T] = v[2 * T] + v[2 * T + 1];
}
KERNEL(load_matrices) {
  FILL(s, 4096);
  unsigned r[4];
  const unsigned rows = __cvta_generic_to_shared(s + T % 16 * n + T % 32 / 16 * 4);
  asm("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
      : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
      : "r"(rows));
  y[T] = r[0] + r[1] + r[2] + r[3];
}
KERNEL(same_cell_twice) { y[T] = x[T] * x[T + n - 32]; }
KERNEL(halves_of_a_warp) { y[T] = T % 32 < 16 ? sinf(x[T]) : x[2 * T + 512]; }
KERNEL(ragged_rows) {
  float sum = 0;
  for (int k = 0; k < T % 7; ++k) sum += x[T * 7 + k];
  y[T] = sum;
}

// Loops whose length differs by lane, some of which the assembler unrolls.

KERNEL(sparse_rows) {
  float sum = 0;
  for (int k = T * T / 8; k < (T + 1) * (T + 1) / 8; ++k) sum += x[k] * x[16384 + k * 13 % 512];
  y[T] = sum;
}
KERNEL(triangular_product) {
  float sum = 0;
  for (int k = 0; k <= T; ++k) sum += x[T * 128 + k] * x[40000 + k];
  y[T] = sum;
}
KERNEL(suffix_maximum) {
  float most = 0;
  for (int k = T; k < 9 * n; ++k) most = fmaxf(most, x[k]);
  y[T] = most;
}
KERNEL(ragged_fill) {
  for (int k = 0; k < T * 5 % n; ++k) y[k * 256 + T] = k;
}
KERNEL(ragged_copy) {
  for (int k = 0; k < T % n; ++k) y[T * 32 + k] = x[k * 256 + T];
}
KERNEL(warp_per_row) {
  float sum = 0;
  for (int k = T % 32; k < 100 * (T / 32) + 3 * n + 7; k += 32) sum += x[T / 32 * 1024 + k];
  y[T] = sum;
}
KERNEL(clipped_window) {
  float sum = 0;
  for (int k = max(T - n, 0); k < min(T + n + 1, 256); ++k) sum += x[k] * x[1024 + k - T + n];
  y[T] = sum;
}
KERNEL(horner_backwards) {
  float value = 0;
  for (int k = T % n; k >= 0; --k) value = value * 0.5f + x[T * 32 + k];
  y[T] = value;
}
KERNEL(ragged_norms) {
  float sum = 0;
  for (int k = 0; k < T % n; ++k) sum += sqrtf(x[T * 32 + k]);
  y[T] = sum;
}
KERNEL(ragged_and_kept_rolled) {
  float sum = 0;
#pragma unroll 1
  for (int k = 0; k < T % n; ++k) sum += x[T * 32 + k];
  y[T] = sum;
}
KERNEL(ragged_wide_stencil) {
  float sum = 0;
  for (int k = 0; k < T % n; ++k)
    sum += x[T + k] + x[T + k + 300] + x[T + k + 600] + x[T + k + 900] + x[T + k + 1200];
  y[T] = sum;
}
KERNEL(grid_stride) {
  for (int k = T; k < 100 * n + 9; k += blockDim.x) y[k] = 2 * x[k];
}

// WMMA, by the first warp.

template <class In, class Sum, int M, int N, int K, class A, class B, class Stored = In>
__device__ void multiply(const void* from, void* to, int pitch, layout_t layout) {
  if (T >= 32) return;
  fragment<matrix_a, M, N, K, In, A> a;
  fragment<matrix_b, M, N, K, In, B> b;
  fragment<accumulator, M, N, K, Sum> c;
  load_matrix_sync(a, (const Stored*)from, pitch);
  load_matrix_sync(b, (const Stored*)from + 2048, pitch);
  load_matrix_sync(c, (const Sum*)from + 1024, 32, layout);
  mma_sync(c, a, b, c);
  store_matrix_sync((Sum*)to, c, 32, layout);
}
#define WMMA_GLOBAL(name, layout, ...) \
  KERNEL(name) { multiply<__VA_ARGS__>(x, y, 2 * n, layout); }
#define WMMA_SHARED(name, layout, ...)            \
  KERNEL(name) {                                  \
    FILL(s, 4096);                                \
    __shared__ __align__(32) float out[1024];     \
    multiply<__VA_ARGS__>(s, out, 2 * n, layout); \
    __syncthreads();                              \
    y[T] = out[0];                                \
  }
WMMA_GLOBAL(wmma_natural, mem_row_major, half, float, 16, 16, 16, row_major, col_major)
WMMA_SHARED(wmma_natural_shared, mem_row_major, half, float, 16, 16, 16, row_major, col_major)
WMMA_SHARED(wmma_flipped_shared, mem_col_major, half, float, 16, 16, 16, col_major, row_major)
WMMA_GLOBAL(wmma_half_sums, mem_row_major, half, half, 16, 16, 16, row_major, row_major)
WMMA_SHARED(wmma_half_sums_shared, mem_row_major, half, half, 16, 16, 16, row_major, row_major)
WMMA_GLOBAL(wmma_tall, mem_row_major, __nv_bfloat16, float, 32, 8, 16, row_major, col_major)
WMMA_GLOBAL(wmma_tf32, mem_row_major, precision::tf32, float, 16, 16, 8, row_major, row_major,
            float)
WMMA_SHARED(wmma_tf32_shared, mem_row_major, precision::tf32, float, 16, 16, 8, row_major,
            row_major, float)

// One warp reads or writes the cells of a table that `at` names. A lane whose index is -1 is idle.

template <class V, bool STORES> __device__ void table(const V* x, V* y, const int* at) {
  __shared__ V cells[256];
  for (int i = T; i < 256; i += 32) cells[i] = x[i];
  const int index = at[T];
  __syncwarp();
  if (index >= 0 && STORES) cells[index] = x[0];
  __syncwarp();
  if (index >= 0) y[STORES ? T : index + 256 * T] = STORES ? cells[T] : cells[index];
  if (index >= 0) y[8192 + T] = x[index];
}
#define TABLE(name, V, STORES) \
  extern "C" __global__ void name(const V* x, V* y, const int* at) { table<V, STORES>(x, y, at); }
TABLE(load_8, double, false)
TABLE(load_16, float4, false)
TABLE(store_8, double, true)
TABLE(store_16, float4, true)
