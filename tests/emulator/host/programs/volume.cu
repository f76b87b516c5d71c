// Lab 6: a seven-point stencil on a pitched volume.
#include <stdio.h>

const int NX = 20, NY = 9, NZ = 6;

__device__ int &at(cudaPitchedPtr p, int x, int y, int z) {
  return ((int *)((char *)p.ptr + (z * p.ysize + y) * p.pitch))[x];
}

__global__ void laplace(cudaPitchedPtr in, cudaPitchedPtr out) {
  int x = threadIdx.x + 1, y = threadIdx.y + 1, z = blockIdx.z + 1;
  at(out, x, y, z) = at(in, x - 1, y, z) + at(in, x + 1, y, z) + at(in, x, y - 1, z) + at(in, x, y + 1, z) +
                     at(in, x, y, z - 1) + at(in, x, y, z + 1) - 6 * at(in, x, y, z);
}

int main() {
  int cells[NZ][NY][NX];
  for (int z = 0; z < NZ; z++)
    for (int y = 0; y < NY; y++)
      for (int x = 0; x < NX; x++) cells[z][y][x] = x * x * y + z * z * z;
  cudaExtent extent = make_cudaExtent(NX * sizeof(int), NY, NZ);
  cudaPitchedPtr in, out, host = make_cudaPitchedPtr(cells, NX * sizeof(int), NX, NY);
  cudaMalloc3D(&in, extent);
  cudaMalloc3D(&out, extent);
  cudaMemset3D(out, 0, extent);
  cudaMemcpy3DParms copy = {0};
  copy.srcPtr = host, copy.dstPtr = in, copy.extent = extent, copy.kind = cudaMemcpyHostToDevice;
  cudaMemcpy3D(&copy);
  laplace<<<dim3(1, 1, NZ - 2), dim3(NX - 2, NY - 2)>>>(in, out);
  copy.srcPtr = out, copy.dstPtr = host, copy.kind = cudaMemcpyDeviceToHost;
  copy.srcPos = copy.dstPos = make_cudaPos(0, 0, 2);
  copy.extent.depth = 3;
  printf("%s\n", cudaGetErrorString(cudaMemcpy3D(&copy)));
  for (int z = 0; z < NZ; z++, printf("\n"))
    for (int y = 0; y < NY; y++) printf("%5d", cells[z][y][7]);
  cudaFree(in.ptr);
  cudaFree(out.ptr);
}
