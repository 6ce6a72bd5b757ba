/* Products of two computed float tensors. Rows count through all the matrices of the batch. */
#include "broadcast.h"

/* One term of each sum of a tile. The rows of `a` are `a_step` apart. */
TF_INLINE void add_terms(floats sums[8][28], const float *a, int a_step, const float *b, int rows, int vectors) {
    floats factors[8];
    TF_UNROLL for (int v = 0; v < vectors; v++) factors[v] = floats_at(b + v * TF_LANES);
    TF_UNROLL for (int i = 0; i < rows; i++) {
        const floats cell = all_floats(a[i * a_step]);
        TF_UNROLL for (int v = 0; v < vectors; v++) sums[v][i] = multiply_add(sums[v][i], cell, factors[v]);
    }
}

/* Each row of the result is multiplied by its gain, if there are any. */
TF_INLINE void matmul_tile(const struct product *s, const float *a, const float *b, const float *gains, int count,
                            float *y) {
    const int vectors = (count + TF_LANES - 1) / TF_LANES;
    floats sums[8][28];
    TF_UNROLL for (int v = 0; v < vectors; v++)
        TF_UNROLL for (int i = 0; i < s->rows; i++) sums[v][i] = all_floats(0);
    TF_ROLLED for (int k = 0; k < s->depth; k++, a++, b += s->b_step) {
        TF_HIDE_POINTER(a);
        add_terms(sums, a, s->a_step, b, s->rows, vectors);
    }
    TF_UNROLL for (int i = 0; i < s->rows; i++)
        TF_UNROLL for (int v = 0; v < vectors; v++)
            store_floats(y + i * s->y_step + v * TF_LANES, gains ? sums[v][i] * gains[i] : sums[v][i],
                         lesser(count - v * TF_LANES, TF_LANES));
}

TF_INLINE void row_of_tiles(const struct product *s, const float *a, const float *b, const float *gains, float *y) {
    const int width = s->vectors * TF_LANES, rest = s->columns % width, whole = s->columns - rest;
    TF_ROLLED for (int j = 0; j < whole; j += width, b += s->panel_step) matmul_tile(s, a, b, gains, width, y + j);
    if (rest) matmul_tile(s, a, b, gains, rest, y + whole);
}

/* A last tile that would overhang is moved back, and computes some rows again. */
TF_INLINE void matmul_vectors(const struct matmul_tiles *p, const float *a, const float *b, float *y, int first_row,
                              int end_row) {
    const struct matrices *s = &p->matrices;
    for (int n = first_row / s->rows; n * s->rows < end_row; n++) {
        const int bottom = row_within(end_row, n, s->rows);
        for (int start = row_within(first_row, n, s->rows); start < bottom; start += p->product.rows) {
            const int row = lesser(start, bottom - p->product.rows);
            const float *u = a + pass_start(s->sizes, s->a, n) + row * s->depth, *v = b + pass_start(s->sizes, s->b, n);
            row_of_tiles(&p->product, u, v, NULL, y + (n * s->rows + row) * s->columns);
        }
    }
}
