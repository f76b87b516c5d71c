// Tutorial 2: SAXPY in unified memory, with a managed counter.
#include <math.h>
#include <iostream>

__managed__ int clipped = 0;
__device__ __managed__ float ceiling[2] = {100.0f, 0.0f};

__global__ void saxpy(int n, float a, const float *__restrict__ x, float *__restrict__ y) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
    y[i] = a * x[i] + y[i];
    if (y[i] > ceiling[0]) {
      y[i] = ceiling[0];
      atomicAdd(&clipped, 1);
    }
  }
}

__global__ void twice(int *value) { *value *= 2; }

int main(void) {
  int N = 1 << 12;
  float *x, *y;
  cudaMallocManaged(&x, N * sizeof(float));
  cudaMallocManaged(&y, N * sizeof(float));
  for (int i = 0; i < N; i++) x[i] = i * 0.01f, y[i] = 2.0f;
  for (int round = 0; round < 2; round++) {
    saxpy<<<4, 128>>>(N, 3.0f, x, y);
    cudaDeviceSynchronize();
    std::cout << "y[1000] = " << y[1000] << ", clipped " << clipped << std::endl;
    ceiling[0] = 50;
  }
  twice<<<1, 1>>>(&clipped);
  cudaDeviceSynchronize();
  std::cout << "twice that is " << clipped << std::endl;
  cudaFree(x);
  cudaFree(y);
  return 0;
}
