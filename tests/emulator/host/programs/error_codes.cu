// Homework 2: provoke errors, and print what the runtime says about each.
#include <stdio.h>

__global__ void fill(int *x) { x[threadIdx.x] = 1; }
__global__ void __launch_bounds__(64) small(int *x) { x[threadIdx.x] = 2; }
__global__ void roomy(int *x) {
  extern __shared__ int room[];
  room[20000] = 3;
  *x = room[20000];
}
__global__ void hungry(float *x) {
  float kept[100];
#pragma unroll
  for (int i = 0; i < 100; i++) kept[i] = ((volatile float *)x)[i];
#pragma unroll
  for (int i = 0; i < 100; i++) ((volatile float *)x)[i] = kept[99 - i];
}
__device__ int symbol;

void show(const char *what, cudaError_t e) {
  printf("%-22s %d %s: %s\n", what, e, cudaGetErrorName(e), cudaGetErrorString(e));
}
#define TRY(what, ...) \
  __VA_ARGS__;         \
  show(what, cudaGetLastError())

int main() {
  int *x, one = 1;
  void *huge;
  show("malloc", cudaMalloc(&x, 8192));
  fill<<<1, 2048>>>(x);
  show("peek", cudaPeekAtLastError());
  show("synchronize", cudaDeviceSynchronize());
  show("get", cudaGetLastError());
  show("get again", cudaGetLastError());
  TRY("no blocks", fill<<<0, 32>>>(x));
  TRY("no threads", fill<<<1, 0>>>(x));
  TRY("33 x 32 threads", fill<<<1, dim3(33, 32)>>>(x));
  TRY("deep block", fill<<<1, dim3(1, 1, 65)>>>(x));
  TRY("tall grid", fill<<<dim3(1, 65536), 1>>>(x));
  TRY("launch bounds", small<<<1, 128>>>(x));
  TRY("registers", hungry<<<1, 1024>>>((float *)x));
  TRY("shared", roomy<<<1, 1, 90000>>>(x));
  TRY("allow too much", cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20));
  TRY("allow", cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000));
  TRY("shared again", roomy<<<1, 1, 90000>>>(x));
  TRY("huge", cudaMalloc(&huge, 1ULL << 45));
  TRY("nothing", cudaMalloc(&huge, 0));
  TRY("nothing managed", cudaMallocManaged(&huge, 0));
  TRY("free null", cudaFree(0));
  TRY("device 99", cudaSetDevice(99));
  TRY("not a symbol", cudaMemcpyToSymbol("symbol", &one, 4));
  TRY("not a kind", cudaMemcpy(x, &one, 4, (cudaMemcpyKind)9));
  TRY("narrow pitch", cudaMemcpy2D(x, 8, x + 100, 8, 16, 2, cudaMemcpyDeviceToDevice));
  cudaEvent_t a, b;
  float ms;
  cudaEventCreate(&a), cudaEventCreate(&b);
  TRY("never recorded", cudaEventElapsedTime(&ms, a, b));
  show("unknown", (cudaError_t)12345);
  cudaMemcpy(&one, x, 4, cudaMemcpyDeviceToHost);
  cudaFree(x);
  return one;
}
