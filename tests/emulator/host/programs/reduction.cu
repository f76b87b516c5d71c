// Homework 4: sums by templates, with the block size chosen at run time.
#include <iostream>
#include <numeric>
#include <vector>
using namespace std;

template <class T>
struct SharedMemory {
  __device__ inline operator T *() {
    extern __shared__ int raw[];
    return (T *)raw;
  }
};

template <typename T>
__inline__ __device__ T warpSum(T value) {
  for (int offset = warpSize / 2; offset > 0; offset /= 2)
    value += __shfl_down_sync(0xffffffff, value, offset);
  return value;
}

template <typename T, unsigned int blockSize>
__global__ void __launch_bounds__(blockSize) reduce(const T *in, T *out, unsigned int n) {
  T *partial = SharedMemory<T>();
  T sum = 0;
  for (unsigned i = blockIdx.x * blockSize + threadIdx.x; i < n; i += blockSize * gridDim.x)
    sum += in[i];
  partial[threadIdx.x] = sum;
  __syncthreads();
#pragma unroll
  for (unsigned s = blockSize / 2; s >= 32; s >>= 1) {
    if (threadIdx.x < s) partial[threadIdx.x] += partial[threadIdx.x + s];
    __syncthreads();
  }
  if (threadIdx.x < 32) {
    sum = warpSum(partial[threadIdx.x]);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
  }
}

template <typename T>
T total(const vector<T> &values, int threads) {
  int n = values.size(), blocks = min(8, (n + threads - 1) / threads);
  T *in, *out;
  cudaMalloc(&in, n * sizeof(T));
  cudaMalloc(&out, blocks * sizeof(T));
  cudaMemcpy(in, values.data(), n * sizeof(T), cudaMemcpyHostToDevice);
  size_t bytes = threads * sizeof(T);
  switch (threads) {
    case 256: reduce<T, 256><<<blocks, threads, bytes>>>(in, out, n); break;
    case 128: reduce<T, 128><<<blocks, threads, bytes>>>(in, out, n); break;
    case 64: reduce<T, 64><<<blocks, threads, bytes>>>(in, out, n); break;
  }
  vector<T> sums(blocks);
  cudaMemcpy(&sums[0], out, blocks * sizeof(T), cudaMemcpyDeviceToHost);
  cudaFree(in);
  cudaFree(out);
  return accumulate(sums.begin(), sums.end(), T(0));
}

int main() {
  vector<int> whole(5000);
  iota(whole.begin(), whole.end(), 1);
  vector<float> harmonic;
  for (int i : whole) harmonic.push_back(1.0f / i);
  cout.precision(9);
  cout << "ints: " << total(whole, 256) << " " << total(whole, 64) << endl;
  cout << "floats: " << total(harmonic, 128) << endl;
}
