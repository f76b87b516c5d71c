// Lab 4: a 2-D convolution with its mask in constant memory, on a pitched image.
#include "cuda_runtime.h"
#include "device_launch_parameters.h"
#include <stdio.h>

#define R 2
#define OUT_TILE 12
#define IN_TILE (OUT_TILE + 2 * R)
enum { W = 45, H = 30 };

__constant__ float mask[2 * R + 1][2 * R + 1];

__global__ void convolve(const float *in, size_t inPitch, float *out, size_t outPitch) {
  __shared__ float tile[IN_TILE][IN_TILE];
  int tx = threadIdx.x, ty = threadIdx.y;
  int x = blockIdx.x * OUT_TILE + tx - R, y = blockIdx.y * OUT_TILE + ty - R;
  bool inside = x >= 0 && x < W && y >= 0 && y < H;
  tile[ty][tx] = inside ? ((const float *)((const char *)in + y * inPitch))[x] : 0;
  __syncthreads();
  if (!inside || tx < R || ty < R || tx >= IN_TILE - R || ty >= IN_TILE - R) return;
  float sum = 0;
  for (int i = -R; i <= R; i++)
    for (int j = -R; j <= R; j++) sum += mask[i + R][j + R] * tile[ty + i][tx + j];
  ((float *)((char *)out + y * outPitch))[x] = sum;
}

int main() {
  static float image[H][W], result[H][W + 3];
  float weights[5][5], binomial[] = {1, 4, 6, 4, 1};
  for (int i = 0; i < 25; i++) weights[i / 5][i % 5] = binomial[i / 5] * binomial[i % 5] / 256;
  for (int y = 0; y < H; y++) {
    for (int x = 0; x < W; x++) image[y][x] = (x * 7 + y * 13) % 31 / 3.0f;
    result[y][W] = -1;
  }
  float *in, *out;
  size_t inPitch, outPitch;
  cudaMallocPitch(&in, &inPitch, W * sizeof(float), H);
  cudaMallocPitch(&out, &outPitch, W * sizeof(float), H);
  printf("pitch = %zu\n", inPitch);
  cudaMemcpyToSymbol(mask, weights, sizeof(weights));
  cudaMemcpy2D(in, inPitch, image, sizeof image[0], W * sizeof(float), H, cudaMemcpyHostToDevice);
  dim3 grid((W - 1) / OUT_TILE + 1, (H - 1) / OUT_TILE + 1);
  convolve << <grid, dim3(IN_TILE, IN_TILE) >> > (in, inPitch, out, outPitch);
  cudaMemcpy2D(result, sizeof result[0], out, outPitch, W * sizeof(float), H, cudaMemcpyDeviceToHost);
  for (int y = 0; y < H; y += 7) {
    for (int x = 0; x <= W; x += 9) printf("%11.7f", result[y][x]);
    printf("\n");
  }
  cudaFree(in);
  cudaFree(out);
}
