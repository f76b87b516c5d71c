// Where an output lies in a result of any layout and rank.
#pragma once
#include "../../../../_cuda/elements.cuh"

struct ResultStrides {
  int64 image, plane, row, pixel, channel;  // in elements

  // Of a pixel's first channel.
  __device__ int64 offset(int n, int z, int y, int x) const {
    return n * image + z * plane + y * row + x * pixel;
  }
};
