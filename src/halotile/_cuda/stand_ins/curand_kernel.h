// cuRAND's device API for the XORWOW and Philox generators, since NVRTC does not come with it.
// The states have cuRAND's sizes, and give its sequences.
#pragma once
#include "halotile-xorwow_jumps.h"

typedef struct curandStateXORWOW {
  unsigned d, v[5];
  int boxmuller_flag, boxmuller_flag_double;
  float boxmuller_extra;
  double boxmuller_extra_double;
} curandStateXORWOW_t, curandState_t, curandState;

typedef struct curandStatePhilox4_32_10 {
  uint4 ctr, output;
  uint2 key;
  unsigned STATE;  // which word of the output is next
  int boxmuller_flag, boxmuller_flag_double;
  float boxmuller_extra;
  double boxmuller_extra_double;
} curandStatePhilox4_32_10_t;

namespace halotile_random {
typedef unsigned long long u64;
constexpr unsigned WEYL_STEP = 362437;
constexpr int SEQUENCE_BITS = 67;         // a subsequence of XORWOW has 2^67 numbers
enum Spare { NONE, NORMAL, LOG_NORMAL };  // what the second half of a Box-Muller pair was kept as

__device__ inline void xorshift(unsigned (&v)[5]) {
  const unsigned t = v[0] ^ v[0] >> 2;
  v[0] = v[1], v[1] = v[2], v[2] = v[3], v[3] = v[4];
  v[4] ^= v[4] << 4 ^ t ^ t << 1;
}

// Advances by count * 2^power steps. A jump is a sum of the next 160 states.
__device__ inline void jump(unsigned (&v)[5], u64 count, int power) {
  for (; count; count >>= 1, ++power) {
    if (count % 2 == 0) continue;
    unsigned sum[5] = {};
#pragma unroll 1
    for (int word = 0; word < 5; ++word) {
      unsigned terms = halotile_xorwow_jumps[power][word];
#pragma unroll 1
      for (int bit = 0; bit < 32; ++bit, terms >>= 1, xorshift(v))
        if (terms % 2)
          for (int i = 0; i < 5; ++i) sum[i] ^= v[i];
    }
    for (int i = 0; i < 5; ++i) v[i] = sum[i];
  }
}

// Adds to the 128-bit counter, and encrypts it with ten rounds.
__device__ inline void advance(curandStatePhilox4_32_10* state, u64 low, u64 high) {
  const uint4 old = state->ctr;
  const u64 first = (u64(old.y) << 32 | old.x) + low;
  const u64 second = (u64(old.w) << 32 | old.z) + high + (first < low);
  uint4 c = {unsigned(first), unsigned(first >> 32), unsigned(second), unsigned(second >> 32)};
  state->ctr = c;
  uint2 key = state->key;
  for (int round = 0; round < 10; ++round, key.x += 0x9E3779B9, key.y += 0xBB67AE85) {
    const u64 a = u64(0xD2511F53) * c.x, b = u64(0xCD9E8D57) * c.z;
    c = {unsigned(b >> 32) ^ c.y ^ key.x, unsigned(b), unsigned(a >> 32) ^ c.w ^ key.y,
         unsigned(a)};
  }
  state->output = c;
}

__device__ inline float unit(unsigned x) { return x * 0x1p-32f + 0x1p-33f; }
__device__ inline double unit(unsigned x, unsigned y) {
  return (x ^ u64(y) << 21) * 0x1p-53 + 0x1p-54;
}
}  // namespace halotile_random

__device__ inline unsigned curand(curandStateXORWOW* state) {
  halotile_random::xorshift(state->v);
  state->d += halotile_random::WEYL_STEP;
  return state->v[4] + state->d;
}
__device__ inline void skipahead(unsigned long long count, curandStateXORWOW* state) {
  halotile_random::jump(state->v, count, 0);
  state->d += halotile_random::WEYL_STEP * unsigned(count);
}
__device__ inline void skipahead_sequence(unsigned long long count, curandStateXORWOW* state) {
  halotile_random::jump(state->v, count, halotile_random::SEQUENCE_BITS);
}
__device__ inline void curand_init(unsigned long long seed, unsigned long long subsequence,
                                   unsigned long long offset, curandStateXORWOW* state) {
  const unsigned a = 1099087573u * (unsigned(seed) ^ 0xaad26b49u);
  const unsigned b = 2591861531u * (unsigned(seed >> 32) ^ 0xf7dcefddu);
  curandStateXORWOW fresh = {
      6615241 + a + b, {123456789 + a, 362436069 ^ a, 521288629 + b, 88675123 ^ b, 5783321 + a}};
  skipahead_sequence(subsequence, &fresh);
  skipahead(offset, &fresh);
  *state = fresh;
}

