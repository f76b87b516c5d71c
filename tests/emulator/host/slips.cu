// One slip for each argument. Then come some that are only warnings, and some that are none.
#include <string>

__constant__ float weights[4];
__device__ int counter;
struct Pair { float* values; char tag; };

__global__ void scale(float* x) {
  x[threadIdx.x] *= 2;  // kernel
}
__global__ void follow(const Pair* pair) {
  pair->values[0] = 1;  // follow
}
__global__ void fill(float* x) { x[threadIdx.x] = 1; }
__global__ void tag(Pair* pairs) { pairs[threadIdx.x].values = 0, pairs[threadIdx.x].tag = 1; }
__global__ void speak() { printf("from the kernel\n"); }
__device__ int twice(int n) { return 2 * n; }

float global[8];
int depth(int n) { volatile char room[1 << 16]; return room[0] + depth(n + 1); }  // recursion
#define ON(name) if (slip == #name)

int main(int, char** argv) {
  std::string slip = argv[1];
  float stack[8] = {}, *heap = (float*)calloc(8, 4), *d_x, *d_y, *managed, *pinned;
  Pair pair = {heap}, pairs[4], *d_pairs;
  cudaMalloc(&d_x, 32);
  cudaMalloc((void**)&d_y, 32);
  cudaMalloc(&d_pairs, sizeof pairs);
  cudaMallocManaged(&managed, 32);
  cudaMallocHost(&pinned, 32);
  cudaMemset(d_x, 0, 32);
  printf("before the slip\n");
  const auto in = cudaMemcpyHostToDevice, out = cudaMemcpyDeviceToHost;

  ON(heap_to_kernel) scale<<<1, 8>>>(heap);
  ON(stack_to_kernel) scale<<<1, 8>>>(stack);
  ON(global_to_kernel) scale<<<1, 8>>>(global);
  ON(symbol_to_kernel) scale<<<1, 4>>>(weights);
  ON(shallow_copy) cudaMemcpy(d_pairs, &pair, sizeof pair, in), follow<<<1, 1>>>(d_pairs);
  ON(kernel_overrun) scale<<<1, 9>>>(d_x);
  ON(kernel_after_free) cudaFree(d_x), scale<<<1, 8>>>(d_x);
  ON(kernel_after_reset) cudaDeviceReset(), scale<<<1, 8>>>(d_x);
  ON(kernel_reads_unwritten) scale<<<1, 8>>>(d_y);
  ON(kernel_reads_past_copy) cudaMemcpy(d_y, heap, 8, in), scale<<<1, 8>>>(d_y);
  ON(unwritten_is_copied) cudaMemcpy(d_x, d_y, 32, cudaMemcpyDeviceToDevice), scale<<<1, 8>>>(d_x);
  ON(prints_first) speak<<<1, 1>>>(), scale<<<1, 9>>>(d_x);

  ON(host_reads) printf("%f\n", d_x[3]);
  ON(host_writes) d_x[0] = 1;
  ON(host_memcpy) memcpy(heap, d_x, slip.size());
  ON(host_frees) free(d_x);
  ON(malloc_into_device) cudaMalloc(&d_pairs->values, 32);
  ON(copy_past_device) cudaMemcpy(d_x + 1, heap, 32, in);
  ON(copy_before_device) cudaMemcpy(heap, d_x - 1, 8, out);
  ON(copy_past_heap) cudaMemcpy(heap + 1, d_x, 32, out);
  ON(copy_past_new) cudaMemcpy(d_x, new float(8), 32, in);
  ON(copy_past_stack) cudaMemcpy(stack + 4, d_x, 32, out);
  ON(copy_into_pointer) cudaMemcpy(&heap, d_x, 32, out);
  ON(copy_past_global) cudaMemcpyAsync(global + 4, d_x, 32, out);
  ON(copy_past_symbol) cudaMemcpyToSymbol(weights, heap, 32);
  ON(copy_past_rows) cudaMemcpy2D(d_x, 16, heap, 8, 8, 3, in);
  ON(copy_to_null) cudaMemcpy(NULL, d_x, 32, out);
  ON(copy_to_literal) cudaMemcpy((void*)"constant", d_x, 4, out);
  ON(memset_past) cudaMemset(d_x, 0, 33);
  ON(memset_host) cudaMemset(heap, 0, 32);
  ON(wrong_kind) cudaMemcpy(heap, d_x, 32, in);
  ON(swapped) cudaMemcpy(d_x, heap, 32, out);
  ON(address_of_pointer) cudaMemcpy(&d_x, heap, 8, in);
  ON(copy_to_stand_in) cudaMemcpy(weights, heap, 16, in);
  ON(copy_after_free) cudaFree(d_x), cudaMemcpy(heap, d_x, 32, out);
  ON(managed_after_free) cudaFree(managed), managed[0] = 1;
  ON(managed_overrun) managed[20000] = 1;
  ON(double_free) cudaFree(d_x), cudaFree(d_x);
  ON(free_host_pointer) cudaFree(heap);
  ON(free_inside) cudaFree(d_x + 1);
  ON(free_pinned) cudaFree(pinned);
  ON(copy_unwritten) cudaMemcpy(heap, d_y, 32, out);
  ON(null_pointer) pair.values = 0, pair.values[1] = 1;
  ON(no_brackets) fill(d_x);
  ON(device_function) twice(1);
  ON(recursion) depth(0);

  ON(copy_half_written) fill<<<1, 4>>>(d_y), cudaMemcpy(heap, d_y, 32, out);
  ON(does_not_wait) fill<<<1, 8>>>(managed), printf("%g\n", managed[2]);
  ON(too_many_threads) fill<<<1, 2000>>>(d_x);
  ON(address_of_symbol) cudaMemcpyToSymbol(&counter, heap, 4);
  ON(leak) for (int i = 0; i < 3; i++) cudaMalloc(&pair.values, 1000);

  ON(padding) tag<<<1, 4>>>(d_pairs), cudaMemcpy(pairs, d_pairs, sizeof pairs, out);
  ON(unused_host_pointer) pair.values = heap, cudaMemcpy(d_pairs, &pair, sizeof pair, in);
  ON(other_half) fill<<<1, 4>>>(managed), managed[6] = 1;
  ON(pinned_to_kernel) memset(pinned, 0, 32), scale<<<1, 8>>>(pinned);
  ON(managed_either_way) cudaMemcpy(managed, d_x, 32, out), cudaMemcpy(managed, heap, 32, in);
  ON(nothing_copied) cudaMemcpy(NULL, NULL, 0, in);
  ON(fails) exit(7);
  ON(aborts) fflush(stdout), abort();

  cudaFree(d_x), cudaFree(d_y), cudaFree(d_pairs), cudaFree(managed), cudaFreeHost(pinned);
}
