// Keeps a stream busy, so that the launches behind it are all queued before the first one starts.
//
//   block   (1, 1, 1)
struct Params {
  long long cycles;
};

extern "C" __global__ void delay(const __grid_constant__ Params params) {
  for (const long long start = clock64(); clock64() - start < params.cycles;) {
  }
}
