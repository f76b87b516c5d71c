// Programmatic dependent launch, for a `Launch` that `overlaps`. Before sm_90 these do nothing.
#pragma once

// Nothing in global memory may be touched before this. Loads through the read-only path (__ldg, or
// a const __restrict__ pointer) may be moved above it by the compiler.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this or ended, the next kernel's blocks may start, up to their wait.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
