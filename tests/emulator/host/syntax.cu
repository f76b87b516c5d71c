// Ways to declare and launch a kernel. Each launch adds one to a counter of its own.
#include <cuda.h>
#include <cublas_v2.h>  // included, as it often is, and never used
#include <cuda_profiler_api.h>
#include <cub/cub.cuh>
#include <iostream>
#include <vector>
using namespace std;

#define KERNEL(name) __global__ void name(int* at)
#define CALL(kernel, configuration, ...) kernel configuration(__VA_ARGS__)
#define ONE <<<1, 1>>>
#define CHECKED(...) do { __VA_ARGS__; assert(cudaGetLastError() == cudaSuccess); } while (0)

KERNEL(plain) { ++*at; }
void __global__ backwards(int* const __restrict__ at) { ++*at; };
__global__ static void declared_first(int*, int);
__global__ void unnamed(const dim3, int* at, unsigned long, std::size_t, struct Never*) { ++*at; }
__global__ void with_default(int at[], int by = (2 > 1), int = int{0}) { *at += by; }
__global__ void mixed(char a, double b, short c, int* at, float4 d, bool e) { *at += a + b + c + d.w == 10 && e; }
extern "C" {
__global__ void in_c(int* at) { ++*at; }
}
namespace outer::inner {
__global__ void nested(int* at);
}
__global__ void outer::inner::nested(int* at) { ++*at; }

enum class Mode { off, on };
struct Empty {};
template <class Value, int Size> struct Row { Value values[Size]; };
__device__ int one(int) { return 1; }
typedef cub::BlockReduce<int, 1> Reduce;

template <int N> __global__ void sized(int* at) { *at += N == -3; }
template <> __global__ void sized<7>(int* at) { ++*at; }
template <bool On, Mode M, char C> __global__ void flagged(int* at) { *at += On && M == Mode::on && C == 'c'; }
template <class... Rest> __global__ void packed(int* at, Rest... rest) { *at += (rest + ...) == 6; }
template <class T> __global__ void overloaded(T* at) { ++*at; }
template <class T> __global__ void overloaded(T* at, Empty, Row<Row<T, 2>, 1> rows) { *at += rows.values[0].values[1]; }
template <int (*F)(int)> __global__ void applying(int* at) { *at += F(0); }
template <class T> __global__ typename std::enable_if<sizeof(T) == 4>::type enabled(T* at) { ++*at; }
__global__ void with_cub(int* at) {
  __shared__ Reduce::TempStorage storage;
  *at += Reduce(storage).Sum(1);
}

template <class T> struct Box;
template <class T> ostream& operator<<(ostream& to, const Box<T>&) { return to << "box"; }
template <class T> struct Box {
  friend ostream& operator<<<T>(ostream&, const Box&);
  void launch(T* at) { overloaded<T><<<1, 1>>>(at); }
  __device__ auto lane() const { return __ballot_sync(~0u, 1); }
};

#if 0
  this isn't code <<< at all {
#endif
#ifndef __CUDACC__
#error a .cu file is compiled as CUDA
#endif
__host__ __device__ int side() {
#ifdef __CUDA_ARCH__
  return __popc(1);
#else
  return 0;
#endif
}
struct Bits {
  __device__ Bits() {}
  __device__ Bits(unsigned mask) : count{__popc(mask)} { __syncwarp(); }
  __device__ Bits(float value);
  int count;
};
__device__ Bits::Bits(float value) : count(__float2int_rn(value)) {}
__device__ Bits never_set;
KERNEL(sided) { *at += side() * Bits(4u).count * Bits(0.9f).count + never_set.count; }

int *first, *at;
struct Early {
  Early() { cudaMallocManaged(&first, 256), cudaMemset(at = first, 0, 256); }
  ~Early() { cudaFree(first); }
} early;

int* launching_too() { return plain<<<1, 1>>>(at++), at++; }
auto chosen() { return plain; }

int main() {
  plain<<<1, 1>>>(at++);
  plain << <1, 1 >> > (at++);
  plain <<< dim3{1, 1}, (2 >> 1), 8 >> 3 > 1, 0 >>> /* <<< */ (at++);
  plain<<<vector<vector<int>>(1).size(), static_cast<int>(1.0)>>>(at++);
  CALL(plain, ONE, at++);
  CHECKED(backwards<<<1, 1>>>(at++));
  if (at) ::plain<<<1, 1>>>(at++);
  if (!at) return 1; else ::outer::inner::nested<<<1, 1>>>(at++);
  for (auto each : {plain, in_c}) (*each)<<<1, 1>>>(at++);
  at ? plain<<<1, 1>>>(at++) : in_c<<<1, 1>>>(nullptr);
  (at ? plain : in_c)<<<1, 1>>>(at++);
  chosen()<<<1, 1>>>(at++);
  backwards<<<1, 1>>>(launching_too());
  [&] { declared_first<<<1, 1>>>(at++, 1); }();
  unnamed<<<1, 1>>>(dim3(), at++, 0, 0, NULL);
  with_default<<<1, 1>>>(at++);
  mixed<<<1, 1>>>(1, 2, 3, at++, make_float4(0, 0, 0, 4), true);
  sized<-3><<<1, 1>>>(at++);
  sized<(8 > 1) + 6>
      <<<1, 1>>>(at++);
  flagged<true, Mode::on, 'c'><<<1, 1>>>(at++);
  packed<<<1, 1>>>(at++, 1, 2.0, char(3));
  overloaded<<<1, 1>>>(at++, Empty(), Row<Row<int, 2>, 1>{{{{0, 1}}}});
  Box<int>().launch(at++);
  applying<one><<<1, 1>>>(at++);
  enabled<<<1, 1>>>(at++);
  with_cub<<<1, 1>>>(at++);
  sided<<<1, 1>>>(at++);
  cudaLaunchConfig_t config = {1, 1};
  cudaLaunchKernelEx(&config, plain, at++);
  cudaThreadSynchronize();
  int seed[] = {1, 0}, *next = seed;
  cudaMemcpy(at++, next++, sizeof(int), cudaMemcpyHostToDevice);

  cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  cudaMemPrefetchAsync(first, 256, cudaCpuDeviceId);
  cudaProfilerStop();
  for (int* each = first; each <= at; each++) cout << *each;
  cout << ' ' << Box<int>() << " __global__ k<<<1, 1>>>() " << side() << *next << properties.deviceOverlap
       << ' ' << min(1, 2.5) << max(2, 1) << rsqrtf(4) << ' ' << __FILE__ << ':' << __LINE__ << endl;
}

__global__ static void declared_first(int* at, int by) { *at += by; }
