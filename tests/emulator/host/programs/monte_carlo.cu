// Homework 5: estimate pi. The last block to finish adds up the others' counts.
#include <stdint.h>
#include <stdio.h>
#include <sys/time.h>

__device__ unsigned int finishedBlocks = 0;
__device__ double estimate;

__device__ __forceinline__ float uniform(uint32_t &state) {
  state ^= state << 13, state ^= state >> 17, state ^= state << 5;
  return (state >> 8) * (1.0f / 16777216);
}

__global__ void throwDarts(volatile int *hits, int darts, uint32_t seed = 2024) {
  uint32_t state = (blockIdx.x * blockDim.x + threadIdx.x + seed) * 2654435761u;
  int inside = 0;
  for (int i = 0; i < darts; i++) {
    float x = uniform(state), y = uniform(state);
    inside += __syncthreads_count(x * x + y * y <= 1);
  }
  if (threadIdx.x != 0) return;
  hits[blockIdx.x] = inside;
  __threadfence();
  if (atomicInc(&finishedBlocks, gridDim.x - 1) == gridDim.x - 1) {
    long total = 0;
    for (int b = 0; b < gridDim.x; b++) total += hits[b];
    estimate = 4.0 * total / (gridDim.x * blockDim.x * darts);
  }
}

double now() {
  struct timeval t;
  gettimeofday(&t, NULL);
  return t.tv_sec + t.tv_usec * 1e-6;
}

int main() {
  int *hits;
  cudaMalloc(&hits, 16 * sizeof(int));
  for (int darts = 10; darts <= 100; darts *= 10) {
    double start = now(), pi;
    if (darts == 10) throwDarts<<<16, 128>>>(hits, darts);
    else throwDarts<<<16, 128>>>(hits, darts, 99);
    cudaMemcpyFromSymbol(&pi, estimate, sizeof pi, 0, cudaMemcpyDeviceToHost);
    printf("%d darts each: %.8f, off by %.2e\n", darts, pi, fabs(pi - M_PI));
    fprintf(stderr, "%.3f s\n", now() - start);
  }
  cudaFree(hits);
}
