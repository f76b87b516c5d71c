// What CUDA 13 took away, and courses still use.
#pragma once

struct cudaDeviceProp : cudaDeviceProp13 {
  int clockRate, memoryClockRate, deviceOverlap, kernelExecTimeoutEnabled, computeMode;
  int singleToDoublePrecisionPerfRatio, cooperativeMultiDeviceLaunch, maxTexture1DLinear;
};

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  cudaDeviceProp13* current = properties;
  if (cudaError_t error = cudaGetDeviceProperties(current, device)) return error;
  cudaDeviceGetAttribute(&properties->clockRate, cudaDevAttrClockRate, device);
  cudaDeviceGetAttribute(&properties->memoryClockRate, cudaDevAttrMemoryClockRate, device);
  properties->deviceOverlap = 1;
  properties->singleToDoublePrecisionPerfRatio = 2;
  properties->kernelExecTimeoutEnabled = properties->computeMode = 0;
  properties->cooperativeMultiDeviceLaunch = properties->maxTexture1DLinear = 0;
  return cudaSuccess;
}

inline cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
inline cudaError_t cudaThreadExit() { return cudaDeviceReset(); }

inline cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, int,
                                        cudaStream_t stream = 0) {
  return cudaMemPrefetchAsync(pointer, bytes, cudaMemLocation{}, 0, stream);
}
inline cudaError_t cudaMemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise advice, int) {
  return cudaMemAdvise(pointer, bytes, advice, cudaMemLocation{});
}
