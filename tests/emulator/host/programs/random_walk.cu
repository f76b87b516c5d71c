// Homework 8: random walks, with a generator of cuRAND's for each thread.
#include <curand.h>
#include <curand_kernel.h>
#include <stdio.h>

#define WALKERS 64

__global__ void setup(curandState *states, unsigned long seed) {
  curand_init(seed, threadIdx.x, 0, &states[threadIdx.x]);
}

__global__ void walk(curandState *states, int *positions, int steps) {
  curandState local = states[threadIdx.x];
  for (int i = 0; i < steps; i++) positions[threadIdx.x] += curand_uniform(&local) < 0.5f ? -1 : 1;
  states[threadIdx.x] = local;
}

int main() {
  curandState *states;
  int *d_positions, positions[WALKERS];
  cudaMalloc((void **)&states, WALKERS * sizeof(curandState));
  cudaMalloc((void **)&d_positions, sizeof positions);
  cudaMemset(d_positions, 0, sizeof positions);
  setup<<<1, WALKERS>>>(states, 1234);
  for (int round = 1; round <= 3; round++) {
    walk<<<1, WALKERS>>>(states, d_positions, 50);
    cudaMemcpy(positions, d_positions, sizeof positions, cudaMemcpyDeviceToHost);
    double squares = 0;
    for (int p : positions) squares += p * p;
    printf("%d steps: first at %d, mean square %.3f\n", 50 * round, positions[0], squares / WALKERS);
  }
  cudaFree(states);
  cudaFree(d_positions);
}
