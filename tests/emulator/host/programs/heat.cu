// Project 1: Jacobi's iteration for a hot plate, until it changes little.
#include <algorithm>
#include <cstdio>

typedef double real;
#define N 24

__device__ unsigned long long changed;

__global__ void relax(const real (*from)[N], real to[][N], real tolerance) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= N - 1 || y >= N - 1) return;
  to[y][x] = 0.25 * (from[y - 1][x] + from[y + 1][x] + from[y][x - 1] + from[y][x + 1]);
  if (fabs(to[y][x] - from[y][x]) > tolerance) atomicAdd(&changed, 1ULL);
}

int main() {
  real plate[N][N] = {};
  for (int x = 0; x < N; x++) plate[0][x] = 100;
  real(*a)[N], (*b)[N];
  cudaMalloc((void **)&a, sizeof plate);
  cudaMalloc((void **)&b, sizeof plate);
  cudaMemcpy(a, plate[0], sizeof plate, cudaMemcpyHostToDevice);
  cudaMemcpy(b, a, sizeof plate, cudaMemcpyDeviceToDevice);
  void *counter;
  cudaGetSymbolAddress(&counter, changed);
  unsigned long long still;
  int sweeps = 0;
  do {
    cudaMemset(counter, 0, sizeof still);
    relax<<<dim3(2, 3), dim3(16, 8)>>>(a, b, 0.25);
    cudaMemcpyFromSymbol(&still, changed, sizeof still);
    std::swap(a, b);
    if (++sweeps % 25 == 0) printf("sweep %d: %llu cells still change\n", sweeps, still);
  } while (still);
  cudaMemcpy(plate, a, sizeof plate, cudaMemcpyDeviceToHost);
  printf("%d sweeps, centre %.15f\n", sweeps, plate[N / 2][N / 2]);
  cudaFree(a);
  cudaFree(b);
}
