// Correct kernels, written as courses and samples write them.

__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void reduce(const float* x, float* sums, int n) {
    extern __shared__ float partial[];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    partial[t] = i < n ? x[i] : 0;
    __syncthreads();
    for (int step = blockDim.x / 2; step > 0; step /= 2) {
        if (t < step) partial[t] += partial[t + step];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = partial[0];
}

__global__ void reduce_interleaved(const float* x, float* sums) {
    __shared__ float partial[64];
    int t = threadIdx.x;
    partial[t] = x[blockIdx.x * 64 + t];
    __syncthreads();
    for (int step = 1; step < 64; step *= 2) {
        if (2 * step * t < 64) partial[2 * step * t] += partial[2 * step * t + step];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = partial[0];
}

__global__ void reduce_volatile(const float* x, float* sums) {
    __shared__ float partial[64];
    int t = threadIdx.x;
    partial[t] = x[blockIdx.x * 64 + t];
    __syncthreads();
    if (t < 32) {
        volatile float* v = partial;
        for (int step = 32; step > 0; step /= 2) v[t] += v[t + step];
    }
    if (t == 0) sums[blockIdx.x] = partial[0];
}

// The block that finishes last adds up what the others left.
__device__ unsigned finished;
__global__ void reduce_in_one_pass(const int* x, int* sums) {
    __shared__ int total;
    __shared__ bool is_last;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, x[blockIdx.x * blockDim.x + threadIdx.x]);
    __syncthreads();
    if (threadIdx.x == 0) {
        sums[blockIdx.x] = total;
        __threadfence();
        is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
        total = 0;
    }
    __syncthreads();
    if (is_last) {
        for (int b = threadIdx.x; b < gridDim.x; b += blockDim.x) atomicAdd(&total, sums[b]);
        __syncthreads();
        if (threadIdx.x == 0) sums[0] = total;
    }
}

__global__ void scan(int* x) {
    __shared__ int rows[2][128];
    int t = threadIdx.x, from = 0;
    rows[0][t] = x[blockIdx.x * 128 + t];
    __syncthreads();
    for (int step = 1; step < 128; step *= 2, from ^= 1) {
        rows[from ^ 1][t] = rows[from][t] + (t >= step ? rows[from][t - step] : 0);
        __syncthreads();
    }
    x[blockIdx.x * 128 + t] = rows[from][t];
}

template <int PAD>
__global__ void transpose(const float* in, float* out, int n) {
    __shared__ float tile[32][32 + PAD];
    for (int row = threadIdx.y; row < 32; row += 8)
        tile[row][threadIdx.x] = in[(blockIdx.y * 32 + row) * n + blockIdx.x * 32 + threadIdx.x];
    __syncthreads();
    for (int row = threadIdx.y; row < 32; row += 8)
        out[(blockIdx.x * 32 + row) * n + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][row];
}
template __global__ void transpose<0>(const float*, float*, int);
template __global__ void transpose<1>(const float*, float*, int);

__global__ void transpose_directly(const float* in, float* out, int n) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
    out[x * n + y] = in[y * n + x];
}

__global__ void histogram(const unsigned char* x, unsigned* bins, int n) {
    __shared__ unsigned own[256];
    for (int b = threadIdx.x; b < 256; b += blockDim.x) own[b] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&own[x[i]], 1);
    __syncthreads();
    for (int b = threadIdx.x; b < 256; b += blockDim.x) atomicAdd(&bins[b], own[b]);
}

template <typename Join>
__device__ float across_block(float value, float neutral, Join join) {
    __shared__ float of_warp[32];
    for (int step = 16; step; step /= 2) value = join(value, __shfl_xor_sync(~0u, value, step));
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x < 32) {
        value = threadIdx.x < blockDim.x / 32 ? of_warp[threadIdx.x] : neutral;
        for (int step = 16; step; step /= 2) value = join(value, __shfl_down_sync(~0u, value, step));
        if (threadIdx.x == 0) of_warp[0] = value;
    }
    __syncthreads();
    return of_warp[0];
}

