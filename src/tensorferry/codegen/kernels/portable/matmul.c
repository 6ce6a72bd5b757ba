/* Products of two computed tensors. Rows count through all the matrices of the batch. */
#include "broadcast.h"
#include "fixed_point.h"
#include "int16/wide_sums.h"

TF_INLINE void matmul_f32(const struct matrices *s, const float *a, const float *b, float *y, int first_row,
                          int end_row) {
    y += first_row * s->columns;
    for (int row = first_row; row < end_row; row++, y += s->columns) {
        const float *u = a + pass_start(s->sizes, s->a, row / s->rows) + row % s->rows * s->depth;
        const float *v = b + pass_start(s->sizes, s->b, row / s->rows);
        for (int j = 0; j < s->columns; j++) y[j] = 0;
        for (int k = 0; k < s->depth; k++) {
            const float factor = u[k];
            for (int j = 0; j < s->columns; j++) y[j] += factor * v[k * s->columns + j];
        }
    }
}

/* A row of one matrix times a column of the other. */
TF_INLINE int8_t matmul_cell_s8(const struct matmul_steps *p, const int8_t *u, const int8_t *v) {
    int32_t total = 0;
    for (int k = 0; k < p->matrices.depth; k++) total += (u[k] - p->a_zero) * (v[k * p->matrices.columns] - p->b_zero);
    return stored(times(total, &p->multiplier), &p->storage);
}

TF_INLINE int16_t matmul_cell_s16(const struct matmul_steps *p, const int16_t *u, const int16_t *v) {
    int64_t total = 0;
    for (int k = 0; k < p->matrices.depth; k++) total += u[k] * v[k * p->matrices.columns];
    return wide_result(total, p->multiplier.mantissa, p->multiplier.exponent, &p->storage);
}

TF_INLINE void matmul_steps(const struct matmul_steps *p, const ${TYPE} *a, const ${TYPE} *b, ${TYPE} *y, int first_row,
                            int end_row) {
    const struct matrices *s = &p->matrices;
    y += first_row * s->columns;
    for (int row = first_row; row < end_row; row++) {
        const ${TYPE} *u = a + pass_start(s->sizes, s->a, row / s->rows) + row % s->rows * s->depth;
        const ${TYPE} *v = b + pass_start(s->sizes, s->b, row / s->rows);
        for (int j = 0; j < s->columns; j++) *y++ = matmul_cell_${TYPE_SUFFIX}(p, u, v + j);
    }
}
