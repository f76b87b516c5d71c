// Tutorial 9: separate compilation. A kernel calls a method that another file defines.
#include <stdio.h>

#include "particle.h"

__global__ void fall(Particle *particles, int steps) {
  while (steps--) particles[threadIdx.x].advance(0.125f, gravity);
}

int main() {
  Particle particles[4], *device;
  for (int i = 0; i < 4; i++) particles[i] = Particle(10 * i, i);
  float earth = 9.75f;
  cudaMemcpyToSymbol(gravity, &earth, sizeof earth);
  cudaMalloc(&device, sizeof particles);
  cudaMemcpy(device, particles, sizeof particles, cudaMemcpyHostToDevice);
  fall<<<1, 4>>>(device, 30);
  cudaMemcpy(particles, device, sizeof particles, cudaMemcpyDeviceToHost);
  for (Particle &p : particles) printf("%.4f m at %.4f m/s\n", p.height, p.speed);
  cudaFree(device);
}
