// A strided copy that converts, for arrays on the GPU that a kernel cannot use as they are.
//
//   -DFROM, -DTO   the element types, such as float16. An integer TO must equal FROM.
//   -DPACK         neighbours along axis 0 that a thread moves. Above 1 it stores them at once, so
//                  each such line of the target is contiguous and aligned.
//
// Axis 0 runs fastest, and strides count elements.
#include "../../_cuda/elements.cuh"

#ifndef FROM
#define FROM float32
#endif
#ifndef TO
#define TO float32
#endif
#ifndef PACK
#define PACK 1
#endif

constexpr int AXES = 6;

struct Axis {
  int64 size, from_stride, to_stride;
};

struct Params {
  const FROM* source;
  TO* target;
  int64 packs;
  Axis axes[AXES];
};

extern "C" __global__ void copy(const __grid_constant__ Params params) {
  const uint64 index = uint64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= params.packs) return;
  const Axis& line = params.axes[0];
  const uint64 line_packs = (line.size + PACK - 1) / PACK;
  uint64 rest = index / line_packs;
  const int64 first = (index - rest * line_packs) * PACK;
  const FROM* from = params.source + first * line.from_stride;
  TO* to = params.target + first * line.to_stride;
#pragma unroll
  for (int a = 1; a < AXES; a++) {
    if (!rest) break;
    const Axis& axis = params.axes[a];
    const uint64 next = rest / axis.size, at = rest - next * axis.size;
    from += at * axis.from_stride, to += at * axis.to_stride, rest = next;
  }

  if (first + PACK <= line.size) {
    Pack<TO, PACK> pack;
#pragma unroll
    for (int i = 0; i < PACK; i++) pack.at[i] = convert<TO>(from[i * line.from_stride]);
    *reinterpret_cast<Pack<TO, PACK>*>(to) = pack;
  } else {
#pragma unroll 1
    for (int i = 0; first + i < line.size; i++) to[i] = convert<TO>(from[i * line.from_stride]);
  }
}
