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

#define PRODUCT_PARAMETERS                                                                   \
  const MATRIX *__restrict__ matrix, const VECTOR *__restrict__ x, RESULT *__restrict__ out, \
      int64 rows, int64 cols, int64 row_stride, int64 col_stride, int span, int64 first_vector
#define SHARE share_of(matrix, x, out, rows, cols, row_stride, col_stride, span, first_vector)

__device__ __forceinline__ Share share_of(PRODUCT_PARAMETERS) {
  const int64 vector = first_vector + blockIdx.z, first = int64(blockIdx.y) * span;
  return {matrix + first * col_stride,
          x + vector * cols + first,
          out + (vector * gridDim.y + blockIdx.y) * rows,
          rows,
          row_stride,
          col_stride,
          int(min(cols - first, int64(span)))};
}
