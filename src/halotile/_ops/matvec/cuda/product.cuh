// What the matrix-vector kernels share: their types, their parameters, and where a sum goes.
//
//   -DMATRIX   the matrix's element type: float16, bfloat16, float32, float64, or an integer
//   -DVECTOR   that of x
//   -DSUM      float32 or float64
//   -DRESULT   that of out
//
// The grid is (blocks of rows, spans of columns, vectors). Block (i, j, v) multiplies the columns
// from j·span by their part of vector v, and writes out[v][j][row]. If there are several spans,
// RESULT is SUM and add_parts.cu finishes. The matrix's strides count elements, of either sign.
#pragma once
#include "../../../_cuda/elements.cuh"

#ifndef MATRIX
#define MATRIX float32
#endif
#ifndef VECTOR
#define VECTOR float32
#endif
#ifndef SUM
#define SUM float32
#endif
#ifndef RESULT
#define RESULT float32
#endif

using Sum = SUM;

// One block's share of the product.
struct Share {
  const MATRIX* matrix;  // at its first column
  const VECTOR* x;       // likewise
  RESULT* out;           // at row 0
  int64 rows, row_stride, col_stride;
  int cols;
};

struct Params {
  const MATRIX* matrix;
  const VECTOR* x;
  RESULT* out;
  int64 rows, cols, row_stride, col_stride, first_vector;
  int span, lanes;
};

__device__ __forceinline__ Share share_of(const Params& params) {
  const int64 vector = params.first_vector + blockIdx.z, first = int64(blockIdx.y) * params.span;
  return {params.matrix + first * params.col_stride,
          params.x + vector * params.cols + first,
          params.out + (vector * gridDim.y + blockIdx.y) * params.rows,
          params.rows,
          params.row_stride,
          params.col_stride,
          int(min(params.cols - first, int64(params.span)))};
}
