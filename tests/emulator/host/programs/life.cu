// Project 3: the game of life in one cooperative launch, with a grid-wide barrier for each step.
#include <cooperative_groups.h>
#include <cstdio>
using namespace cooperative_groups;

constexpr int SIZE = 16;

__global__ void life(bool *now, bool *next, int steps) {
  grid_group grid = this_grid();
  int x = grid.thread_rank() % SIZE, y = grid.thread_rank() / SIZE;
  while (steps--) {
    int around = -now[y * SIZE + x];
    for (int dy = -1; dy <= 1; dy++)
      for (int dx = -1; dx <= 1; dx++) around += now[(y + dy + SIZE) % SIZE * SIZE + (x + dx + SIZE) % SIZE];
    next[y * SIZE + x] = around == 3 || (around == 2 && now[y * SIZE + x]);
    grid.sync();
    bool *old = now;
    now = next, next = old;
  }
}

int main() {
  bool cells[SIZE][SIZE] = {}, *a, *b;
  cells[0][1] = cells[1][2] = cells[2][0] = cells[2][1] = cells[2][2] = true;
  cudaMalloc(&a, sizeof cells);
  cudaMalloc(&b, sizeof cells);
  cudaMemcpy(a, cells, sizeof cells, cudaMemcpyHostToDevice);
  int steps = 12;
  void *args[] = {&a, &b, &steps};
  puts(cudaGetErrorName(cudaLaunchCooperativeKernel((void *)life, 100000, 64, args)));
  puts(cudaGetErrorName(cudaLaunchCooperativeKernel((void *)life, 4, 64, args)));
  cudaMemcpy(cells, a, sizeof cells, cudaMemcpyDeviceToHost);
  for (int y = 0; y < 8; y++, puts(""))
    for (int x = 0; x < SIZE; x++) putchar(cells[y][x] ? '#' : '.');
  cudaFree(a);
  cudaFree(b);
}
