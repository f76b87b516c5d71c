// Lab 5: a work-efficient prefix sum of any length, by recursion over the blocks' totals.
#include <cstdio>
#include <cstdlib>

const int BLOCK = 64;
#define PAD(i) ((i) + ((i) >> 5))
#define LAUNCH(kernel, blocks, ...) kernel<<<(blocks), BLOCK>>>(__VA_ARGS__)

static __global__ void scanBlock(int *data, int *totals, int n) {
  __shared__ int tree[PAD(2 * BLOCK)];
  int t = threadIdx.x, base = 2 * BLOCK * blockIdx.x;
  for (int i = t; i < 2 * BLOCK; i += BLOCK) tree[PAD(i)] = base + i < n ? data[base + i] : 0;
  for (int stride = 1; stride <= BLOCK; stride *= 2) {
    __syncthreads();
    int i = (t + 1) * 2 * stride - 1;
    if (i < 2 * BLOCK) tree[PAD(i)] += tree[PAD(i - stride)];
  }
  for (int stride = BLOCK / 2; stride > 0; stride /= 2) {
    __syncthreads();
    int i = (t + 1) * 2 * stride - 1;
    if (i + stride < 2 * BLOCK) tree[PAD(i + stride)] += tree[PAD(i)];
  }
  __syncthreads();
  for (int i = t; i < 2 * BLOCK; i += BLOCK)
    if (base + i < n) data[base + i] = tree[PAD(i)];
  if (totals != NULL && t == 0) totals[blockIdx.x] = tree[PAD(2 * BLOCK - 1)];
}

static __global__ void addTotals(int *data, const int *totals, int n) {
  for (int i = threadIdx.x; i < 2 * BLOCK; i += BLOCK) {
    int at = 2 * BLOCK * (blockIdx.x + 1) + i;
    if (at < n) data[at] += totals[blockIdx.x];
  }
}

void scan(int *data, int n) {
  int blocks = (n - 1) / (2 * BLOCK) + 1;
  if (blocks == 1) return (void)LAUNCH(scanBlock, 1, data, NULL, n);
  int *totals;
  cudaMalloc(&totals, blocks * sizeof(int));
  LAUNCH(scanBlock, blocks, data, totals, n);
  scan(totals, blocks);
  LAUNCH(addTotals, blocks - 1, data, totals, n);
  cudaFree(totals);
}

int main() {
  const int n = 20000;
  int *in = new int[n], *out = new int[n], *data;
  for (int i = 0; i < n; i++) in[i] = rand() % 10;
  cudaMalloc(&data, n * sizeof(int));
  cudaMemcpy(data, in, n * sizeof(int), cudaMemcpyHostToDevice);
  scan(data, n);
  cudaMemcpy(out, data, n * sizeof(int), cudaMemcpyDeviceToHost);
  int running = 0, wrong = 0;
  for (int i = 0; i < n; i++) wrong += out[i] != (running += in[i]);
  printf("last = %d, wrong = %d\n", out[n - 1], wrong);
  cudaFree(data);
  delete[] in;
  delete[] out;
}
