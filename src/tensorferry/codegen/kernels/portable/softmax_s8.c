#include "fixed_point.h"

/* 1 / (2 * half), by Newton's method, for half in [0.5, 1). Both have 31 bits of fraction. */
TF_INLINE int32_t reciprocal_of_twice(int32_t half) {
    int32_t estimate = 1515870810 + high_product(half, -1010580540); /* 48 / 17 - 32 / 17 * half, with 29 bits. */
    for (int i = 0; i < 3; i++) estimate += 4 * high_product(estimate, (1 << 29) - high_product(half, estimate));
    return estimate >= 1 << 30 ? INT32_MAX : 2 * estimate;
}

/* The table has an entry for each distance below the largest input. Rows are as in float. */
TF_INLINE void softmax_s8(const struct softmax_s8 *p, const int8_t *x, const int32_t *exponentials, int8_t *y,
                          int first_row, int end_row) {
    const int step = p->axis.inner, end = p->axis.count * step;
    x += first_row * end, y += first_row * end;
    for (int i = first_row; i < end_row; i++, x += end, y += end)
        for (int first = 0; first < step; first++) {
            int largest = -128, shift = 42 - p->multiplier.exponent;
            uint64_t total = 0;
            for (int j = first; j < end; j += step) largest = x[j] > largest ? x[j] : largest;
            for (int j = first; j < end; j += step)
                if (largest - x[j] < p->reach) total += (uint32_t)shift_rounding(exponentials[largest - x[j]], 12);
            for (; total >> 31; shift++) total >>= 1;
            for (; !(total >> 30); shift--) total <<= 1;
            const int32_t reciprocal = reciprocal_of_twice((int32_t)total);
            for (int j = first; j < end; j += step) {
                int32_t share = largest - x[j] < p->reach ? high_product(reciprocal, exponentials[largest - x[j]]) : 0;
                if (p->multiplier.mantissa) share = high_product(share, p->multiplier.mantissa);
                y[j] = stored(shift > 31 ? 0 : shift_rounding(share, shift < 0 ? 0 : shift), &p->storage);
            }
        }
}
