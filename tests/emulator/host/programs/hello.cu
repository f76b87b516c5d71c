// Lab 0: printing from kernels, and when the text appears.
#include <cstdio>

__global__ void hello() { printf("Hello from thread %d of block %d\n", threadIdx.x, blockIdx.x); }

__global__ void formats(float x, double y, long long big, char letter) {
  printf("%f %8.3f %e %g|%-6d|%05u|%x|%lld|%c|%s|100%%\n", x, y, y, x, -42, 42u, 255, big, letter,
         "text");
}

int main(void) {
  printf("before the launch\n");
  hello<<<1, 4>>>();
  printf("after the launch\n");
  cudaDeviceSynchronize();
  printf("after waiting\n");
  formats<<<1, 1>>>(0.1f, 12345.678, 1LL << 40, 'q');
  cudaDeviceReset();
  printf("done\n");
  return 0;
}
