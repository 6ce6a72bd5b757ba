#include "fixed_point.h"

/* The table has the ends of 512 chords, which span all of int16. */
TF_INLINE int32_t on_chord(const int16_t *table, int32_t x) {
    const int32_t place = bounded(x, INT16_MIN, INT16_MAX) + 32768;
    const int16_t *ends = table + (place >> 7);
    return ends[0] + (((ends[1] - ends[0]) * (place & 127) + 64) >> 7);
}

/* The tables have exp(x) up to 0, and 1 / (1 + x) from 0 to 1. Rows are as in float. */
TF_INLINE void softmax_s16(const struct softmax_s16 *p, const int16_t *x, const int16_t *exponentials,
                           const int16_t *reciprocals, int16_t *y, int first_row, int end_row) {
    const int step = p->axis.inner, end = p->axis.count * step;
    x += first_row * end, y += first_row * end;
    for (int i = first_row; i < end_row; i++, x += end, y += end)
        for (int first = 0; first < step; first++) {
            int32_t largest = INT16_MIN, total = 0;
            int shift = 30;
            for (int j = first; j < end; j += step) largest = x[j] > largest ? x[j] : largest;
            for (int j = first; j < end; j += step) {
                y[j] = (int16_t)on_chord(exponentials, times(x[j] - largest, &p->multiplier) + INT16_MAX);
                total += y[j];
            }
            for (; !(total >> 30); shift--) total <<= 1;
            const int32_t reciprocal = on_chord(reciprocals, (((total >> 13) + 1) >> 1) - (3 << 15));
            for (int j = first; j < end; j += step)
                y[j] = (int16_t)bounded((y[j] * reciprocal + (1 << (shift - 1))) >> shift, 0, INT16_MAX);
        }
}
