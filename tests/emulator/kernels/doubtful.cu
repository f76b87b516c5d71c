// Each kernel loads a value that may be garbage. With slip = 0 it drops the value, and is right.
// With slip = 1 one more thread uses it. All run as 2 blocks of 64 threads, on 128 integers, with n
// = 50.
#include <mma.h>
#define T threadIdx.x
#define I int(blockIdx.x * 64 + T)
#define KERNEL(name) __global__ void name(int* x, int n, int slip)
#define PARTLY_SET(s)     \
  __shared__ int s[66];   \
  if (T < n) s[T] = x[I]; \
  __syncthreads()

KERNEL(unset_in_idle_threads) {
  PARTLY_SET(s);
  int sum = 0;
  for (int pass = 0; pass < n / 25; ++pass) {
    sum += s[T] + s[T + 1] * pass;
    __syncthreads();
  }
  if (T < n - 1 + slip) x[I] = sum;
}
KERNEL(unset_through_shared) {
  PARTLY_SET(s);
  __shared__ int other[64];
  other[63 - T] = s[T] + 1;
  __syncthreads();
  if (63 - T < n + slip) x[I] = other[T];
}
KERNEL(unset_through_a_shuffle) {
  PARTLY_SET(s);
  const int next = __shfl_down_sync(~0u, s[T], 1);
  if (T < n - 1 + slip) x[I] = next;
}
__device__ __noinline__ int twice(int value) { return 2 * value; }
KERNEL(unset_through_a_call) {
  PARTLY_SET(s);
  const int kept = s[T], doubled = twice(s[T + 1]);
  if (T < n - 1 + slip) x[I] = kept + doubled;
}
KERNEL(unset_as_an_index) {
  PARTLY_SET(s);
  const int index = ((volatile int*)s)[T];
  if (T < n + slip) atomicAdd(x + 128 + index % 8, 1);
}
KERNEL(unset_as_a_condition) {
  PARTLY_SET(s);
  const int value = ((volatile int*)s)[T];
  if (T < n + slip && value > 1000) x[I] = 0;
}
KERNEL(unset_in_print) {
  PARTLY_SET(s);
  const int value = ((volatile int*)s)[T];
  if (I == n - 1 + slip) printf("%d\n", value);
}
KERNEL(unset_local_array) {
  int own[64];
  for (int i = 0; i < n; ++i) own[i] = i;
  const int value = ((volatile int*)own)[T];
  if (T < n + slip) x[I] = value;
}
__device__ __noinline__ int scratch(int filled, int at) {
  int own[64];
  for (int i = 0; i < filled; ++i) own[i] = i;
  return own[at];
}
KERNEL(unset_though_an_earlier_call_set_it) { x[I] = scratch(n, T % n) + scratch(n - slip, T % n); }

KERNEL(race_on_a_clamped_index) {
  int value = x[min(I, 2 * n - 1)];
  asm volatile("" : "+r"(value));
  if (I == 0) printf("once\n");
  if (I < 2 * n + slip) x[I] = value + 1;
}
KERNEL(race_in_every_round) {
  __shared__ int s[64];
  s[T] = x[I];
  for (int round = 0; round < n / 10; ++round) {
    __syncthreads();
    int value = s[min(T, n - 1)];
    asm volatile("" : "+r"(value));
    if (T < n + (round == 3) * slip) s[T] = value + 1;
    atomicAdd(x + 128, 1);
  }
  __syncthreads();
  x[I] = s[T];
}

KERNEL(unset_half_of_a_pair) {
  __shared__ __align__(4) half s[64];
  if (T < n - 1) s[T] = x[I];
  __syncthreads();
  if (2 * T >= n) return;
  const half2 pair = __hmul2(((half2*)s)[T], ((half2*)s)[T]);
  x[64 * blockIdx.x + 2 * T] = __low2float(pair);
  if (2 * T + 1 < n - 1 + slip) x[64 * blockIdx.x + 2 * T + 1] = __high2float(pair);
}
KERNEL(unset_bytes_of_a_word) {
  __shared__ __align__(4) unsigned char s[64];
  if (T < n) s[T] = x[I];
  __syncthreads();
  const unsigned word = ((unsigned*)s)[T / 4];
  if (T < n + slip) x[I] = word >> T % 4 * 8 & 255;
}
KERNEL(unset_in_a_branch_that_only_computes) {
  PARTLY_SET(s);
  int best = 0, score = 0;
  for (int pass = 0; pass < n / 20; ++pass) {
    if (s[T] - pass > best) best = s[T], score = 9 * sinf(best);
    __syncthreads();
  }
  if (T < n + slip) x[I] = score;
}
KERNEL(unset_rows_of_a_matrix) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half a[256], b[256];
  __shared__ __align__(32) float c[256];
  for (int i = T; i < 256; i += 64) {
    if (i / 16 < n / 16) a[i] = 1;
    b[i] = 2;
  }
  __syncthreads();
  if (T < 32) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, b, 16);
    mma_sync(sums, left, right, sums);
    store_matrix_sync(c, sums, 16, mem_row_major);
  }
  __syncthreads();
  if (T < n / 16 * 16 + slip) x[I] = c[T];
}
