// With -DSLIP=0 these are correct, although the compiler adds loads that are not in the source. With
// -DSLIP=1 one more thread really uses the value. All run as one block of 64 threads, with n = 2.
#define T threadIdx.x

__global__ void unrolled_past_the_end(int* x, int n) {
    __shared__ int s[8];
    if (T < n) s[T] = x[T];
    __syncthreads();
    int sum = 0;
    for (int i = 0; i < 8; ++i) sum += i < n + SLIP ? s[i] : 0;
    x[T] = sum;
}

__global__ void never_needed(int* x, int n) {
    __shared__ int s;
    if (n > 2 && T == 0) s = x[9];
    __syncthreads();
    x[T] = n + SLIP > 2 && s > 0 ? 3 : 4;
}

__global__ void one_cell_for_each_warp(int* x, int n) {
    __shared__ int s[2];
    if (T == 0) s[0] = x[0];
    if (T == 32) s[1] = x[32];
    __syncwarp();
    x[T] = T < 32 + SLIP ? s[0] : s[1] + 1;
}

__global__ void one_thread_sums(int* x, int n) {
    __shared__ int sum;
    if (T == 0) sum = 0;
    __syncthreads();
    for (int i = 0; i < n; ++i)
        if (T == 0) sum += x[64 + i];
    x[T] = T <= SLIP ? sum : 1;
}

struct Best { double value; int index; };
__global__ void copies_padding(int* x, int n) {
    __shared__ Best s[64];
    s[T].value = x[T];
    if (!SLIP) s[T].index = T;
    __syncthreads();
    if (T == 0) *(Best*)x = s[n];
}
