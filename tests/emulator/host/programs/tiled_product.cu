// Lab 3: a matrix product with tiles in shared memory, timed with events.
#include <cuda_runtime.h>
#include <math.h>
#include <stdio.h>

#ifndef WIDTH
#define WIDTH 256
#endif
#define TILE 16

__global__ void matMulTiled(const float* M, const float* N, float* P, int width) {
  __shared__ float Ms[TILE][TILE];
  __shared__ float Ns[TILE][TILE];
  int tx = threadIdx.x, ty = threadIdx.y;
  int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
  float sum = 0;
  for (int phase = 0; phase < (width + TILE - 1) / TILE; ++phase) {
    int k = phase * TILE;
    Ms[ty][tx] = row < width && k + tx < width ? M[row * width + k + tx] : 0.0f;
    Ns[ty][tx] = col < width && k + ty < width ? N[(k + ty) * width + col] : 0.0f;
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += Ms[ty][i] * Ns[i][tx];
    __syncthreads();
  }
  if (row < width && col < width) P[row * width + col] = sum;
}

float M[WIDTH * WIDTH], N[WIDTH * WIDTH], P[WIDTH * WIDTH];

int main() {
  for (int i = 0; i < WIDTH * WIDTH; i++) {
    M[i] = (rand() % 2001 - 1000) / 1000.0f;
    N[i] = (rand() % 2001 - 1000) / 1000.0f;
  }
  float *d_M, *d_N, *d_P;
  cudaMalloc(&d_M, sizeof M);
  cudaMalloc(&d_N, sizeof N);
  cudaMalloc(&d_P, sizeof P);
  cudaMemcpy(d_M, M, sizeof M, cudaMemcpyHostToDevice);
  cudaMemcpy(d_N, N, sizeof N, cudaMemcpyHostToDevice);

  cudaEvent_t start, stop;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  dim3 block(TILE, TILE), grid((WIDTH + TILE - 1) / TILE, (WIDTH + TILE - 1) / TILE);
  cudaEventRecord(start);
  matMulTiled<<<grid, block>>>(d_M, d_N, d_P, WIDTH);
  cudaEventRecord(stop);
  cudaEventSynchronize(stop);
  float ms = 0;
  cudaEventElapsedTime(&ms, start, stop);
  fprintf(stderr, "kernel: %.3f ms\n", ms);
  cudaMemcpy(P, d_P, sizeof P, cudaMemcpyDeviceToHost);

  double worst = 0, total = 0;
  for (int r = 0; r < WIDTH; r++)
    for (int c = 0; c < WIDTH; c++) {
      double want = 0;
      for (int k = 0; k < WIDTH; k++) want += (double)M[r * WIDTH + k] * N[k * WIDTH + c];
      worst = fmax(worst, fabs(want - P[r * WIDTH + c]));
      total += P[r * WIDTH + c];
    }
  printf("sum %.9f, largest error %.3e, time is %s\n", total, worst, ms > 0 ? "positive" : "zero");
  puts(worst < 1e-3 ? "PASSED" : "FAILED");
  cudaFree(d_M);
  cudaFree(d_N);
  cudaFree(d_P);
}
