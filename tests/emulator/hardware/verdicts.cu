// Right and faulty kernels, for compute-sanitizer and the emulator to judge. Each runs as 2 blocks
// of 64 threads. x holds the integers 0 to 127, y has room for 128 and is unset, and n is 100.
// The name of a right kernel starts with right_.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>
#define KERNEL(name) extern "C" __global__ void name(int* x, int* y, int n)
#define T threadIdx.x
#define I int(blockIdx.x * 64 + threadIdx.x)
#define ALL 0xffffffff

// Bounds and alignment.

KERNEL(store_past_the_end) { y[I + 1] = x[I]; }
KERNEL(load_before_the_start) { y[I] = x[I - 1]; }
KERNEL(guard_off_by_one) {
  for (int i = I; i <= n + 28; i += 128) y[i] = 1;
}
KERNEL(wrong_pitch) { y[I] = x[I / 8 * 9 + I % 8]; }
KERNEL(vector_past_the_end) { ((int4*)y)[I % 33] = int4{1, 1, 1, 1}; }
KERNEL(atomic_past_the_end) { atomicAdd(x + 2 * I, 1); }
KERNEL(null_pointer) { y[I] = *(int*)(size_t)(n - 100); }
KERNEL(shared_past_the_end) {
  __shared__ int s[64];
  s[T + n * 10] = x[I];
  __syncthreads();
  y[I] = s[T];
}
KERNEL(dynamic_shared_forgotten) {
  extern __shared__ int dynamic[];
  dynamic[T * 16] = x[I];
  __syncthreads();
  y[I] = dynamic[T / 2 * 16];
}
KERNEL(local_past_the_end) {
  int own[8];
  for (int i = 0; i < 8; ++i) own[(i + n) % 8] = x[i];
  y[I] = own[x[I] * 4096];
}
KERNEL(misaligned_vector) { y[I] = ((int4*)(x + n % 3))[T % 8].y * ((int4*)(x + n % 3))[T % 8].x; }
KERNEL(misaligned_word) { *(int*)((char*)y + n % 7) = 1; }
KERNEL(misaligned_shared) {
  __shared__ char bytes[512];
  *(int*)(bytes + n / 20 * T) = x[I];
  __syncthreads();
  y[I] = bytes[5 * T];
}
KERNEL(use_after_free) {
  if (I == 0) {
    volatile int* own = (int*)malloc(64);
    own[0] = n;
    free((void*)own);
    y[0] = own[0];
  }
}
KERNEL(malloc_too_small) {
  if (I == 0) {
    volatile int* own = (int*)malloc(n);
    own[n - 1] = 1;
    free((void*)own);
  }
}

// Unset global memory.

KERNEL(sum_into_unset) { y[I] += x[I]; }
KERNEL(atomic_into_unset) { atomicAdd(y + I % 4, x[I]); }
KERNEL(partly_set) {
  if (I < n) y[I] = 1;
  __syncthreads();
  x[I] = y[I ^ 8];
}

// Races in shared memory.

