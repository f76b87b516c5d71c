// Each kernel has one fault, on the line that names its kind. All run as 2 blocks of 64 threads on
// an array of 128 integers, 0 to 127.
#include <assert.h>
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define T threadIdx.x
__constant__ int table[4];

__device__ int element(const int* x, int i) {
    return x[i];  // out-of-bounds: in_a_helper
}
__global__ void in_a_helper(int* x) { atomicAdd(x + I, element(x + 128, 0)); }

__global__ void past_the_end(int* x) {
    x[I + 1] = 0;  // out-of-bounds: past_the_end
}
__global__ void before_the_start(int* x) {
    x[int(I) - 1] = 0;  // out-of-bounds: before_the_start
}
__global__ void far_away(int* x) {
    x[(long long)I << 45] = 0;  // out-of-bounds: far_away
}
__global__ void null_pointer(int* x) {
    *(int*)(size_t)x[0] = 1;  // out-of-bounds: null_pointer
}
__global__ void into_the_next_shared_array(int* x) {
    __shared__ int a[64], b[64];
    b[T] = T;
    a[T + 1] = T;  // out-of-bounds: into_the_next_shared_array
    __syncthreads();
    x[I] = a[T] + b[T];
}
__global__ void no_dynamic_memory(int* x) {
    extern __shared__ int dynamic[];
    dynamic[T] = x[I];  // out-of-bounds: no_dynamic_memory
}
__global__ void past_a_local_array(int* x) {
    int own[8] = {1, 2, 3};
    own[T % 8] = T;
    x[I] = own[x[I] % 9];  // out-of-bounds: past_a_local_array
}
__global__ void past_a_constant(int* x) {
    x[I] = table[T % 5];  // out-of-bounds: past_a_constant
}
__global__ void after_free(int* x) {
    volatile int* own = (int*)malloc(8);
    free((void*)own);
    x[I] = own[0];  // out-of-bounds: after_free
}

__global__ void shifted_vector(int* x) {
    *(int4*)(x + 1) = make_int4(1, 2, 3, 4);  // misaligned: shifted_vector
}
__global__ void shifted_shared(int* x) {
    __shared__ char bytes[512];
    *(volatile int*)(bytes + 5 * T) = x[I];  // misaligned: shifted_shared
}

__global__ void read_after_write(int* x) {
    __shared__ int s[64];
    s[T] = x[I];
    x[I] = s[63 - T];  // race: read_after_write
}
__global__ void write_after_read(int* x) {
    __shared__ int s[64];
    s[T] = x[I];
    __syncthreads();
    x[I] = s[63 - T];
    s[T] = 0;  // race: write_after_read
}
__global__ void after_a_broadcast(int* x) {
    __shared__ int s;
    if (T == 0) s = x[I];
    __syncthreads();
    x[I] = s;
    __syncwarp();
    if (T == 63) s = 0;  // race: after_a_broadcast
}
__global__ void scratch_used_again(int* x) {
    __shared__ int s[64];
    s[T] = x[I];
    __syncthreads();
    int first = s[0], sum = 0;
    for (int i = T; i < 200; i += 64) sum += first / (i + 1);
    s[T] = sum;  // race: scratch_used_again
    __syncthreads();
    x[I] = s[0];
}
__global__ void read_long_ago(int* x) {
    __shared__ int s[64];
    s[T] = x[I];
    __syncthreads();
    int sum = s[63 - T];
    for (int i = 0; i < 300; ++i) sum += ((volatile int*)s)[T];
    s[T] = x[I] = sum;  // race: read_long_ago
}
__global__ void within_a_warp(int* x) {
    __shared__ int s[64];
    s[T] = x[I];
    x[I] = s[T ^ 1];  // race: within_a_warp
}
__global__ void too_narrow_a_sync(int* x) {
    __shared__ int s[64];
    s[T] = x[I];
    __syncwarp(0xFFFF << (T & 16));
    x[I] = s[T ^ 16];  // race: too_narrow_a_sync
}
__global__ void fence_for_a_barrier(int* x) {
    __shared__ int s[64];
    s[T] = x[I];
    __threadfence_block();
    x[I] = s[63 - T];  // race: fence_for_a_barrier
}
__global__ void counting_before_clearing(int* x) {
    __shared__ int bins[64];
    bins[T] = 0;
    atomicAdd(bins + x[I] % 7, 1);  // race: counting_before_clearing
}
__global__ void reading_while_counting(int* x) {
    __shared__ int bins[64];
    bins[T] = 0;
    __syncthreads();
    atomicAdd(bins + x[I] % 7, 1);
    x[I] = bins[T];  // race: reading_while_counting
}
__global__ void shift_in_place(int* x) {
    int next = x[I ^ 1];
    x[I] = next;  // race: shift_in_place
}
__global__ void one_address(int* x) {
    x[blockIdx.x] = T;  // race: one_address
}
__global__ void blocks_disagree(int* x) {
    if (T == 0) x[0] = blockIdx.x;  // race: blocks_disagree
}
__global__ void blocks_disagree_later(int* x) {
    if (I == 0) x[0] = 1;
    __syncthreads();
    if (I == 64) x[0] = 2;  // race: blocks_disagree_later
}
__global__ void barrier_across_blocks(int* x) {
    int other = x[I ^ 64];
    __syncthreads();
    x[I] = other;  // race: barrier_across_blocks
}

__global__ void half_filled(int* x) {
    __shared__ int s[128];
    s[T] = x[I];
    __syncthreads();
    x[I] = s[T + 1];  // uninitialized: half_filled
}
__global__ void never_cleared(int* x) {
    __shared__ int total;
    atomicAdd(&total, x[I]);  // uninitialized: never_cleared
}

__global__ void barrier_in_a_branch(int* x) {
    if (T < 40) {
        x[I] = 1;
        __syncthreads();  // barrier: barrier_in_a_branch
    }
    __syncthreads();
    x[I] += T;
}
__global__ void barrier_skipped(int* x) {
    if (T < 16) __syncthreads();  // barrier: barrier_skipped
    x[I] = T;
}
__global__ void barrier_in_a_ragged_loop(int* x) {
    int sum = 0;
    for (int i = T; i < 100; i += 64) {
        sum += x[I] * i;
        __syncthreads();  // barrier: barrier_in_a_ragged_loop
    }
    x[I] = sum;
}
__global__ void shuffle_in_a_branch(int* x) {
    if (T < 16) x[I] = __shfl_down_sync(~0u, x[I], 1);  // barrier: shuffle_in_a_branch
    __syncthreads();
}
__global__ void outside_its_mask(int* x) {
    x[I] = __shfl_down_sync(0xFF, x[I], 1);  // barrier: outside_its_mask
}

__global__ void failed_assertion(int* x) {
    assert(x[I] != 70);  // assert: failed_assertion
}
__global__ void trapped(int* x) {
    if (x[I] == 3) __trap();  // assert: trapped
}

__global__ void endless(volatile int* x) {
    while (x[0] == 0) {}  // timeout: endless
}
