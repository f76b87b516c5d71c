// What C++ lets a kernel do, beyond arithmetic on arrays.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cstdio>
namespace cg = cooperative_groups;

struct Matrix { int rows; float scale; float* cells; short pads[3]; };
__device__ __noinline__ Matrix doubled(Matrix m, int i) {
    m.scale *= 2, m.rows += m.pads[i % 3];
    return m;
}
__global__ void by_value(Matrix m) {
    Matrix own = doubled(m, threadIdx.x);
    m.cells[threadIdx.x] = own.scale + own.rows + m.pads[threadIdx.x % 2];
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__global__ void recursion(int* x) { x[threadIdx.x] = fibonacci(x[threadIdx.x]); }

__device__ __noinline__ int bottomless(volatile int* x) { return *x ? 0 : 3 ^ 5 * bottomless(x); }
__global__ void endless_recursion(int* x) { x[1] = bottomless(x); }

struct Shape { __device__ virtual int area(int side) const = 0; };
struct Square : Shape { __device__ int area(int side) const override { return side * side; } };
struct Line : Shape { __device__ int area(int) const override { return 0; } };
__device__ int negated(int x) { return -x; }
__device__ int halved(int x) { return x / 2; }
__device__ int (*choices[2])(int) = {negated, halved};
__global__ void indirect(int* x) {
    Square square;
    Line line;
    const Shape* shapes[] = {&square, &square, &line};
    x[threadIdx.x] = choices[threadIdx.x % 2](shapes[threadIdx.x % 3]->area(x[threadIdx.x]));
}

__device__ __noinline__ void bump(int* p) { *p += 1; }
__global__ void generic(int* x, int* y) {
    __shared__ int shared[32];
    int local = 300, t = threadIdx.x;
    shared[t] = 200;
    int* places[] = {x + t, y + t, shared + t, &local};
    bump(places[t % 4]);
    x[t] = *places[t % 4];
}

__global__ void cases(int* x) {
    int& v = x[threadIdx.x];
    switch (v) {
        case 0: v = fibonacci(5); break;
        case 1: v = x[40];
        case 2: v += 7; break;
        case 3: return;
        case 4: v = x[41] * 2; break;
        case 5: v = x[42] - 2; break;
        default: v = -1;
    }
}

__constant__ float weights[2][3];
__device__ int launches = 10;
__device__ int* counter = &launches;
namespace filters {
__constant__ short offset = -3;
template <int N> __global__ void weigh(float* y) {
    y[threadIdx.x] = N * weights[threadIdx.x / 3][threadIdx.x % 3] + offset;
    if (threadIdx.x == 0) ++*counter;
}
}

__global__ void greet(const char* name) {
    printf("%s %d|%5.2f|%-4u|%#x|%lld|%c|%e 100%%\n", name, -int(threadIdx.x), 1.5f, 7u, 255, -1LL << 40, 'z', 1e-3);
}

extern "C" __global__ void place(int* out) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[block * blockDim.x * blockDim.y * blockDim.z + thread] = block * 1000 + __shfl_sync(~0u, thread, 0);
}

__global__ void shuffles(int* out, int width) {
    int t = threadIdx.x;
    out[t] = __shfl_sync(~0u, t, 3 * t, width);
    out[64 + t] = __shfl_up_sync(~0u, t, 3, width);
    out[128 + t] = __shfl_down_sync(~0u, t, 3, width);
    out[192 + t] = __shfl_xor_sync(~0u, t, 5, width);
}

__global__ void votes(const int* x, unsigned* out) {
    int t = threadIdx.x, v = x[t];
    unsigned mask = __ballot_sync(~0u, t % 32 < 20);
    out += 10 * t;
    out[0] = __syncthreads_count(v > 0), out[1] = __syncthreads_and(v > 0), out[2] = __syncthreads_or(v > 0);
    if (t % 32 >= 20) return;
    out[3] = __ballot_sync(mask, v > 0), out[4] = __any_sync(mask, v > 0), out[5] = __all_sync(mask, v > -9);
    out[6] = __match_any_sync(mask, v), out[7] = __reduce_add_sync(mask, v);
    out[8] = __reduce_min_sync(mask, v), out[9] = __reduce_max_sync(mask, unsigned(v));
}

__device__ __noinline__ int from_neighbour(int v) { return __shfl_xor_sync(~0u, v, 1); }
__global__ void meeting_from_two_branches(int* x) {
    __shared__ int s[32];
    int t = threadIdx.x;
    if (t % 2) {
        s[t] = from_neighbour(t);
        __syncwarp();
        x[t] = s[t - 1];
    } else {
        s[t] = 100 * __shfl_xor_sync(~0u, t, 1);
        __syncwarp();
        x[t] = -s[t + 1];
    }
}

__global__ void groups(int* out) {
    __shared__ int s[128];
    cg::thread_block block = cg::this_thread_block();
    auto tile = cg::tiled_partition<8>(block);
    auto wide = cg::tiled_partition<64>(block);
    int t = block.thread_rank();
    s[t] = t;
    tile.sync();
    out[t] = cg::reduce(tile, s[t ^ 7], cg::plus<int>());
    wide.sync();
    out[128 + t] = cg::reduce(wide, s[t ^ 63], cg::plus<int>());
    block.sync();
    if (t % 3 == 0) out[256 + t] = cg::coalesced_threads().thread_rank() + s[127 - t];
}

// The first warp hands four rounds of values to the second. The third takes no part.
__global__ void hand_over(int* out) {
    __shared__ int s[32];
    int t = threadIdx.x;
    for (int round = 0; round < 4 && t < 64; ++round) {
        if (t < 32) {
            s[t] = round * t;
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[t - 32] += s[t - 32];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
    __syncthreads();
}

__global__ void atomics(int* cells, int* found, float* sums, half* halves, unsigned long long* wide) {
    int t = threadIdx.x;
    found += 10 * t;
    found[0] = atomicAdd(cells, t), found[1] = atomicSub(cells + 1, 2), found[2] = atomicExch(cells + 2, t);
    found[3] = atomicMin(cells + 3, -t), found[4] = atomicMax(cells + 4, t), found[5] = atomicXor(cells + 5, t);
    found[6] = atomicInc((unsigned*)cells + 6, 9), found[7] = atomicDec((unsigned*)cells + 7, 9);
    found[8] = atomicCAS(cells + 8, t, t + 1), found[9] = atomicAdd(cells + 12 + t / 2, 1);
    atomicOr(cells + 9, 1 << t % 8), atomicAnd(cells + 10, ~(1 << t % 8));
    atomicAdd(sums + t % 2, 0.5f), atomicAdd(halves + t % 2, half(1)), atomicAdd(wide, 1ULL << 40);
}

__global__ void on_the_heap(int* x) {
    int* own = new int[threadIdx.x + 1];
    for (int i = 0; i <= threadIdx.x; ++i) own[i] = i;
    bump(own);
    x[threadIdx.x] = own[0] + own[threadIdx.x];
    delete[] own;
}

__global__ void hinted(const float4* __restrict__ x, float4* y) {
    float4 a = __ldg(x + threadIdx.x), b = __ldcs(x + threadIdx.x);
    asm volatile("prefetch.global.L2 [%0];" :: "l"(x + 1000));
    __stwt(y + threadIdx.x, make_float4(a.w, a.z, b.y, b.x));
}
