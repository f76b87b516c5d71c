// Kernels whose results the emulator must give bit for bit.
#include <cuda_fp16.h>
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
typedef unsigned u32;
typedef unsigned long long u64;

// Arithmetic. Each thread takes three numbers, and leaves 16 results.

KERNEL arithmetic(const float* x, float* y) {
  const float a = x[3 * T], b = x[3 * T + 1], c = x[3 * T + 2];
  y += 16 * T;
  y[0] = a + b, y[1] = a / b, y[2] = sqrtf(a), y[3] = fmaf(a, c, b), y[4] = fminf(a, b);
  y[5] = __fmul_rz(a, b), y[6] = float(double(a) + double(b)), y[7] = floorf(a);
  y[8] = __half2float(__float2half(a)), y[9] = __saturatef(a), y[10] = __frcp_rn(a);
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(((u32*)y)[11]) : "f"(a));
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(((u32*)y)[12]) : "f"(a));
  y[13] = fabsf(b) > 0x1p126f ? __fdividef(a, b) : 0;
  y[14] = -a, y[15] = fabsf(a);
}

// The assembler fuses some products with the sums that use them.
KERNEL contraction(const float* x, float* y) {
  const float a = x[3 * T], b = x[3 * T + 1], c = x[3 * T + 2], d = x[3 * (T ^ 1)];
  y += 8 * T;
  y[0] = a * b - c;
  y[1] = d - a * c;
  y[2] = b * c - a * d;
  y[3] = b * d + c * d;
  const float kept = a * a, shared = b * b;
  y[4] = kept, y[5] = kept - d;
  y[6] = shared - c, y[7] = a - shared;
}

KERNEL atomic_sums(const float* x, float* y) {
  __shared__ float s[256];
  y[T] = s[T] = x[3 * T];
  atomicAdd(y + T, x[3 * T + 1]);
  atomicAdd(s + T, x[3 * T + 1]);
  y[256 + T] = s[T];
}

// Tensor cores. Each warp's registers are taken straight from memory.

#define MMA(name, shape)                                                                   \
  KERNEL name(const uint4* a, const uint2* b, float4* c) {                                 \
    float4& d = c[T];                                                                      \
    asm("mma.sync.aligned." shape " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)                                       \
        : "r"(a[T].x), "r"(a[T].y), "r"(a[T].z), "r"(a[T].w), "r"(b[T].x), "r"(b[T].y));   \
  }
MMA(mma_f16, "m16n8k16.row.col.f32.f16.f16.f32")
MMA(mma_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")

KERNEL mma_f16_sums(const uint4* a, const uint2* b, uint2* c) {
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
      : "+r"(c[T].x), "+r"(c[T].y)
      : "r"(a[T].x), "r"(a[T].y), "r"(a[T].z), "r"(a[T].w), "r"(b[T].x), "r"(b[T].y));
}

// A 64 by 32 wgmma on a copy of x. The descriptors count from the start of that copy.
#define WGMMA(name, types, a_operand, flags)                                                      \
  KERNEL name(const uint4* x, float* c, u64 a, u64 b, int adds) {                                 \
    __shared__ __align__(1024) uint4 s[2048];                                                     \
    for (int i = T; i < 2048; i += 128) s[i] = x[i];                                              \
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");                                  \
    __syncthreads();                                                                              \
    const u32 start = __cvta_generic_to_shared(s) >> 4;                                           \
    const uint4 held = x[T];                                                                      \
    float d[16];                                                                                  \
    for (int i = 0; i < 16; ++i) d[i] = c[16 * T + i];                                            \
    asm volatile(                                                                                 \
        "{ .reg .pred p; setp.ne.b32 p, %18, 0; wgmma.fence.sync.aligned;\n"                      \
        "wgmma.mma_async.sync.aligned.m64n32" types                                               \
        " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, " a_operand ", %17, p" flags   \
        ";\nwgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }"                  \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]),     \
          "+f"(d[7]), "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), \
          "+f"(d[14]), "+f"(d[15])                                                                \
        : "l"(a + start), "l"(b + start), "r"(adds), "r"(held.x), "r"(held.y), "r"(held.z),       \
          "r"(held.w)                                                                             \
        : "memory");                                                                              \
    for (int i = 0; i < 16; ++i) c[16 * T + i] = d[i];                                            \
  }