__device__ inline void skipahead(unsigned long long count, curandStatePhilox4_32_10* state) {
  const unsigned word = state->STATE + count % 4;
  state->STATE = word % 4;
  halotile_random::advance(state, count / 4 + word / 4, 0);
}
__device__ inline void skipahead_sequence(unsigned long long count,
                                          curandStatePhilox4_32_10* state) {
  halotile_random::advance(state, 0, count);
}
__device__ inline unsigned curand(curandStatePhilox4_32_10* state) {
  const uint4 words = state->output;
  const unsigned word = state->STATE;
  state->STATE = (word + 1) % 4;
  if (word == 3) halotile_random::advance(state, 1, 0);
  return word == 0 ? words.x : word == 1 ? words.y : word == 2 ? words.z : words.w;
}
__device__ inline uint4 curand4(curandStatePhilox4_32_10* state) {
  return {curand(state), curand(state), curand(state), curand(state)};
}
__device__ inline void curand_init(unsigned long long seed, unsigned long long subsequence,
                                   unsigned long long offset, curandStatePhilox4_32_10* state) {
  *state = {{}, {}, {unsigned(seed), unsigned(seed >> 32)}, unsigned(offset % 4)};
  halotile_random::advance(state, offset / 4, subsequence);
}

template <class State> __device__ float curand_uniform(State* state) {
  return halotile_random::unit(curand(state));
}
__device__ inline double curand_uniform_double(curandStateXORWOW* state) {
  const unsigned first = curand(state);
  return halotile_random::unit(first, curand(state));
}
__device__ inline double curand_uniform_double(curandStatePhilox4_32_10* state) {
  return curand(state) * 0x1p-32 + 0x1p-32;
}
__device__ inline double2 curand_uniform2_double(curandStatePhilox4_32_10* state) {
  const uint4 words = curand4(state);
  return {halotile_random::unit(words.x, words.y), halotile_random::unit(words.z, words.w)};
}
__device__ inline float4 curand_uniform4(curandStatePhilox4_32_10* state) {
  return {curand_uniform(state), curand_uniform(state), curand_uniform(state),
          curand_uniform(state)};
}

template <class State> __device__ float2 curand_normal2(State* state) {
  const float radius = sqrtf(-2 * logf(curand_uniform(state)));
  const float angle = 6.2831855f * curand_uniform(state);
  return {radius * __sinf(angle), radius * __cosf(angle)};
}
template <class State> __device__ double2 curand_normal2_double(State* state) {
  const uint4 words = {curand(state), curand(state), curand(state), curand(state)};
  const double radius = sqrt(-2 * log(halotile_random::unit(words.x, words.y)));
  const double half_turns = 2 * halotile_random::unit(words.z, words.w);
  return {radius * sinpi(half_turns), radius * cospi(half_turns)};
}
__device__ inline float4 curand_normal4(curandStatePhilox4_32_10* state) {
  const float2 first = curand_normal2(state), second = curand_normal2(state);
  return {first.x, first.y, second.x, second.y};
}
template <class State> __device__ float2 curand_log_normal2(State* state, float mean, float sd) {
  const float2 pair = curand_normal2(state);
  return {expf(mean + sd * pair.x), expf(mean + sd * pair.y)};
}
template <class State>
__device__ double2 curand_log_normal2_double(State* state, double mean, double sd) {
  const double2 pair = curand_normal2_double(state);
  return {exp(mean + sd * pair.x), exp(mean + sd * pair.y)};
}

namespace halotile_random {
// One number of a pair: the one that was kept, or else the first of a new pair.
template <class T, class Draw> __device__ T one_of(Spare kind, int& kept, T& spare, Draw draw) {
  if (kept == kind) return kept = NONE, spare;
  const auto pair = draw();
  kept = kind, spare = pair.y;
  return pair.x;
}
}  // namespace halotile_random

template <class State> __device__ float curand_normal(State* s) {
  return one_of(halotile_random::NORMAL, s->boxmuller_flag, s->boxmuller_extra,
                [=] { return curand_normal2(s); });
}
template <class State> __device__ double curand_normal_double(State* s) {
  return one_of(halotile_random::NORMAL, s->boxmuller_flag_double, s->boxmuller_extra_double,
                [=] { return curand_normal2_double(s); });
}
template <class State> __device__ float curand_log_normal(State* s, float mean, float sd) {
  return one_of(halotile_random::LOG_NORMAL, s->boxmuller_flag, s->boxmuller_extra,
                [=] { return curand_log_normal2(s, mean, sd); });
}
template <class State>
__device__ double curand_log_normal_double(State* s, double mean, double sd) {
  return one_of(halotile_random::LOG_NORMAL, s->boxmuller_flag_double, s->boxmuller_extra_double,
                [=] { return curand_log_normal2_double(s, mean, sd); });
}