KERNEL(no_barrier_after_store) {
  __shared__ int s[64];
  s[T] = x[I];
  y[I] = s[63 - T];
}
KERNEL(no_barrier_before_reuse) {
  __shared__ int s[64];
  int sum = 0;
  for (int i = 0; i < n / 25; ++i) {
    s[T] = x[I] + i;
    __syncthreads();
    sum += s[63 - T];
  }
  y[I] = sum;
}
KERNEL(reduction_without_barriers) {
  __shared__ int s[64];
  s[T] = x[I];
  __syncthreads();
  for (int d = 1; d < 64; d *= 2)
    if (T % (2 * d) == 0) s[T] += s[T + d];
  if (T == 0) y[blockIdx.x] = s[0];
}
KERNEL(volatile_for_a_barrier) {
  __shared__ volatile int s[64];
  s[T] = x[I];
  y[I] = s[63 - T];
}
KERNEL(volatile_scan) {
  __shared__ volatile int s[64];
  s[T] = x[I];
  __syncthreads();
  for (int d = 1; d < 64; d *= 2)
    if (T >= d) s[T] += s[T - d];
  y[I] = s[T];
}
KERNEL(volatile_last_warp) {
  __shared__ volatile int s[64];
  s[T] = x[I];
  __syncthreads();
  if (T < 32)
    for (int d = 32; d > 0; d /= 2) s[T] += s[T + d];
  if (T == 0) y[blockIdx.x] = s[0];
}
KERNEL(shuffle_for_a_barrier) {
  __shared__ int s[64];
  s[T] = x[I];
  int first = __shfl_sync(ALL, x[I], 0);
  y[I] = s[T ^ 31] + first;
}
KERNEL(vote_for_a_barrier) {
  __shared__ int s[64];
  s[T] = x[I];
  int any = __any_sync(ALL, x[I] > n);
  y[I] = s[T ^ 1] + any;
}
KERNEL(syncwarp_across_warps) {
  __shared__ int s[64];
  s[T] = x[I];
  __syncwarp();
  y[I] = s[T ^ 32];
}
KERNEL(within_a_warp) {
  __shared__ int s[64];
  s[T] = x[I];
  y[I] = s[T ^ 1];
}
KERNEL(all_store_to_one_cell) {
  __shared__ int s;
  s = x[I];
  __syncthreads();
  y[I] = s;
}
KERNEL(histogram_without_atomics) {
  __shared__ int bins[64];
  bins[T] = 0;
  __syncthreads();
  bins[x[I] % 7] += T;
  __syncthreads();
  y[I] = bins[T];
}
KERNEL(counting_before_clearing) {
  __shared__ int bins[64];
  bins[T] = 0;
  atomicAdd(bins + x[I] % 7, 1);
  __syncthreads();
  y[I] = bins[T];
}
KERNEL(scan_in_place) {
  __shared__ int s[64];
  s[T] = x[I];
  for (int d = 1; d < 64; d *= 2) {
    __syncthreads();
    if (T >= d) s[T] += s[T - d];
  }
  y[I] = s[T];
}
KERNEL(fence_for_a_barrier) {
  __shared__ int s[64];
  s[T] = x[I];
  __threadfence_block();
  y[I] = s[63 - T];
}
KERNEL(broadcast_without_barrier) {
  __shared__ int s;
  if (T == 0) s = x[I];
  y[I] = s;
}
KERNEL(overlapping_bytes) {
  __shared__ int s[65];
  s[T] = x[I];
  ((char*)s)[4 * (63 - T) + 1] = 77;
  __syncthreads();
  y[I] = s[T];
}
KERNEL(copy_not_waited_for) {
  __shared__ int s[64];
  __pipeline_memcpy_async(s + T, x + I, 4);
  __pipeline_commit();
  __syncthreads();
  y[I] = s[63 - T];
  __pipeline_wait_prior(0);
}
KERNEL(wrong_named_barrier) {
  __shared__ int s[64];
  s[T] = x[I];
  asm volatile("bar.sync %0, 32;" ::"r"(1 + T / 32) : "memory");
  y[I] = s[63 - T];
}

// Barriers and warp instructions.

KERNEL(barrier_in_a_branch) {
  if (T < 32) __syncthreads();
  y[I] = T;
}
KERNEL(barrier_in_both_branches) {
  if (T < 32) {
    y[I] = 1;
    __syncthreads();
    y[I] += x[n];
  } else {
    __syncthreads();
    y[I] = 2;
  }
}
KERNEL(outside_its_mask) {
  __syncwarp(n - 85);
  y[I] = 1;
}
KERNEL(shuffle_outside_its_mask) { y[I] = __shfl_down_sync(n + 155, x[I], 1); }

// Faults that the sanitizer is not meant to find.

KERNEL(unset_shared) {
  __shared__ int s[128];
  s[T] = x[I];
  __syncthreads();
  y[I] = s[T + 1];
}
KERNEL(unset_local) {
  int counts[16];
  for (int i = 0; i < n; ++i) counts[x[i] % 16]++;
  y[I] = counts[T % 16];
}
KERNEL(global_race) { x[I] = x[127 - I] + 1; }
KERNEL(into_the_next_shared_array) {
  __shared__ int a[64], b[64];
  b[T] = T;
  __syncthreads();
  a[T + n / 100] = T;
  __syncthreads();
  y[I] = a[T | 1] + b[T];
}
KERNEL(shuffle_from_an_exited_lane) {
  if (I >= n) return;
  int v = -1 - x[I];
  for (int d = 16; d > 0; d /= 2) v = max(v, __shfl_down_sync(ALL, v, d));
  if (T % 32 == 0) y[I] = v;
}

// Right kernels.

