// Tensor cores as one warp drives them, and the copies that feed them, from sm_75 on.
//
// An address in shared memory is an `unsigned`, from `shared_address`.
#pragma once
#include "elements.cuh"

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// Starts to copy 16 aligned bytes, or to write zeros if not `exists`. Before sm_80 it finishes too.
__device__ __forceinline__ void copy_async(unsigned to, const void* from, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
               "l"(__cvta_generic_to_global(from)), "r"(exists ? 16 : 0)
               : "memory");
#else
  const uint4 words = exists ? *static_cast<const uint4*>(from) : uint4{};
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w)
               : "memory");
#endif
}

// Closes a group of this thread's copies.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Returns when at most PENDING of this thread's groups are unfinished.
template <int PENDING> __device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Four 8×8 matrices of 16 bits. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
__device__ __forceinline__ void load_matrices(unsigned (&to)[4], unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices(unsigned (&to)[2], unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1])
               : "r"(row)
               : "memory");
}

// sums (16×8) += a (16×8) · b (8×8), where T is float16, or from sm_80 also bfloat16.
template <class T>
__device__ __forceinline__ void mma_16x8x8(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
#define MMA(type)                                                           \
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32." type "." type        \
               ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"   \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
               : "r"(a0), "r"(a1), "r"(b))
  if constexpr (same<T, float16>) MMA("f16");
  else MMA("bf16");
#undef MMA
}

// sums (16×8) += a (16×16) · b (16×8).
template <class T> __device__ __forceinline__ void mma_16x8x16(float (&sums)[4],
                                                               const unsigned (&a)[4], unsigned b0,
                                                               unsigned b1) {
#if __CUDA_ARCH__ >= 800
#define MMA(type)                                                                     \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, float16>) MMA("f16");
  else MMA("bf16");
#undef MMA
#else
  mma_16x8x8<T>(sums, a[0], a[1], b0);
  mma_16x8x8<T>(sums, a[2], a[3], b1);
#endif
}
