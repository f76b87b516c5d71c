#include "particle.h"

__constant__ float gravity = 1.62f;

Particle::Particle(float height, float speed) : height(height), speed(speed) {}

__host__ __device__ void Particle::advance(float dt, float pull) {
  speed -= pull * dt;
  height += speed * dt;
  if (height < 0) height = -height, speed = -0.5f * speed;
}
