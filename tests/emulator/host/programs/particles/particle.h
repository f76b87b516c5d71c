#pragma once

extern __constant__ float gravity;

class Particle {
 public:
  Particle(float height = 0, float speed = 0);
  __host__ __device__ void advance(float dt, float pull);
  float height, speed;
};
