// Stands for <curand_kernel.h> on the host, which only allocates generators' states.
#pragma once

typedef struct alignas(8) curandStateXORWOW {
  unsigned char opaque[48];
} curandStateXORWOW_t, curandState_t, curandState;

typedef struct alignas(16) curandStatePhilox4_32_10 {
  unsigned char opaque[64];
} curandStatePhilox4_32_10_t;
