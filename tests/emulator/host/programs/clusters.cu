// Tutorial 11: two blocks of a cluster trade values through each other's shared memory.
#include <cooperative_groups.h>
#include <stdio.h>

__device__ int runs = 100;

__global__ void __cluster_dims__(2, 1, 1) trade(int *out) {
  __shared__ int mine;
  auto cluster = cooperative_groups::this_cluster();
  mine = 10 * blockIdx.x + runs;
  cluster.sync();
  out[blockIdx.x] = *cluster.map_shared_rank(&mine, cluster.block_rank() ^ 1);
  cluster.sync();
}

__global__ void reserve(size_t bytes) {
  void *block = malloc(bytes);
  printf("run %d: %s\n", ++runs, block ? "reserved" : "refused");
  free(block);
}

int main() {
  int *out;
  cudaMallocManaged(&out, 4 * sizeof(int));
  trade<<<3, 1>>>(out);
  puts(cudaGetErrorName(cudaGetLastError()));
  trade<<<4, 1>>>(out);
  cudaDeviceSynchronize();
  printf("%d %d %d %d\n", out[0], out[1], out[2], out[3]);
  reserve<<<1, 1>>>(20 << 20);
  cudaDeviceReset();
  cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20);
  reserve<<<1, 1>>>(20 << 20);
  cudaDeviceSynchronize();
}
