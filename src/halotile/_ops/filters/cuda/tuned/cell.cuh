// What is summed, and how it is read from an array and rounded for one.
//
//   -DINPUT, -DOUTPUT   element types, such as uint8 or float32; `Cell` between a blur's passes
//   -DSUM               float32 or float64
//   -DOMIT              1 leaves out NaN cells, and ghost cells whose weight is 0
//   -DSKIP_ZEROS        1 lets a weight of zero hide the NaN or Inf under it
//   -DTRUNCATE          1 casts to an integer result as C does, and 0 rounds and saturates
//
// The kernels combine cells through `Cell::add` alone, starting from `Cell{}`.
#pragma once
#ifndef INPUT
#define INPUT float32
#endif
#ifndef OUTPUT
#define OUTPUT float32
#endif
#ifndef SUM
#define SUM float32
#endif
#ifndef OMIT
#define OMIT 0
#endif
#ifndef SKIP_ZEROS
#define SKIP_ZEROS 0
#endif
#ifndef TRUNCATE
#define TRUNCATE 0
#endif
#include "../../../../_cuda/elements.cuh"

using Sum = SUM;

#if OMIT
// A weighted sum of cells, with the weight of those that were present.
struct alignas(2 * sizeof(Sum)) Cell {
  Sum value, used;
  __device__ static Cell of(Sum value, Sum used) { return {value, used}; }
  __device__ void add(Sum weight, Cell cell) {
    value = fma(weight, cell.value, value);
    used = fma(weight, cell.used, used);
  }
};
#else
struct Cell {
  Sum value;
  __device__ static Cell of(Sum value, Sum) { return {value}; }
  __device__ void add(Sum weight, Cell cell) { value = fma(weight, cell.value, value); }
};
#endif

constexpr int VECTOR = 16 / sizeof(Cell);  // cells in the widest load

__device__ __forceinline__ bool counts(Sum weight) { return !SKIP_ZEROS || weight != 0; }

template <class T> __device__ __forceinline__ Cell cell_of(T element) {
  if constexpr (same<T, Cell>) {
    return element;
  } else {
    const Sum value = convert<Sum>(element);
    return OMIT && value != value ? Cell{} : Cell::of(value, 1);
  }
}

// Toward zero. What does not fit in 32 or 64 bits saturates, and a narrower type then wraps.
template <class Integer> __device__ __forceinline__ Integer truncated(Sum value) {
  if constexpr (same<Integer, bool>) {
    return value != 0;
  } else if constexpr (Integer(-1) < 0) {
    return sizeof(Integer) == 8 ? Integer(int64(value)) : Integer(int32(value));
  } else {
    const Integer size = sizeof(Integer) == 8 ? uint64(fabs(value)) : uint32(fabs(value));
    return value >= 0 ? size : -size;
  }
}

template <class T> __device__ __forceinline__ T element_of(Cell sum) {
  constexpr bool is_float =
      same<T, float64> || same<T, float32> || same<T, float16> || same<T, bfloat16>;
  if constexpr (same<T, Cell>) {
    return sum;
  } else if constexpr (TRUNCATE && !is_float) {
    return truncated<T>(sum.value);
  } else if constexpr (same<T, uint8> && same<Sum, float32>) {
    unsigned rounded;
    asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(rounded) : "f"(float(sum.value)));
    return rounded;
  } else {
    return convert<T>(sum.value);
  }
}

// Copies N cells that start on a multiple of PACK, so many at a time.
template <int N, int PACK, class T>
__device__ __forceinline__ void read_cells(Cell* cells, const T* from) {
#pragma unroll
  for (int first = 0; first < N; first += PACK) {
    const auto pack = *reinterpret_cast<const Pack<T, PACK>*>(from + first);
#pragma unroll
    for (int i = 0; i < PACK; i++)
      if (first + i < N) cells[first + i] = cell_of(pack.at[i]);
  }
}

template <int N, int PACK, class T>
__device__ __forceinline__ void write_cells(T* to, const Cell* cells) {
#pragma unroll
  for (int first = 0; first < N; first += PACK) {
    Pack<T, PACK> pack;
#pragma unroll
    for (int i = 0; i < PACK; i++) pack.at[i] = element_of<T>(cells[first + i]);
    *reinterpret_cast<Pack<T, PACK>*>(to + first) = pack;
  }
}
