// CUDA's runtime library. Nearly every call goes to the Python function of its name, in calls/.
#include "channel.h"
#include "prelude.h"

namespace {

thread_local cudaError_t last_error;
thread_local halotile::Launch* current_launch;

template <class... Arguments> cudaError_t forward(const char* name, Arguments... arguments) {
  auto error = cudaError_t(halotile::ask(name, arguments...));
  if (error != cudaSuccess) last_error = error;
  return error;
}

#define FORWARD(...) return forward(__func__, ##__VA_ARGS__)

// A program may keep these texts, so each has a place of its own.
const char* error_text(cudaError_t error, bool is_name) {
  constexpr unsigned CODES = 1024, LENGTH = 256;
  static char texts[2][CODES][LENGTH];
  char* text = texts[is_name][unsigned(error) < CODES ? unsigned(error) : CODES - 1];
  if (!*text) halotile::ask(is_name ? "cudaGetErrorName" : "cudaGetErrorString", error, text);
  return text;
}

char* corner(const cudaPitchedPtr& array, const cudaPos& at) {
  return (char*)array.ptr + (at.z * array.ysize + at.y) * array.pitch + at.x;
}

}  // namespace

namespace halotile {

Launch::Launch(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
    : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream), outer(current_launch) {
  current_launch = this;
}

Launch::~Launch() { current_launch = outer; }

void launch_kernel(const void* inside_kernel, void** arguments) {
  if (!current_launch) ask("kernel_called_as_function");
  const Launch& launch = *current_launch;
  cudaLaunchKernel(inside_kernel, launch.grid, launch.block, arguments, launch.shared_bytes,
                   launch.stream);
}

void device_function_body() {
  ask("device_function_called");
  __builtin_trap();
}

cudaError_t sized_memcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                         size_t to_room, size_t from_room) {
  return forward("cudaMemcpy", to, from, bytes, kind, to_room, from_room);
}

}  // namespace halotile

// Errors

cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}
const char* cudaGetErrorName(cudaError_t error) { return error_text(error, true); }
const char* cudaGetErrorString(cudaError_t error) { return error_text(error, false); }

// The device

cudaError_t cudaGetDeviceCount(int* count) { FORWARD(count); }
cudaError_t cudaGetDevice(int* device) { FORWARD(device); }
cudaError_t cudaSetDevice(int device) { FORWARD(device); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp13* to, int device) {
  FORWARD(to, device, sizeof *to);
}
cudaError_t cudaChooseDevice(int* device, const cudaDeviceProp13*) { return cudaGetDevice(device); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  FORWARD(value, which, device);
}
cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit which) { FORWARD(value, which); }
cudaError_t cudaDeviceSetLimit(cudaLimit which, size_t value) { FORWARD(which, value); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) { FORWARD(can, device, peer); }
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) { FORWARD(peer); }
cudaError_t cudaDeviceSynchronize() { FORWARD(); }
cudaError_t cudaDeviceReset() { FORWARD(); }
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

// Hints, which change nothing but a GPU's speed

cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) { return cudaSuccess; }
cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }
cudaError_t cudaStreamAttachMemAsync(cudaStream_t, void*, size_t, unsigned) { return cudaSuccess; }
cudaError_t cudaHostRegister(void*, size_t, unsigned) { return cudaSuccess; }
cudaError_t cudaHostUnregister(void*) { return cudaSuccess; }
cudaError_t cudaProfilerStart() { return cudaSuccess; }
cudaError_t cudaProfilerStop() { return cudaSuccess; }
cudaError_t cudaMemAdvise(const void* at, size_t bytes, cudaMemoryAdvise, cudaMemLocation) {
  FORWARD(at, bytes);
}
cudaError_t cudaMemPrefetchAsync(const void* at, size_t bytes, cudaMemLocation, unsigned,
                                 cudaStream_t stream) {
  FORWARD(at, bytes, stream);
}

// Allocations

cudaError_t cudaMalloc(void** to, size_t bytes) { FORWARD(to, bytes); }
cudaError_t cudaMallocAsync(void** to, size_t bytes, cudaStream_t stream) {
  FORWARD(to, bytes, stream);
}
cudaError_t cudaMallocManaged(void** to, size_t bytes, unsigned) { FORWARD(to, bytes); }
cudaError_t cudaMallocHost(void** to, size_t bytes) { FORWARD(to, bytes); }
cudaError_t cudaHostAlloc(void** to, size_t bytes, unsigned) { return cudaMallocHost(to, bytes); }
cudaError_t cudaMallocPitch(void** to, size_t* pitch, size_t width, size_t rows) {
  FORWARD(to, pitch, width, rows);
}
cudaError_t cudaMalloc3D(cudaPitchedPtr* to, cudaExtent extent) {
  to->xsize = extent.width;
  to->ysize = extent.height;
  return cudaMallocPitch(&to->ptr, &to->pitch, extent.width, extent.height * extent.depth);
}
cudaError_t cudaFree(void* at) { FORWARD(at); }
cudaError_t cudaFreeAsync(void* at, cudaStream_t stream) { FORWARD(at, stream); }
cudaError_t cudaFreeHost(void* at) { FORWARD(at); }
cudaError_t cudaHostGetDevicePointer(void** to, void* at, unsigned) { FORWARD(to, at); }
cudaError_t cudaMemGetInfo(size_t* available, size_t* total) { FORWARD(available, total); }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* to, const void* at) {
  *to = {};
  FORWARD(at, &to->type, &to->device, &to->devicePointer, &to->hostPointer);
}

