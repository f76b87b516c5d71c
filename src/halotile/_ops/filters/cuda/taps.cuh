// A pass's taps. Among the kernel's parameters they are read through the constant cache, and a call
// uploads nothing.
//
//   -DSUM           their type
//   -DINLINE_TAPS   how many the parameters have room for; 0 if they are in global memory
#pragma once
#include "../../../_cuda/elements.cuh"

#ifndef INLINE_TAPS
#define INLINE_TAPS 0
#endif

struct Taps {
  const SUM* stored;
  SUM inlined[INLINE_TAPS ? INLINE_TAPS : 1];

  __device__ SUM operator[](int i) const { return INLINE_TAPS ? inlined[i] : __ldg(stored + i); }
};
