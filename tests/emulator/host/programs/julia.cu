// Chapter 4: a Julia set, drawn in characters. It forgets to free its picture.
#include <stdio.h>
#define COLS 60
#define ROWS 20

struct Complex {
  float r, i;
  __device__ Complex(float a, float b) : r(a), i(b) {}
  __device__ float magnitude2(void) { return r * r + i * i; }
  __device__ Complex operator*(const Complex &a) { return Complex(r * a.r - i * a.i, i * a.r + r * a.i); }
  __device__ Complex operator+(const Complex &a) { return Complex(r + a.r, i + a.i); }
};

__device__ int escape(int x, int y);

__global__ void draw(char *picture) {
  int x = blockIdx.x, y = blockIdx.y;
  picture[x + y * gridDim.x] = " .:-=+*#%@"[escape(x, y) / 4];
}

__device__ int escape(int x, int y) {
  Complex c(-0.8, 0.156), z(1.6f * (COLS / 2 - x) / (COLS / 2), 1.0f * (ROWS / 2 - y) / (ROWS / 2));
  int n = 0;
  while (n < 39 && z.magnitude2() < 1000) z = z * z + c, n++;
  return n;
}

int main(void) {
  char picture[ROWS][COLS], *dev_picture;
  cudaMalloc((void **)&dev_picture, sizeof picture);
  dim3 grid(COLS, ROWS);
  draw<<<grid, 1>>>(dev_picture);
  cudaMemcpy(picture, dev_picture, sizeof picture, cudaMemcpyDeviceToHost);
  for (int y = 0; y < ROWS; y++) printf("%.*s|\n", COLS, picture[y]);
}
