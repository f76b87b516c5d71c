// Lab 9: overlap copies and kernels with streams and pinned memory.
#include <stdio.h>

constexpr int STREAMS = 3, CHUNK = 700, N = STREAMS * CHUNK;

__global__ void collatz(const unsigned *start, int *steps, int offset) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= CHUNK) return;
  int count = 0;
  for (unsigned long long v = start[offset + i]; v != 1; count++) v = v % 2 ? 3 * v + 1 : v / 2;
  steps[offset + i] = count;
}

__global__ void longest(const int *steps, int *answer) {
  for (int i = threadIdx.x; i < N; i += blockDim.x) atomicMax(answer, steps[i]);
}

void CUDART_CB finished(void *flag) { *(int *)flag = 1; }

int main() {
  unsigned *start, *d_start;
  int *steps, *d_steps, *answer, *d_answer, called = 0;
  cudaMallocHost(&start, N * sizeof(unsigned));
  cudaHostAlloc((void **)&steps, N * sizeof(int), cudaHostAllocDefault);
  cudaHostAlloc((void **)&answer, sizeof(int), cudaHostAllocMapped);
  cudaHostGetDevicePointer(&d_answer, answer, 0);
  cudaMalloc(&d_start, N * sizeof(unsigned));
  cudaMalloc(&d_steps, N * sizeof(int));
  for (int i = 0; i < N; i++) start[i] = i + 1;
  *answer = 0;

  cudaStream_t stream[STREAMS];
  cudaEvent_t done[STREAMS];
  for (int s = 0; s < STREAMS; s++) {
    cudaStreamCreateWithFlags(&stream[s], cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&done[s], cudaEventDisableTiming);
    int at = s * CHUNK;
    cudaMemcpyAsync(d_start + at, start + at, CHUNK * 4, cudaMemcpyHostToDevice, stream[s]);
    collatz<<<(CHUNK + 127) / 128, 128, 0, stream[s]>>>(d_start, d_steps, at);
    cudaMemcpyAsync(&steps[at], &d_steps[at], CHUNK * 4, cudaMemcpyDeviceToHost, stream[s]);
    cudaEventRecord(done[s], stream[s]);
  }
  for (int s = 1; s < STREAMS; s++) cudaStreamWaitEvent(stream[0], done[s], 0);
  longest<<<1, 64, 0, stream[0]>>>(d_steps, d_answer);
  cudaLaunchHostFunc(stream[0], finished, &called);
  cudaStreamSynchronize(stream[0]);
  printf("27 takes %d steps, %d takes %d, the longest %d; called %d\n", steps[26], N, steps[N - 1],
         *answer, called);
  for (int s = 0; s < STREAMS; s++) cudaStreamDestroy(stream[s]), cudaEventDestroy(done[s]);
  cudaFreeHost(start), cudaFreeHost(steps), cudaFreeHost(answer);
  cudaFree(d_start), cudaFree(d_steps);
}
