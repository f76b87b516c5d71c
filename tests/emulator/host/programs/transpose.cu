// Homework 3: three transposes, run from a table of kernels.
#include <cstdio>
#include <vector>

const int TILE_DIM = 32, BLOCK_ROWS = 8;

__global__ void naive(float *out, const float *in, int n) {
  int x = blockIdx.x * TILE_DIM + threadIdx.x, y = blockIdx.y * TILE_DIM + threadIdx.y;
  for (int j = 0; j < TILE_DIM; j += BLOCK_ROWS) out[x * n + y + j] = in[(y + j) * n + x];
}

template <int PADDING>
__global__ void tiled(float *out, const float *in, int n) {
  __shared__ float tile[TILE_DIM][TILE_DIM + PADDING];
  int x = blockIdx.x * TILE_DIM + threadIdx.x, y = blockIdx.y * TILE_DIM + threadIdx.y;
  for (int j = 0; j < TILE_DIM; j += BLOCK_ROWS) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * n + x];
  __syncthreads();
  x = blockIdx.y * TILE_DIM + threadIdx.x, y = blockIdx.x * TILE_DIM + threadIdx.y;
  for (int j = 0; j < TILE_DIM; j += BLOCK_ROWS) out[(y + j) * n + x] = tile[threadIdx.x][threadIdx.y + j];
}

struct Variant {
  const char *name;
  void (*kernel)(float *, const float *, int);
} variants[] = {{"naive", naive}, {"tiled", tiled<0>}, {"padded", &tiled<1>}};

int main() {
  const int n = 128, bytes = n * n * sizeof(float);
  std::vector<float> in(n * n), out(n * n);
  for (int i = 0; i < n * n; i++) in[i] = i;
  float *d_in, *d_out;
  cudaMalloc(&d_in, bytes);
  cudaMalloc(&d_out, bytes);
  cudaMemcpy(d_in, in.data(), bytes, cudaMemcpyDefault);
  dim3 grid(n / TILE_DIM, n / TILE_DIM), block(TILE_DIM, BLOCK_ROWS);
  for (int v = 0; v < 3; v++) {
    cudaMemset(d_out, 0xff, bytes);
    variants[v].kernel<<<grid, block>>>(d_out, d_in, n);
    cudaMemcpy(out.data(), d_out, bytes, cudaMemcpyDefault);
    int wrong = 0;
    for (int i = 0; i < n * n; i++) wrong += out[i] != in[i % n * n + i / n];
    printf("%-7s %d wrong\n", variants[v].name, wrong);
  }
  cudaFree(d_in);
  cudaFree(d_out);
}
