// Project 4: k-means in two host threads, each with its own data and stream.
#include <cstdio>
#include <thread>

#define CLUSTERS 3
#define POINTS 600
#define DEFINE_CLEAR(type) \
  __global__ void clear(type *values) { values[threadIdx.x] = 0; }

DEFINE_CLEAR(int)
DEFINE_CLEAR(unsigned long long)

namespace {
__global__ void assign(const int *points, const int *centres, unsigned long long *sums, int *counts, int) {
  int p = points[blockIdx.x * blockDim.x + threadIdx.x], best = 0;
  for (int c = 1; c < CLUSTERS; c++)
    if (abs(p - centres[c]) < abs(p - centres[best])) best = c;
  atomicAdd(sums + best, p);
  atomicAdd(counts + best, 1);
}
__global__ void update(int *centres, const unsigned long long *sums, const int *counts) {
  centres[threadIdx.x] = sums[threadIdx.x] / max(counts[threadIdx.x], 1);
}
}  // namespace

void cluster(int spread, int *result) {
  int host[POINTS], *points, *centres, *counts;
  unsigned long long *sums;
  for (int i = 0; i < POINTS; i++) host[i] = i % 3 * spread + i * i % 97;
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaMallocAsync(&points, sizeof host, stream);
  cudaMallocAsync(&centres, CLUSTERS * sizeof(int), stream);
  cudaMallocAsync(&counts, CLUSTERS * sizeof(int), stream);
  cudaMallocAsync(&sums, CLUSTERS * sizeof(*sums), stream);
  cudaMemcpyAsync(points, host, sizeof host, cudaMemcpyHostToDevice, stream);
  cudaMemcpyAsync(centres, points, CLUSTERS * sizeof(int), cudaMemcpyDeviceToDevice, stream);
  for (int round = 0; round < 4; round++) {
    clear<<<1, CLUSTERS, 0, stream>>>(counts);
    clear<<<1, CLUSTERS, 0, stream>>>(sums);
    assign<<<POINTS / 100, 100, 0, stream>>>(points, centres, sums, counts, round);
    update<<<1, CLUSTERS, 0, stream>>>(centres, sums, counts);
  }
  cudaMemcpyAsync(result, centres, CLUSTERS * sizeof(int), cudaMemcpyDeviceToHost, stream);
  for (void *each : {(void *)points, (void *)centres, (void *)counts, (void *)sums}) cudaFreeAsync(each, stream);
  cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
}

int main() {
  int near[CLUSTERS], far[CLUSTERS];
  std::thread first(cluster, 40, near), second(cluster, 1000, far);
  first.join(), second.join();
  printf("%d %d %d\n%d %d %d\n", near[0], near[1], near[2], far[0], far[1], far[2]);
}
