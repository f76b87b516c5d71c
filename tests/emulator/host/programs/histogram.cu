// Lab 7: count the letters of standard input, with a private histogram in each block.
#include <stdio.h>
#include <string.h>
#define BINS 26

__global__ void histo(unsigned char *text, long size, unsigned int *bins) {
  __shared__ unsigned int mine[BINS];
  if (threadIdx.x < BINS) mine[threadIdx.x] = 0;
  __syncthreads();
  for (int i = threadIdx.x + blockIdx.x * blockDim.x; i < size; i += blockDim.x * gridDim.x) {
    int letter = (text[i] | 32) - 'a';
    if (letter >= 0 && letter < BINS) atomicAdd(&mine[letter], 1);
  }
  __syncthreads();
  if (threadIdx.x < BINS) atomicAdd(&bins[threadIdx.x], mine[threadIdx.x]);
}

int main() {
  unsigned char text[4096];
  long size = fread(text, 1, sizeof text, stdin);
  unsigned char *dev_text;
  unsigned int *dev_bins, bins[BINS];
  cudaMalloc((void **)&dev_text, size);
  cudaMalloc((void **)&dev_bins, sizeof bins);
  cudaMemcpy(dev_text, text, size, cudaMemcpyHostToDevice);
  cudaMemset(dev_bins, 0, sizeof bins);
  histo<<<2, 32>>>(dev_text, size, dev_bins);
  cudaMemcpy(bins, dev_bins, sizeof bins, cudaMemcpyDeviceToHost);
  for (int i = 0; i < BINS; i++) printf("%c:%u%c", 'a' + i, bins[i], i % 13 == 12 ? '\n' : ' ');
  cudaFree(dev_text);
  cudaFree(dev_bins);
  return 0;
}