KERNEL(right_guarded) {
  if (I < n) y[I] = 2 * x[I];
}
KERNEL(right_reverse) {
  __shared__ int s[64];
  s[T] = x[I];
  __syncthreads();
  y[I] = s[63 - T];
}
KERNEL(right_early_return) {
  __shared__ int s[64];
  if (T >= 32) return;
  s[T] = x[I];
  __syncthreads();
  y[I] = s[31 - T];
}
KERNEL(right_tree_reduction) {
  __shared__ int s[64];
  s[T] = x[I];
  for (int d = 32; d > 0; d /= 2) {
    __syncthreads();
    if (T < d) s[T] += s[T + d];
  }
  if (T == 0) y[blockIdx.x] = s[0];
}
KERNEL(right_last_warp) {
  __shared__ int s[64];
  s[T] = x[I];
  __syncthreads();
  if (T >= 32) return;
  int v = s[T];
  for (int d = 32; d > 0; d /= 2) {
    v += s[T + d];
    __syncwarp();
    s[T] = v;
    __syncwarp();
  }
  if (T == 0) y[blockIdx.x] = v;
}
KERNEL(right_shuffle_reduction) {
  __shared__ int sums[32];
  int v = x[I];
  for (int d = 16; d > 0; d /= 2) v += __shfl_down_sync(ALL, v, d);
  if (T % 32 == 0) sums[T / 32] = v;
  __syncthreads();
  v = T < 2 ? sums[T] : 0;
  v += __shfl_down_sync(ALL, v, 1);
  if (T == 0) y[blockIdx.x] = v;
}
KERNEL(right_shuffle_in_part_of_a_warp) {
  unsigned mask = __ballot_sync(ALL, I < n);
  if (I >= n) return;
  int v = x[I];
  for (int d = 16; d > 0; d /= 2) {
    int other = __shfl_down_sync(mask, v, d);
    if (I + d < n) v += other;
  }
  if (T % 32 == 0) y[I] = v;
}
KERNEL(right_shuffle_of_unset_lanes) {
  __shared__ int sums[32];
  if (T < 2) sums[T] = x[I];
  __syncthreads();
  int v = sums[T % 32];
  v += __shfl_down_sync(ALL, v, n / 100);
  if (T == 0) y[blockIdx.x] = v;
}
KERNEL(right_scan) {
  __shared__ int s[2][64];
  int side = 0;
  s[0][T] = x[I];
  for (int d = 1; d < 64; d *= 2, side ^= 1) {
    __syncthreads();
    s[side ^ 1][T] = s[side][T] + (T >= d ? s[side][T - d] : 0);
  }
  y[I] = s[side][T];
}
KERNEL(right_histogram) {
  __shared__ int bins[64];
  bins[T] = 0;
  __syncthreads();
  atomicAdd(bins + x[I] % 7, 1);
  __syncthreads();
  y[I] = bins[T];
}
KERNEL(right_idle_threads_read_unset_cells) {
  __shared__ int s[66];
  const int live = n / 2;
  if (T < live) s[T] = x[I];
  int v = 0;
  for (int pass = 0; pass < n / 50; ++pass) {
    __syncthreads();
    v += s[T] + s[T + 1] + s[T + 2];
    __syncthreads();
    if (T < live) s[T] *= 2;
  }
  if (T < live - 2) y[I] = v;
}
KERNEL(right_unset_cells_pass_through_shared) {
  __shared__ int in[64], out[64];
  if (T < n / 2) in[T] = x[I];
  __syncthreads();
  out[63 - T] = 3 * in[T];
  __syncthreads();
  if (63 - T < n / 2) y[I] = out[T];
}
KERNEL(right_clamped_index) {
  int v = x[min(I, n - 1)];
  asm volatile("" : "+r"(v));
  if (I < n) x[I] = v + 1;
}
KERNEL(right_partly_set_local) {
  int own[16];
  for (int i = 0; i < n / 10; ++i) own[i] = x[i];
  y[I] = own[x[I] % (n / 10)];
}
KERNEL(right_struct_with_padding) {
  struct Best {
    double value;
    int index;
  };
  __shared__ Best s[64];
  s[T].value = x[I], s[T].index = T;
  __syncthreads();
  if (T < 16) ((Best*)y)[16 * blockIdx.x + T] = s[T + n / 50];
}
KERNEL(right_asynchronous_copy) {
  __shared__ int s[64];
  __pipeline_memcpy_async(s + T, x + I, 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  y[I] = s[63 - T];
}
KERNEL(right_named_barrier) {
  __shared__ int s[32];
  if (T < 32) {
    s[T] = x[I];
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    y[I] = s[63 - T];
  }
}
KERNEL(right_last_block_sums) {
  __shared__ bool is_last;
  y[I] = I;
  __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicAdd(x, 1) == 1;
  __syncthreads();
  if (is_last) x[T + 1] = ((volatile int*)y)[T] + ((volatile int*)y)[T + 64];
}
KERNEL(right_maximum_by_compare_and_swap) {
  int old = x[0], seen;
  do seen = old, old = atomicCAS(x, seen, max(seen, I));
  while (old != seen);
}
KERNEL(right_lock) {
  if (T != 0) return;
  while (atomicCAS(x, 0, 1) != 0) {
  }
  __threadfence();
  ((volatile int*)x)[1] += 1;
  __threadfence();
  atomicExch(x, 0);
}
KERNEL(right_tiles) {
  auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
  __shared__ int s[64];
  s[T] = x[I];
  tile.sync();
  y[I] = s[T ^ 7] + tile.shfl(x[I], 3);
}
KERNEL(right_malloc) {
  if (T != 0) return;
  volatile int* own = (int*)malloc(4 * n);
  own[n - 1] = n;
  y[I] = own[n - 1];
  free((void*)own);
}
KERNEL(right_counting_barrier) { y[I] = __syncthreads_count(x[I] % 3 == 0); }