__global__ void softmax(const float* x, float* y, int n) {
    x += blockIdx.x * n, y += blockIdx.x * n;
    float top = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) top = fmaxf(top, x[i]);
    top = across_block(top, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += expf(x[i] - top);
    sum = across_block(sum, 0, [](float a, float b) { return a + b; });
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = expf(x[i] - top) / sum;
}

__global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
    float sum = 0;
    for (int k = 0; k < n; k += 16) {
        left[y][x] = row < n && k + x < n ? a[row * n + k + x] : 0;
        right[y][x] = col < n && k + y < n ? b[(k + y) * n + col] : 0;
        __syncthreads();
        for (int i = 0; i < 16; ++i) sum += left[y][i] * right[i][x];
        __syncthreads();
    }
    if (row < n && col < n) c[row * n + col] = sum;
}

// Surplus threads leave before the barrier.
__global__ void reverse(int* x, int n) {
    __shared__ int copy[128];
    if (threadIdx.x >= n) return;
    copy[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = copy[n - 1 - threadIdx.x];
}

// The compiler merges the two stores, so these surplus threads seem to skip the barrier.
__global__ void reverse_and_clear(int* x, int n) {
    __shared__ int copy[128];
    int t = threadIdx.x;
    if (t < n) {
        copy[t] = x[t];
        __syncthreads();
        x[t] = copy[n - 1 - t];
    } else {
        x[t] = 0;
    }
}

__global__ void leave_in_turn(int* x) {
    for (int round = 0;; ++round) {
        if (round == x[threadIdx.x]) {
            x[threadIdx.x] = -round;
            return;
        }
        __syncthreads();
    }
}

__global__ void sort_in_place(int* x) {
    x += blockIdx.x * blockDim.x;
    for (int size = 2; size <= blockDim.x; size *= 2)
        for (int gap = size / 2; gap; gap /= 2) {
            int i = threadIdx.x, j = i ^ gap;
            if (j > i && (x[i] > x[j]) == ((i & size) == 0)) {
                int held = x[i];
                x[i] = x[j], x[j] = held;
            }
            __syncthreads();
        }
}

__global__ void any_negative(const float* x, int* found) {
    if (x[blockIdx.x * blockDim.x + threadIdx.x] < 0) *found = 1;
}

__global__ void count_under_lock(int* lock, int* count) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *count += 1;
    __threadfence();
    atomicExch(lock, 0);
}

__global__ void largest(const float* x, float* top) {
    float mine = x[blockIdx.x * blockDim.x + threadIdx.x];
    int seen = *(int*)top, expected;
    do {
        expected = seen;
        seen = atomicCAS((int*)top, expected, __float_as_int(fmaxf(mine, __int_as_float(seen))));
    } while (seen != expected);
}

// Each block waits for the one before it.
__global__ void chain(volatile int* ready, int* totals) {
    int b = blockIdx.x;
    if (b) while (!ready[b - 1]) {}
    __threadfence();
    totals[b] = b + (b ? totals[b - 1] : 0);
    __threadfence();
    ready[b] = 1;
}

__global__ void neighbours_bytes(char* x) {
    __shared__ char own[64];
    own[threadIdx.x] = x[threadIdx.x];
    __syncwarp();
    x[threadIdx.x] = own[threadIdx.x ^ 1];
}

__global__ void gather(const float* x, float* y, int stride, int first) {
    y[threadIdx.x] = x[first + threadIdx.x * stride];
}

template <typename T>
__global__ void shared_stride(T* y, int stride) {
    __shared__ T cells[1024];
    for (int i = threadIdx.x; i < 1024; i += 32) cells[i] = y[0];
    __syncthreads();
    y[threadIdx.x] = cells[threadIdx.x * stride];
}
template __global__ void shared_stride<char>(char*, int);
template __global__ void shared_stride<float>(float*, int);
template __global__ void shared_stride<double>(double*, int);
template __global__ void shared_stride<float4>(float4*, int);

__global__ void uneven_work(const int* rounds, int* y) {
    int value = 1;
    for (int i = 0; i < rounds[threadIdx.x]; ++i) value = __builtin_expect(value % 7 == 3, 0) ? value / rounds[0] : 5 * value % 1001;
    y[threadIdx.x] = __activemask() + (value < 0);
}
