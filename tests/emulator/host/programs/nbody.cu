// Project 2: bodies under gravity, with positions staged through shared memory.
#include <math.h>
#include <stdio.h>

struct Params {
  int n;
  bool damped;
  float dt, softening;
};

inline __host__ __device__ float3 operator+(float3 a, float3 b) { return make_float3(a.x + b.x, a.y + b.y, a.z + b.z); }
inline __host__ __device__ float3 operator*(float s, float3 a) { return make_float3(s * a.x, s * a.y, s * a.z); }

__device__ float3 pull(float4 on, float4 by, float softening) {
  float3 r = {by.x - on.x, by.y - on.y, by.z - on.z};
  float inverse = rsqrtf(r.x * r.x + r.y * r.y + r.z * r.z + softening);
  return by.w * inverse * inverse * inverse * r;
}

__global__ void accelerate(const float4 *position, float3 *velocity, Params p) {
  extern __shared__ float4 staged[];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float3 a = make_float3(0, 0, 0);
  for (int first = 0; first < p.n; first += blockDim.x) {
    staged[threadIdx.x] = position[first + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < blockDim.x; j++) a = a + pull(position[i], staged[j], p.softening);
    __syncthreads();
  }
  velocity[i] = (p.damped ? 0.99f : 1.0f) * velocity[i] + p.dt * a;
}

__global__ void move(float4 *position, const float3 *velocity, const Params p) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  position[i].x += p.dt * velocity[i].x;
  position[i].y += p.dt * velocity[i].y;
  position[i].z += p.dt * velocity[i].z;
}

int main() {
  Params p = {128, true, 0.05f, 0.01f};
  float4 bodies[128], *position;
  float3 *velocity;
  for (int i = 0; i < p.n; i++) bodies[i] = make_float4(cosf(i), sinf(i), i / 64.0f - 1, 1.0f / p.n);
  cudaMalloc(&position, sizeof bodies);
  cudaMalloc(&velocity, p.n * sizeof(float3));
  cudaMemcpy(position, bodies, sizeof bodies, cudaMemcpyHostToDevice);
  cudaMemset(velocity, 0, p.n * sizeof(float3));
  for (int step = 0; step < 5; step++) {
    accelerate<<<p.n / 64, 64, 64 * sizeof(float4)>>>(position, velocity, p);
    move<<<p.n / 64, 64>>>(position, velocity, p);
  }
  cudaMemcpy(bodies, position, sizeof bodies, cudaMemcpyDeviceToHost);
  for (int i = 0; i < p.n; i += 40) printf("%3d: %f %f %f\n", i, bodies[i].x, bodies[i].y, bodies[i].z);
  cudaFree(position);
  cudaFree(velocity);
}
