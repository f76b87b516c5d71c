// Tutorial 8: virtual functions, function pointers and `new` on the device.
#include <cstdio>

class Shape {
 public:
  __device__ virtual float area() const = 0;
  __device__ virtual ~Shape() {}
};
class Circle : public Shape {
  float radius;

 public:
  __device__ Circle(float r) : radius(r) {}
  __device__ float area() const override;
};
__device__ float Circle::area() const { return 3.14159265f * radius * radius; }
class Square : public Shape {
  float side;

 public:
  __device__ Square(float s) : side(s) {}
  __device__ virtual float area() const { return side * side; }
};

typedef float (*Combine)(float, float);
__device__ float add(float a, float b) { return a + b; }
__device__ float larger(float a, float b) { return a > b ? a : b; }
__device__ Combine combiners[2] = {add, larger};

__global__ void create(Shape **world) {
  int i = threadIdx.x;
  if (i % 2) world[i] = new Circle(i);
  else world[i] = new Square(i);
}
__global__ void fold(Shape **world, int n, float (*combine)(float, float), float *result) {
  *result = 0;
  for (int i = 0; i < n; i++) *result = combine(*result, world[i]->area());
}
__global__ void destroy(Shape **world) { delete world[threadIdx.x]; }

int main() {
  Shape **world;
  float *d_result, result;
  Combine combine[2];
  cudaMalloc(&world, 6 * sizeof(Shape *));
  cudaMalloc(&d_result, sizeof(float));
  cudaMemcpyFromSymbol(combine, combiners, sizeof combine);
  create<<<1, 6>>>(world);
  for (Combine each : combine) {
    fold<<<1, 1>>>(world, 6, each, d_result);
    cudaMemcpy(&result, d_result, sizeof result, cudaMemcpyDeviceToHost);
    printf("%.4f\n", result);
  }
  destroy<<<1, 6>>>(world);
  cudaFree(world);
  cudaFree(d_result);
}
