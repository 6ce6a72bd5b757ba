/* Products of two computed tensors. */
#include "fixed_point.h"
#include "matrices.h"

struct matmul_s8 {
    struct matrices matrices;
    int32_t x_zero, b_zero;
    struct multiplier multiplier;
    struct result storage;
};

TF_INLINE void matmul_f32(const struct matrices *s, const float *a, const float *b, float *y) {
    for (int n = 0; n < matrices_in(s); n++) {
        const float *u = a + row_start(s->sizes, s->a, n), *v = b + row_start(s->sizes, s->b, n);
        for (int i = 0; i < s->rows; i++, u += s->depth, y += s->columns) {
            for (int j = 0; j < s->columns; j++) y[j] = 0;
            for (int k = 0; k < s->depth; k++) {
                const float factor = u[k];
                for (int j = 0; j < s->columns; j++) y[j] += factor * v[k * s->columns + j];
            }
        }
    }
}

TF_INLINE void matmul_s8(const struct matmul_s8 *p, const int8_t *a, const int8_t *b, int8_t *y) {
    const struct matrices *s = &p->matrices;
    for (int n = 0; n < matrices_in(s); n++) {
        const int8_t *u = a + row_start(s->sizes, s->a, n), *v = b + row_start(s->sizes, s->b, n);
        for (int i = 0; i < s->rows; i++, u += s->depth)
            for (int j = 0; j < s->columns; j++) {
                int32_t total = 0;
                for (int k = 0; k < s->depth; k++) total += (u[k] - p->x_zero) * (v[k * s->columns + j] - p->b_zero);
                *y++ = stored(times(total, &p->multiplier), &p->storage);
            }
    }
}
