/* Functions of one int16. A row is one element. */
#include "fixed_point.h"
#include "sigmoids.h"

/* One slope below zero and another above it, and then the bounds. */
TF_INLINE void rectify(const struct rectifier *p, const int16_t *x, int16_t *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++)
        y[i] = (int16_t)storable(x[i] < 0 ? times(x[i], &p->below) : times(x[i], &p->above), &p->storage);
}

/* ${OP} is sigmoid or tanh. */
TF_INLINE void squash(const struct squashing *p, const int16_t *x, const uint16_t *table, int16_t *y, int first_row,
                      int end_row) {
    const int32_t half = (int32_t)(1u << p->shift >> 1);
    for (int i = first_row; i < end_row; i++)
        y[i] = (int16_t)${OP}_of_tripled(table, (x[i] * p->factor + half) >> p->shift);
}

/* 1 / sqrt(x) with 20 bits of fraction, for x above 1. Newton's method runs with 28. */
TF_INLINE int32_t root_fraction(int32_t x) {
    int32_t root = 1 << 28;
    int shift = 11;
    for (; x < 1 << 27; shift--) x *= 4;
    for (int i = 0; i < 5; i++) {
        const int32_t cube = 64 * high_product(high_product(root, root), root);
        root = 8 * (high_product(3 << 27, root) - high_product(x >> 2, cube));
    }
    return high_product(1 << (20 - shift), high_product(root, 1518500250)); /* That is 1 / sqrt(2). */
}

/* Zero and less give the greatest integer. */
TF_INLINE void reciprocal_roots(const struct multiplier *by, const int16_t *x, int16_t *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) {
        const int32_t fraction = x[i] > 1 ? root_fraction(x[i]) : 1 << 20;
        y[i] = (int16_t)(x[i] > 0 ? bounded(times(fraction, by), 0, INT16_MAX) : INT16_MAX);
    }
}
