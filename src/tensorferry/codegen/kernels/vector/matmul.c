/* Products of two computed float tensors. Rows count through all the matrices of the batch. */
#include "broadcast.h"

/* Up to eight rows by one vector of columns. */
TF_INLINE void matmul_tile(const struct matrices *s, const float *a, const float *b, int rows, int count, float *y) {
    floats sums[8];
    TF_UNROLL for (int i = 0; i < rows; i++) sums[i] = all_floats(0);
    TF_ROLLED for (int k = 0; k < s->depth; k++) {
        const floats factors = floats_at(b + k * s->columns);
        TF_UNROLL for (int i = 0; i < rows; i++) sums[i] = multiply_add(sums[i], all_floats(a[i * s->depth + k]), factors);
    }
    TF_UNROLL for (int i = 0; i < rows; i++) store_floats(y + i * s->columns, sums[i], count);
}

/* A last tile that would overhang is moved back, and computes some rows again. */
TF_INLINE void matmul_vectors(const struct matrices *s, const float *a, const float *b, float *y, int first_row,
                              int end_row) {
    const int rows = lesser(s->rows, 8), rest = s->columns % TF_LANES, whole = s->columns - rest;
    for (int n = first_row / s->rows; n * s->rows < end_row; n++) {
        const int bottom = row_within(end_row, n, s->rows);
        for (int start = row_within(first_row, n, s->rows); start < bottom; start += rows) {
            const int row = lesser(start, bottom - rows);
            const float *u = a + pass_start(s->sizes, s->a, n) + row * s->depth, *v = b + pass_start(s->sizes, s->b, n);
            float *out = y + (n * s->rows + row) * s->columns;
            for (int j = 0; j < whole; j += TF_LANES) matmul_tile(s, u, v + j, rows, TF_LANES, out + j);
            if (rest) matmul_tile(s, u, v + whole, rows, rest, out + whole);
        }
    }
}
