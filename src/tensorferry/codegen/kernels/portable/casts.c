/* From numbers of ${TYPE} to numbers of ${RESULT_TYPE}. A row is one element. */
#include "fixed_point.h"

TF_INLINE ${TYPE} keep(${TYPE} x) { return x; }

TF_INLINE int is_set(${TYPE} x) { return x != 0; }

TF_INLINE int is_zero(${TYPE} x) { return x == 0; }

/* C leaves the cast of a number that is out of range undefined. */
TF_INLINE int64_t truncate(${TYPE} x) { return x > -9.2e18f && x < 9.2e18f ? (int64_t)x : INT64_MIN; }

TF_INLINE void cast(const ${TYPE} *x, ${RESULT_TYPE} *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) y[i] = (${RESULT_TYPE})${OP}(x[i]);
}

/* Ties go away from zero, and a NaN becomes zero. */
TF_INLINE void quantize(const struct quantizing *p, const float *x, ${RESULT_TYPE} *y, int first_row, int end_row) {
    const struct storage *to = &p->storage;
    for (int i = first_row; i < end_row; i++) {
        const float steps = x[i] == x[i] ? clamped(x[i] / p->scale, -2e9f, 2e9f) : 0;
        const int32_t whole = (int32_t)steps;
        const float rest = steps - (float)whole;
        y[i] = (${RESULT_TYPE})bounded(whole + (rest >= 0.5f) - (rest <= -0.5f) + to->y_zero, to->low, to->high);
    }
}

TF_INLINE void dequantize(const struct dequantizing *p, const ${TYPE} *x, float *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) y[i] = (float)(x[i] - p->x_zero) * p->scale;
}

TF_INLINE void requantize(const struct requantizing *p, const ${TYPE} *x, ${RESULT_TYPE} *y, int first_row,
                          int end_row) {
    const struct storage *to = &p->storage;
    for (int i = first_row; i < end_row; i++)
        y[i] = (${RESULT_TYPE})bounded(times(x[i] - p->x_zero, &p->multiplier) + to->y_zero, to->low, to->high);
}
