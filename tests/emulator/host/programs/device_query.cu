// Lab 0: what the device can do, and how many blocks of a kernel fit on a multiprocessor.
#include <stdio.h>

__global__ void stage(float *x) {
  __shared__ float buffer[5000];
  buffer[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = buffer[threadIdx.x ^ 1];
}

int main() {
  int count, device, value;
  cudaGetDeviceCount(&count);
  cudaGetDevice(&device);
  struct cudaDeviceProp p;
  cudaGetDeviceProperties(&p, device);
  fprintf(stderr, "%s, with %zu MB\n", p.name, p.totalGlobalMem >> 20);
  printf("device %d of %d: compute capability %d.%d\n", device, count, p.major, p.minor);
  printf("warp %d, block %d, multiprocessor %d threads and %d blocks\n", p.warpSize,
         p.maxThreadsPerBlock, p.maxThreadsPerMultiProcessor, p.maxBlocksPerMultiProcessor);
  printf("block (%d, %d, %d), grid (%d, %d, %d)\n", p.maxThreadsDim[0], p.maxThreadsDim[1],
         p.maxThreadsDim[2], p.maxGridSize[0], p.maxGridSize[1], p.maxGridSize[2]);
  printf("shared %zu, at most %zu, of %zu\n", p.sharedMemPerBlock, p.sharedMemPerBlockOptin,
         p.sharedMemPerMultiprocessor);
  printf("constant %zu, registers %d, pitch %zu\n", p.totalConstMem, p.regsPerBlock, p.memPitch);
  printf("managed %d, mapped %d, concurrent %d\n", p.managedMemory, p.canMapHostMemory,
         p.concurrentKernels);
  cudaDeviceGetAttribute(&value, cudaDevAttrMaxBlockDimZ, device);
  printf("block z %d\n", value);

  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, stage);
  printf("stage: %zu shared, %d more, %d threads\n", attributes.sharedSizeBytes,
         attributes.maxDynamicSharedSizeBytes, attributes.maxThreadsPerBlock);
  for (int threads = 32; threads <= 1024; threads *= 2) {
    int with_more;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, stage, threads, 0);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&with_more, stage, threads, 20000);
    printf("%4d threads: %d blocks, or %d\n", threads, value, with_more);
  }
  int grid, block;
  cudaOccupancyMaxPotentialBlockSize(&grid, &block, stage);
  printf("best block %d, %d to a multiprocessor\n", block, grid / p.multiProcessorCount);
}
