// cuRAND's device API. On the GPU this is compiled by nvcc, with NVIDIA's own header.
#include <curand_kernel.h>

// Eight exact results for each thread, and eight that depend on the last bits of the math library.
template <class State>
__device__ void draw(unsigned* exact, float* rounded, unsigned long long seed) {
  const unsigned long long t = threadIdx.x;
  exact += 8 * t, rounded += 8 * t;
  State state;
  curand_init(seed, t < 16 ? t : t * t << 20, t % 4 ? 0 : 1001 * t / 4, &state);
  for (int i = 0; i < 3; ++i) exact[i] = curand(&state);
  exact[3] = __float_as_uint(curand_uniform(&state));
  *(double*)(exact + 4) = curand_uniform_double(&state);
  skipahead(t + 5, &state);
  exact[6] = curand(&state);
  skipahead_sequence(t, &state);
  exact[7] = curand(&state);
  for (int i = 0; i < 3; ++i) rounded[i] = curand_normal(&state);
  for (int i = 3; i < 5; ++i) rounded[i] = curand_normal_double(&state);
  *(float2*)(rounded + 6) = curand_normal2(&state);
  rounded[5] = curand_log_normal(&state, 0.5f, 0.25f);
}
extern "C" __global__ void xorwow(unsigned* exact, float* rounded, unsigned long long seed) {
  draw<curandState>(exact, rounded, seed);
}
extern "C" __global__ void philox(unsigned* exact, float* rounded, unsigned long long seed) {
  draw<curandStatePhilox4_32_10_t>(exact, rounded, seed);
}