WGMMA(wgmma_f16, "k16.f32.f16.f16", "%16", ", 1, 1, 0, 0")
WGMMA(wgmma_f16_flipped, "k16.f32.f16.f16", "%16", ", 1, -1, 1, 1")
WGMMA(wgmma_bf16, "k16.f32.bf16.bf16", "%16", ", 1, 1, 0, 0")
WGMMA(wgmma_bf16_held, "k16.f32.bf16.bf16", "{%19,%20,%21,%22}", ", -1, 1, 1")
WGMMA(wgmma_tf32, "k8.f32.tf32.tf32", "%16", ", 1, 1")
WGMMA(wgmma_tf32_held, "k8.f32.tf32.tf32", "{%19,%20,%21,%22}", ", 1, 1")

// Copies by a tensor map, between its array and 4 KB of shared memory that y fills and then shows.

struct alignas(64) TensorMap {
  u64 opaque[16];
};
struct Copy {
  int start, bytes, at[5], offsets[3];
};

template <class F> __device__ void with_tile(uint4* y, const Copy& copy, F issue) {
  __shared__ __align__(1024) uint4 s[256];
  __shared__ u64 barrier;
  const u32 bar = __cvta_generic_to_shared(&barrier);
  s[T] = y[T];
  if (T == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(bar));
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  if (T == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(bar), "r"(copy.bytes));
    issue(u32(__cvta_generic_to_shared(s)) + copy.start, bar);
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
  }
  u32 is_over = 0;
  for (int tries = 0; tries < 10000 && !is_over; ++tries)
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0, 1000; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(is_over)
        : "r"(bar)
        : "memory");
  y[T] = is_over ? s[T] : uint4{};
}
#define COPY(name, text)                                                                           \
  KERNEL name(const __grid_constant__ TensorMap map, uint4* y, const Copy c) {                     \
    with_tile(y, c, [&](u32 tile, u32 bar) {                                                       \
      asm volatile(text::"r"(tile), "l"(&map), "r"(bar), "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), \
                   "r"(c.at[3]), "r"(c.at[4]), "h"(short(c.offsets[0])), "h"(short(c.offsets[1])), \
                   "h"(short(c.offsets[2]))                                                        \
                   : "memory");                                                                    \
    });                                                                                            \
  }
#define LOAD(rank, mode)                                                                       \
  "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes " \
                                                              "[%0], "
COPY(load_1d, LOAD("1d", "") "[%1, {%3}], [%2];")
COPY(load_2d, LOAD("2d", "") "[%1, {%3, %4}], [%2];")
COPY(load_3d, LOAD("3d", "") "[%1, {%3, %4, %5}], [%2];")
COPY(load_5d, LOAD("5d", "") "[%1, {%3, %4, %5, %6, %7}], [%2];")
COPY(im2col_3d, LOAD("3d", ".im2col") "[%1, {%3, %4, %5}], [%2], {%8};")
COPY(im2col_4d, LOAD("4d", ".im2col") "[%1, {%3, %4, %5, %6}], [%2], {%8, %9};")
COPY(im2col_5d, LOAD("5d", ".im2col") "[%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};")
COPY(store_2d, "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%3, %4}], [%0];")
COPY(store_3d, "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%3, %4, %5}], [%0];")
COPY(store_im2col,
     "cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group [%1, {%3, %4, %5, %6}], "
     "[%0];")
COPY(add_2d,
     "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%1, {%3, %4}], [%0];")
