/* Products of two computed tensors. Rows count through all the matrices of the batch. */
#include "broadcast.h"
#include "fixed_point.h"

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

TF_INLINE void matmul_s8(const struct matmul_s8 *p, const int8_t *a, const int8_t *b, int8_t *y, int first_row,
                         int end_row) {
    const struct matrices *s = &p->matrices;
    y += first_row * s->columns;
    for (int row = first_row; row < end_row; row++) {
        const int8_t *u = a + pass_start(s->sizes, s->a, row / s->rows) + row % s->rows * s->depth;
        const int8_t *v = b + pass_start(s->sizes, s->b, row / s->rows);
        for (int j = 0; j < s->columns; j++) {
            int32_t total = 0;
            for (int k = 0; k < s->depth; k++) total += (u[k] - p->a_zero) * (v[k * s->columns + j] - p->b_zero);
            *y++ = stored(times(total, &p->multiplier), &p->storage);
        }
    }
}
