// Writes values that came among its parameters to memory. Unlike an upload, that never waits, and a
// graph that captures it holds the values itself.
//
//   block   (256, 1, 1)
constexpr int CHUNKS = 255;

struct Params {
  uint4* target;
  int length, unused;
  uint4 chunks[CHUNKS];
};

extern "C" __global__ void constants(const __grid_constant__ Params params) {
  if (threadIdx.x < params.length) params.target[threadIdx.x] = params.chunks[threadIdx.x];
}
