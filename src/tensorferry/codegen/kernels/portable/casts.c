/* From numbers of type T to numbers of type U. */
#include "fixed_point.h"

struct quantizing {
    int count;
    float scale;
    int32_t y_zero, low, high;
};

struct dequantizing {
    int count;
    float scale;
    int32_t x_zero;
};

struct requantizing {
    int count;
    struct multiplier multiplier;
    int32_t x_zero, y_zero, low, high;
};

TF_INLINE T keep_T(T x) { return x; }

TF_INLINE int is_set_T(T x) { return x != 0; }

TF_INLINE int is_zero_T(T x) { return x == 0; }

/* C leaves the cast of a number that is out of range undefined. */
TF_INLINE int64_t truncate_T(T x) { return x > -9.2e18f && x < 9.2e18f ? (int64_t)x : INT64_MIN; }

TF_INLINE void cast_F_T_U(const struct count *p, const T *x, U *y) {
    for (int i = 0; i < p->count; i++) y[i] = (U)F_T(x[i]);
}

/* Ties go away from zero, and a NaN becomes zero. */
TF_INLINE void quantize_U(const struct quantizing *p, const float *x, U *y) {
    for (int i = 0; i < p->count; i++) {
        const float steps = x[i] == x[i] ? clamped(x[i] / p->scale, -2e9f, 2e9f) : 0;
        const int32_t whole = (int32_t)steps;
        const float rest = steps - (float)whole;
        y[i] = (U)bounded(whole + (rest >= 0.5f) - (rest <= -0.5f) + p->y_zero, p->low, p->high);
    }
}

TF_INLINE void dequantize_T(const struct dequantizing *p, const T *x, float *y) {
    for (int i = 0; i < p->count; i++) y[i] = (float)(x[i] - p->x_zero) * p->scale;
}

TF_INLINE void requantize_T_U(const struct requantizing *p, const T *x, U *y) {
    for (int i = 0; i < p->count; i++)
        y[i] = (U)bounded(times(x[i] - p->x_zero, &p->multiplier) + p->y_zero, p->low, p->high);
}
