// Lab 0, as it is often first written: nothing waits for the last launch.
#include <stdio.h>

__global__ void say(int number) { printf("kernel %d\n", number); }

int main() {
  int *x, value = 0;
  cudaMalloc(&x, sizeof value);
  say<<<1, 1>>>(1);
  printf("launched 1\n");
  say<<<1, 1>>>(2);
  printf("launched 2\n");
  cudaMemcpy(x, &value, sizeof value, cudaMemcpyHostToDevice);
  cudaMemcpy(&value, x, sizeof value, cudaMemcpyDeviceToHost);
  printf("copied\n");
  cudaFree(x);
  say<<<1, 1>>>(3);
  printf("launched 3\n");
}
