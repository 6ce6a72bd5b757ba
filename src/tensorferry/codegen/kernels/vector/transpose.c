/* Transposes matrices of floats. A row is one of the result's, counted through the batch. */
#include "vector/shuffles.h"

TF_INLINE void transpose_strip(const struct transposition *s, const float *x, float *y, int count) {
    const int rest = s->rows % TF_LANES, whole = s->rows - rest;
    TF_ROLLED for (int i = 0; i < whole; i += TF_LANES)
        transpose_block(x + i * s->columns, s->columns, TF_LANES, count, y + i, s->rows, TF_LANES);
    if (rest) transpose_block(x + whole * s->columns, s->columns, rest, count, y + whole, s->rows, rest);
}

TF_INLINE void transpose_vectors(const struct transposition *s, const float *x, float *y, int first_row, int end_row) {
    const int strip = lesser(s->columns, TF_LANES);
    for (int n = first_row / s->columns; n * s->columns < end_row; n++) {
        const int bottom = row_within(end_row, n, s->columns), matrix = n * s->rows * s->columns;
        TF_ROLLED for (int start = row_within(first_row, n, s->columns); start < bottom; start += strip) {
            const int row = lesser(start, bottom - strip);
            transpose_strip(s, x + matrix + row, y + matrix + row * s->rows, strip);
        }
    }
}
