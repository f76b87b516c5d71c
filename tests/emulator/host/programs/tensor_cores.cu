// Assignment 4: a product of half-precision matrices on the tensor cores.
#include <cuda_fp16.h>
#include <mma.h>
#include <stdio.h>
using namespace nvcuda;

const int M = 32, N = 48, K = 64;
using Accumulator = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

__device__ void addTile(Accumulator &sum, const half *a, const half *b) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
  wmma::load_matrix_sync(left, a, K);
  wmma::load_matrix_sync(right, b, N);
  wmma::mma_sync(sum, left, right, sum);
}

__global__ void gemm(const half *a, const half *b, float *c) {
  int row = 16 * blockIdx.y, col = 16 * blockIdx.x;
  Accumulator sum;
  wmma::fill_fragment(sum, 0.0f);
  for (int k = 0; k < K; k += 16) addTile(sum, a + row * K + k, b + k * N + col);
  wmma::store_matrix_sync(c + row * N + col, sum, N, wmma::mem_row_major);
}

int main() {
  half *a, *b;
  float *c;
  cudaMallocManaged(&a, M * K * sizeof(half));
  cudaMallocManaged(&b, K * N * sizeof(half));
  cudaMallocManaged(&c, M * N * sizeof(float));
  for (int i = 0; i < M * K; i++) a[i] = (half)(rand() % 200 / 100.0f - 1);
  for (int i = 0; i < K * N; i++) b[i] = (half)(rand() % 200 / 100.0f - 1);
  gemm<<<dim3(N / 16, M / 16), 32>>>(a, b, c);
  cudaDeviceSynchronize();
  for (int i = 0; i < M * N; i += 333) printf("c[%d][%d] = %.4f\n", i / N, i % N, c[i]);
  cudaFree(a), cudaFree(b), cudaFree(c);
}
