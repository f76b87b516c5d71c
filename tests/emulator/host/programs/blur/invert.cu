#include <on_device.cuh>

// These have the names of those in blur.cu, on purpose.
static __constant__ int setting = 255;

static __global__ void kernel(Image in, Image out) {
  int i = blockIdx.x * in.width + threadIdx.x;
  out.pixels[i] = setting - in.pixels[i];
}

void invert(Image &image) { onDevice(kernel, image); }
