#pragma once
#include "image.h"

// Run a kernel from one copy of an image into another, and bring the result back.
template <class Kernel>
void onDevice(Kernel kernel, Image &image) {
  Image in = image, out = image;
  size_t bytes = image.width * image.height;
  cudaMalloc(&in.pixels, bytes);
  cudaMalloc(&out.pixels, bytes);
  cudaMemcpy(in.pixels, image.pixels, bytes, cudaMemcpyHostToDevice);
  kernel<<<image.height, image.width>>>(in, out);
  cudaMemcpy(image.pixels, out.pixels, bytes, cudaMemcpyDeviceToHost);
  cudaFree(in.pixels);
  cudaFree(out.pixels);
}
