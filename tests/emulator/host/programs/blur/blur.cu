#include "on_device.cuh"

static __constant__ int setting;

static __global__ void kernel(Image in, Image out) {
  int x = threadIdx.x, y = blockIdx.x, sum = 0;
  for (int dy = -setting; dy <= setting; dy++)
    for (int dx = -setting; dx <= setting; dx++)
      sum += in.pixels[clampTo(y + dy, in.height) * in.width + clampTo(x + dx, in.width)];
  out.pixels[y * in.width + x] = sum / ((2 * setting + 1) * (2 * setting + 1));
}

void blur(Image &image) {
  int radius = RADIUS;
  cudaMemcpyToSymbol(setting, &radius, sizeof radius);
  onDevice(kernel, image);
}
