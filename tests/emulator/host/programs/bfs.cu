// Lab 10: breadth-first search of a sparse graph, whose struct is copied deeply to the device.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  int vertices;
  int *starts, *neighbours;
} Graph;

__global__ void expand(const Graph *g, int *level, const int *frontier, int size, int *next, int *nextSize, int depth) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  for (int e = g->starts[frontier[i]]; e < g->starts[frontier[i] + 1]; e++) {
    int v = g->neighbours[e];
    if (atomicCAS(&level[v], -1, depth) == -1) next[atomicAdd(nextSize, 1)] = v;
  }
}

int *upload(const int *from, int count) {
  int *to;
  cudaMalloc((void **)&to, count * sizeof(int));
  if (from) cudaMemcpy(to, from, count * sizeof(int), cudaMemcpyHostToDevice);
  return to;
}

int main() {
  const int V = 500;
  int starts[V + 1] = {0}, *neighbours = (int *)calloc(4 * V, sizeof(int)), zero = 0;
  for (int v = 0; v < V; v++) {
    starts[v + 1] = starts[v] + 1 + rand() % 4;
    for (int e = starts[v]; e < starts[v + 1]; e++) neighbours[e] = rand() % V;
  }
  Graph g = {V, upload(starts, V + 1), upload(neighbours, starts[V])}, *d_g;
  cudaMalloc((void **)&d_g, sizeof g);
  cudaMemcpy(d_g, &g, sizeof g, cudaMemcpyHostToDevice);
  int *level = upload(NULL, V), *queues[2] = {upload(NULL, V), upload(NULL, V)}, *count = upload(NULL, 1);
  cudaMemset(level, -1, V * sizeof(int));
  cudaMemset(level, 0, sizeof(int));
  cudaMemcpy(queues[0], &zero, sizeof zero, cudaMemcpyHostToDevice);
  for (int depth = 1, size = 1; size > 0; depth++) {
    cudaMemset(count, 0, sizeof(int));
    expand<<<(size + 31) / 32, 32>>>(d_g, level, queues[~depth & 1], size, queues[depth & 1], count, depth);
    cudaMemcpy(&size, count, sizeof size, cudaMemcpyDeviceToHost);
    printf("depth %d: %d\n", depth, size);
  }
  cudaDeviceReset();
  return 0;
}
