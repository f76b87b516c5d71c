// Hopper's warpgroup matrix product (sm_90a): sums[64][N] += a[64][K] · b[N][K].
//
// K is 32 bytes of either operand. Warp w of the four holds rows 16w to 16w + 15 of the sums. Lane
// l has, of each eight columns, two from column 2(l % 4) on: first in row l / 4, then 8 rows down.
#pragma once
#include "elements.cuh"
#include "wgmma_operands.cuh"

constexpr int WARPGROUP = 4 * WARP;
constexpr int MMA_M = 64;
constexpr int MMA_K_BYTES = 32;

// float32 in memory, of which the product reads the highest 19 bits.
struct tfloat32 {
  uint32 bits;
};

// An operand in shared memory, as rows of 128 bytes with the 128-byte swizzle. A row runs along K.
// In a transposed operand it runs along M or N, and each 64 of those lie in a block of 64 rows.
//
// The swizzle depends on the address alone. So an operand may start at any row, and its groups of
// eight rows may lie any number of rows apart.
struct Descriptor {
  static constexpr int BLOCK_BYTES = 64 * 128;
  uint32 low, high;

  __device__ static Descriptor of(uint32 address, uint32 group_bytes = 8 * 128) {
    return {(address & 0x3ffff) >> 4 | BLOCK_BYTES >> 4 << 16, group_bytes >> 4 | 1 << 30};
  }
  __device__ Descriptor operator+(uint32 bytes) const { return {low + (bytes >> 4), high}; }
  __device__ uint64 bits() const { return uint64(high) << 32 | low; }
};

// Unless `adds`, the product replaces the sums. `a` is a Descriptor, or this thread's fragment.
// Only 16-bit operands in shared memory can be transposed.
template <int N> struct Wgmma;

// clang-format off
#define WGMMA_TEXT(N, KIND, A, B, ADDS, REST) \
  "{ .reg .pred p; setp.ne.u32 p, " ADDS ", 0; wgmma.mma_async.sync.aligned.m64n" #N KIND \
  " {" SUM_NAMES_##N "}, " A ", " B ", p, 1, 1" REST "; }"
#define WGMMA_SHARED(N, KIND, A, B, ADDS, REST) \
  asm volatile(WGMMA_TEXT(N, KIND, A, B, ADDS, REST) : SUM_OPERANDS_##N(sums) \
               : "l"(a.bits()), "l"(b.bits()), "r"(uint32(adds)), "n"(TRANSPOSE_A), "n"(TRANSPOSE_B))
#define WGMMA_REGISTERS(N, KIND, A, B, ADDS, REST) \
  asm volatile(WGMMA_TEXT(N, KIND, A, B, ADDS, REST) : SUM_OPERANDS_##N(sums) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "r"(uint32(adds)))
#define DEFINE_WGMMA(N, O0, O1, O2, O3, O4, O5) \
  template <> struct Wgmma<N> { \
    template <class T, int TRANSPOSE_A = 0, int TRANSPOSE_B = 0> \
    __device__ static void multiply(float* sums, Descriptor a, Descriptor b, bool adds) { \
      if constexpr (same<T, float16>) \
        WGMMA_SHARED(N, "k16.f32.f16.f16", O0, O1, O2, ", " O3 ", " O4); \
      else if constexpr (same<T, bfloat16>) \
        WGMMA_SHARED(N, "k16.f32.bf16.bf16", O0, O1, O2, ", " O3 ", " O4); \
      else \
        WGMMA_SHARED(N, "k8.f32.tf32.tf32", O0, O1, O2, ""); \
    } \
    template <class T> \
    __device__ static void multiply(float* sums, uint32 (&a)[4], Descriptor b, bool adds) { \
      if constexpr (same<T, bfloat16>) \
        WGMMA_REGISTERS(N, "k16.f32.bf16.bf16", "{" O0 ", " O1 ", " O2 ", " O3 "}", O4, O5, ", 0"); \
      else \
        WGMMA_REGISTERS(N, "k8.f32.tf32.tf32", "{" O0 ", " O1 ", " O2 ", " O3 "}", O4, O5, ""); \
    } \
  };
EACH_WGMMA_WIDTH(DEFINE_WGMMA)
// clang-format on

// Orders earlier accesses to registers before the products that follow.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until at most PENDING committed groups are still running.
template <int PENDING> __device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler, which does not know that products run on, from moving reads of these up.
template <int COUNT> __device__ __forceinline__ void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

// The same for a fragment, whose arithmetic must not sink below `wgmma_fence`.
__device__ __forceinline__ void pin(uint32 (&fragment)[4]) {
#pragma unroll
  for (int i = 0; i < 4; i++) asm volatile("" : "+r"(fragment[i])::"memory");
}

// Every warp of a warpgroup gives up registers, or takes those that others gave up.
template <int REGISTERS> __device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> __device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Four 8×8 matrices of 16-bit cells. Lanes 8i to 8i + 7 give the addresses of the rows of the i-th.
template <bool TRANSPOSED>
__device__ __forceinline__ void load_matrices(uint32 (&to)[4], uint32 row) {
  if constexpr (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
}

template <bool TRANSPOSED>
__device__ __forceinline__ void store_matrices(const uint32 (&from)[4], uint32 row) {
  if constexpr (TRANSPOSED)
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(from[0]),
        "r"(from[1]), "r"(from[2]), "r"(from[3]), "r"(row));
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(from[0]),
                 "r"(from[1]), "r"(from[2]), "r"(from[3]), "r"(row));
}
