// Assignment 2: the softmax of each row, in half precision, with a warp for a row.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <float.h>
#include <stdio.h>
namespace cg = cooperative_groups;

__device__ float rowMax(const cg::thread_block_tile<32> &warp, const half *row, int cols) {
  float most = -FLT_MAX;
  for (int c = warp.thread_rank(); c < cols; c += warp.size()) most = fmaxf(most, __half2float(row[c]));
  return cg::reduce(warp, most, cg::greater<float>());
}

extern "C" __global__ void softmax(half *out, const half *in, int cols) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
  in += row * cols, out += row * cols;
  float most = rowMax(warp, in, cols), sum = 0;
  for (int c = warp.thread_rank(); c < cols; c += 32) sum += expf(__half2float(in[c]) - most);
  sum = cg::reduce(warp, sum, cg::plus<float>());
  for (int c = warp.thread_rank(); c < cols; c += 32) out[c] = __float2half(expf(__half2float(in[c]) - most) / sum);
}

int main() {
  const int rows = 8, cols = 70;
  half host[rows * cols], *in, *out;
  for (int i = 0; i < rows * cols; i++) host[i] = __float2half(3 * sinf(i * 0.37f));
  cudaMalloc(&in, sizeof host);
  cudaMalloc(&out, sizeof host);
  cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
  int width = cols;
  void *args[] = {&out, &in, &width};
  cudaLaunchKernel((void *)softmax, dim3(rows / 4), dim3(128), args, 0, NULL);
  cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
  for (int r = 0; r < rows; r++) {
    float sum = 0;
    for (int c = 0; c < cols; c++) sum += __half2float(host[r * cols + c]);
    printf("row %d: first %.6f, sum %.4f\n", r, __half2float(host[r * cols]), sum);
  }
  cudaFree(in);
  cudaFree(out);
}
