// Hopper's pipelines and clusters. With slip = 0 each kernel is right. Any other slip leaves out
// one step, and the fault is then on the line that names its kind and number.
#include <cooperative_groups.h>
#define T threadIdx.x
#define DEVICE static __device__ __forceinline__
#define ASM(text, ...) asm volatile(text::__VA_ARGS__ : "memory")
typedef unsigned u32;
typedef unsigned long long u64;

DEVICE u32 shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }
#define INIT(bar, count) ASM("mbarrier.init.shared.b64 [%0], %1;", "r"(shared(bar)), "r"(count))
#define ARRIVE(bar) ASM("mbarrier.arrive.shared.b64 _, [%0];", "r"(shared(bar)))
#define EXPECT(bar, bytes) \
  ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(shared(bar)), "r"(bytes))
#define WAIT(bar, parity)                                                                         \
  ASM("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }", \
      "r"(shared(bar)), "r"(parity))
#define LOAD(to, from, bytes, bar)                                                               \
  ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];", \
      "r"(shared(to)), "l"(from), "r"(bytes), "r"(shared(bar)))
#define STORE(to, from, bytes)                                                                   \
  ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;", \
      "l"(to), "r"(shared(from)), "r"(bytes))
#define MULTIPLY(d, a, b)                                                                       \
  asm volatile(                                                                                 \
      "wgmma.fence.sync.aligned;"                                                               \
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, 1, 1, 1, 0, 0;" \
      "wgmma.commit_group.sync.aligned;"                                                        \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                          \
      : "l"(a), "l"(b)                                                                          \
      : "memory")

// With no swizzle: cores of 8 rows by 16 bytes, two along K, then the next 8 rows.
DEVICE u64 descriptor(const void* start) { return shared(start) >> 4 | 8 << 16 | 16ull << 32; }

// out[block] = the sum over 6 steps of A B', where each step's A (64 by 16) and B (8 by 16) lie
// together in x. Four warps multiply, and a fifth fills a ring of two buffers.
constexpr int STEPS = 6, A_BYTES = 2048, BYTES = A_BYTES + 256;
__global__ void pipeline(const char* x, float* out, int slip) {
  __shared__ __align__(128) char ring[2][BYTES];
  __shared__ __align__(128) float4 staged[128];
  __shared__ u64 full[2], empty[2];
  if (T == 0)
    for (int i = 0; i < 2; ++i) {
      INIT(full + i, 1);
      INIT(empty + i, slip == 7 ? 5 : 4);
    }
  __syncthreads();
  if (T == 128) {
    for (int step = 0; step < STEPS; ++step) {
      const int slot = step % 2;
      const char* from = x + (blockIdx.x * STEPS + step) * BYTES;
      if (slip != 1) WAIT(empty + slot, step / 2 % 2 ^ 1);
      EXPECT(full + slot, slip == 5 ? A_BYTES : slip == 6 ? 2 * BYTES : BYTES);
      LOAD(ring[slot], from, A_BYTES, full + slot);  // race: 1, 2
      LOAD(ring[slot] + A_BYTES, from + A_BYTES, BYTES - A_BYTES, full + slot);
    }
  }
  if (T >= 128) return;
  float d[4] = {};
#pragma unroll 1
  for (int step = 0; step < STEPS; ++step) {
    const int slot = step % 2;
    if (slip != 4 || T < 96) WAIT(full + slot, step / 2 % 2 ^ (slip == 3));
    MULTIPLY(d, descriptor(ring[slot]), descriptor(ring[slot] + A_BYTES));  // race: 4, 5
    ASM("wgmma.wait_group.sync.aligned 1;");
    if (T % 32 == 0 && (step > 0 || slip == 2)) ARRIVE(empty + (slip == 2 ? slot : slot ^ 1));
  }
  if (slip != 8) ASM("wgmma.wait_group.sync.aligned 0;");
  staged[T] = {d[0], d[1], d[2], d[3]};  // race: 8
  if (slip != 9) ASM("fence.proxy.async.shared::cta;");
  ASM("bar.sync %0, %1;", "r"(slip == 10 ? 1 + T / 64 : 1), "r"(slip == 10 ? 64 : 128));
  if (T == 0) STORE(out + blockIdx.x * 512, staged, 2048);  // race: 9, 10
  if (T == 0 && slip < 11) ASM("cp.async.bulk.wait_group.read 0;");
  ASM("bar.sync 3, 128;");
  if (slip != 12) ((volatile float*)staged)[T] = 0;  // race: 11
}

// Each block of a cluster of 2 by 2 takes the numbers of the next, and adds to a total in the
// first.
__global__ void __cluster_dims__(2, 2) rotate(int* x, int* totals, int slip) {
  auto cluster = cooperative_groups::this_cluster();
  __shared__ int s[64], total;
  x += (blockIdx.y * gridDim.x + blockIdx.x) * 64;
  s[T] = x[T];
  if (T == 0) total = 0;
  if (slip == 1) __syncthreads();
  else cluster.sync();
  x[T] = cluster.map_shared_rank(s, (cluster.block_rank() + 1) % (slip == 2 ? 5 : 4))[T];
  atomicAdd(cluster.map_shared_rank(&total, 0), 1 + cluster.block_rank());
  if (slip == 3) return;
  if (slip == 4 && cluster.block_rank() == 3) __syncthreads();
  else cluster.sync();
  if (T == 0 && cluster.block_rank() == 0) totals[__clusterIdx().x] = total;
}

// Each block of two fetches half of x for both, then sends its sum to the other.
__global__ void __cluster_dims__(2) multicast(const int* x, int* y, int slip) {
  auto cluster = cooperative_groups::this_cluster();
  __shared__ __align__(16) int s[64], theirs[64];
  __shared__ u64 loaded, sent;
  const u32 rank = cluster.block_rank();
  if (T == 0) {
    INIT(&loaded, 1);
    INIT(&sent, 1);
    EXPECT(&loaded, 256);
    EXPECT(&sent, 256);
  }
  if (slip == 1) __syncthreads();
  else cluster.sync();
  if (T == 0)
    ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1], 128, [%2], %3;",
        "r"(shared(s + 32 * rank)), "l"(x + 32 * rank), "r"(shared(&loaded)), "h"(short(3)));
  WAIT(&loaded, 0);
  ASM("{ .reg .u32 to, bar; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 bar, %1, "
      "%2;"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [to], %3, [bar]; }",
      "r"(shared(theirs + T)), "r"(shared(&sent)), "r"(rank ^ 1), "r"(s[T] + rank));
  if (slip != 2) WAIT(&sent, 0);
  y[64 * blockIdx.x + T] = theirs[63 - T];
  cluster.sync();
}

__global__ void dependent(int* x, int slip) {
  if (slip != 1) ASM("griddepcontrol.wait;");
  x[T] = 1;
}
