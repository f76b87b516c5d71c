// What nvcc gives to host code without being asked. It is included before a program's first line.
//
// A macro from the command line may have any short name, so template parameters have long ones.
#pragma once

// These stay in the preprocessed text, where they show which code is the device's.
#ifdef HALOTILE_KEEP_MARKS
#define __host__ __host__
#define __device__ __device__
#define __global__ __global__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__
#endif

// The struct is declared again below, with the fields that CUDA 13 took away.
#define cudaDeviceProp cudaDeviceProp13
#include <cuda_runtime.h>
#undef cudaDeviceProp

#undef __forceinline__
#undef __maxnreg__
#define __forceinline__ inline
#define __noinline__
#define __maxnreg__(...)
#define __launch_bounds__(...)
#define __cluster_dims__(...)

#include "legacy.h"

// NVIDIA's header shows these overloads to nvcc alone.
template <class Symbol>
cudaError_t cudaMemcpyToSymbol(const Symbol& symbol, const void* from, size_t bytes,
                               size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpyToSymbol((const void*)&symbol, from, bytes, offset, kind);
}
template <class Symbol>
cudaError_t cudaMemcpyToSymbolAsync(const Symbol& symbol, const void* from, size_t bytes,
                                    size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyHostToDevice,
                                    cudaStream_t stream = 0) {
  return cudaMemcpyToSymbolAsync((const void*)&symbol, from, bytes, offset, kind, stream);
}
template <class Symbol>
cudaError_t cudaMemcpyFromSymbol(void* to, const Symbol& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return cudaMemcpyFromSymbol(to, (const void*)&symbol, bytes, offset, kind);
}
template <class Symbol>
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const Symbol& symbol, size_t bytes,
                                      size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyDeviceToHost,
                                      cudaStream_t stream = 0) {
  return cudaMemcpyFromSymbolAsync(to, (const void*)&symbol, bytes, offset, kind, stream);
}
template <class Symbol> cudaError_t cudaGetSymbolAddress(void** address, const Symbol& symbol) {
  return cudaGetSymbolAddress(address, (const void*)&symbol);
}
template <class Symbol> cudaError_t cudaGetSymbolSize(size_t* bytes, const Symbol& symbol) {
  return cudaGetSymbolSize(bytes, (const void*)&symbol);
}
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel* kernel) {
  return cudaFuncGetAttributes(attributes, (const void*)kernel);
}
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute((const void*)kernel, attribute, value);
}
template <class Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel* kernel, cudaFuncCache preference) {
  return cudaFuncSetCacheConfig((const void*)kernel, preference);
}

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

namespace halotile {

// `kernel<<<grid, block>>>(x)` becomes `(Launch(grid, block), kernel(x))`.
struct Launch {
  Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = 0);
  ~Launch();

  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  Launch* outer;  // an argument of one launch may make another
};

void launch_kernel(const void* inside_kernel, void** arguments);

// Stands for a parameter that has no name, and so no use.
struct Unnamed {};
inline void* address_of(const Unnamed&) { return nullptr; }
template <class Argument> void* address_of(const Argument& argument) {
  return (void*)__builtin_addressof(argument);
}

// On the host, a kernel's body is a call of this. The return address tells which kernel it is.
template <class... Arguments>
__attribute__((noinline)) void kernel_body(const Arguments&... arguments) {
  void* addresses[] = {halotile::address_of(arguments)..., nullptr};
  launch_kernel(__builtin_return_address(0), addresses);
}

// On the host, the body of a __device__ function.
[[noreturn]] void device_function_body();

// cudaMemcpy, with the bytes that the compiler sees behind each pointer, or -1.
cudaError_t sized_memcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                         size_t to_room, size_t from_room);

}  // namespace halotile

#ifdef HALOTILE_CUDACC
#include "builtins.h"
#endif