// Copies

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  FORWARD(to, from, bytes, kind, -1, -1);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  FORWARD(to, from, bytes, kind, stream);
}
cudaError_t cudaMemcpyPeer(void* to, int, const void* from, int, size_t bytes) {
  return cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice);
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t rows, cudaMemcpyKind kind) {
  FORWARD(to, to_pitch, from, from_pitch, width, rows, kind);
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
  FORWARD(to, to_pitch, from, from_pitch, width, rows, kind, stream);
}
cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) {
  const cudaPitchedPtr &to = copy->dstPtr, &from = copy->srcPtr;
  FORWARD(corner(to, copy->dstPos), to.pitch, to.ysize, corner(from, copy->srcPos), from.pitch,
          from.ysize, copy->extent.width, copy->extent.height, copy->extent.depth, copy->kind);
}
cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t) {
  return cudaMemcpy3D(copy);
}
cudaError_t cudaMemset(void* to, int value, size_t bytes) { FORWARD(to, value, bytes); }
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  FORWARD(to, value, bytes, stream);
}
cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t rows) {
  FORWARD(to, pitch, value, width, rows);
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t rows,
                              cudaStream_t) {
  return cudaMemset2D(to, pitch, value, width, rows);
}
cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent extent) {
  FORWARD(to.ptr, to.pitch, to.ysize, value, extent.width, extent.height, extent.depth);
}

// Symbols

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  FORWARD(symbol, from, bytes, offset, kind);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  FORWARD(to, symbol, bytes, offset, kind);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, from, bytes, offset, kind);
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyFromSymbol(to, symbol, bytes, offset, kind);
}
cudaError_t cudaGetSymbolAddress(void** to, const void* symbol) { FORWARD(to, symbol); }
cudaError_t cudaGetSymbolSize(size_t* to, const void* symbol) { FORWARD(to, symbol); }

// Streams and events

cudaError_t cudaStreamCreate(cudaStream_t* to) { FORWARD(to); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* to, unsigned) { return cudaStreamCreate(to); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* to, unsigned, int) {
  return cudaStreamCreate(to);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { FORWARD(stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { FORWARD(stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  FORWARD(stream, event);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  cudaError_t error = cudaStreamSynchronize(stream);
  if (error == cudaSuccess) function(data);
  return error;
}
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data,
                                  unsigned) {
  cudaError_t error = cudaStreamSynchronize(stream);
  if (error == cudaSuccess) function(stream, error, data);
  return error;
}
cudaError_t cudaEventCreate(cudaEvent_t* to) { return cudaEventCreateWithFlags(to, 0); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* to, unsigned flags) {
  FORWARD(to, !(flags & cudaEventDisableTiming));
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { FORWARD(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { FORWARD(event, stream); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { FORWARD(event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }
cudaError_t cudaEventElapsedTime(float* to, cudaEvent_t start, cudaEvent_t end) {
  FORWARD(to, start, end);
}

// Kernels

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel,
                                void** arguments) {
  dim3 grid = config->gridDim, block = config->blockDim, cluster;
  bool is_cooperative = false;
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const auto& [id, padding, value] = config->attrs[i];
    if (id == cudaLaunchAttributeCooperative) is_cooperative = value.cooperative;
    if (id == cudaLaunchAttributeClusterDimension)
      cluster = dim3(value.clusterDim.x, value.clusterDim.y, value.clusterDim.z);
  }
  return forward("cudaLaunchKernel", kernel, arguments, config->dynamicSmemBytes, config->stream,
                 is_cooperative, grid.x, grid.y, grid.z, block.x, block.y, block.z, cluster.x,
                 cluster.y, cluster.z);
}
cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  cudaLaunchConfig_t config = {grid, block, shared_bytes, stream};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}
cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeCooperative};
  attribute.val.cooperative = 1;
  cudaLaunchConfig_t config = {grid, block, shared_bytes, stream, &attribute, 1};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute which, int value) {
  FORWARD(kernel, which, value);
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* to, const void* kernel) {
  FORWARD(to, kernel, sizeof *to);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* to, const void* kernel, int threads,
                                                          size_t shared_bytes) {
  FORWARD(to, kernel, threads, shared_bytes);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* to, const void* kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(to, kernel, threads, shared_bytes);
}
