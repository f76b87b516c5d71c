// A strided copy that converts, for arrays on the GPU that a kernel cannot use as they are.
//
//   -DFROM, -DTO   the element types, such as float16. An integer TO must equal FROM.
//
// A thread moves one element. Axis 0 runs fastest, and strides count elements.
#include "elements.cuh"

#ifndef FROM
#define FROM float32
#endif
#ifndef TO
#define TO float32
#endif

struct Axis {
  int64 size, from, to;
};

#define AXIS_PARAMETERS(a) int64 size##a, int64 from##a, int64 to##a
#define AXIS(a) \
  Axis { size##a, from##a, to##a }

extern "C" __global__ void copy(const FROM* __restrict__ from, TO* __restrict__ to, int64 count,
                                AXIS_PARAMETERS(0), AXIS_PARAMETERS(1), AXIS_PARAMETERS(2),
                                AXIS_PARAMETERS(3)) {
  int64 index = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const Axis axes[] = {AXIS(0), AXIS(1), AXIS(2), AXIS(3)};
#pragma unroll
  for (const Axis& axis : axes) {
    const int64 rest = index / axis.size, at = index - rest * axis.size;
    from += at * axis.from;
    to += at * axis.to;
    index = rest;
  }
  *to = convert<TO>(*from);
}
