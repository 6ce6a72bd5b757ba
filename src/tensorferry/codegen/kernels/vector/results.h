/* The last step of a vector kernel. */
#include "fixed_point.h"

TF_INLINE floats clamped_floats(floats x, const struct interval *to) {
    if (to->low > -INFINITY) x = greater_floats(all_floats(to->low), x);
    return to->high < INFINITY ? lesser_floats(all_floats(to->high), x) : x;
}

TF_INLINE void store_clamped(int8_t *y, ints x, int count, int32_t low, int32_t high) {
    if (low > -128) x = greater_ints(x, all_ints(low));
    store_bytes(y, high < 127 ? lesser_ints(x, all_ints(high)) : x, count);
}

TF_INLINE void store_steps(int8_t *y, ints steps, int count, const struct storage *r) {
    store_clamped(y, steps + r->y_zero, count, r->low, r->high);
}

/* Ties of the shift go away from zero. That makes no difference after a ReLU, and the exponent must not be positive. */
TF_INLINE ints times_ints(ints a, const struct multiplier *by, int keeps_negatives) {
    const ints nudge = keeps_negatives && by->exponent ? a >> 31 : all_ints(0);
    return round_twice(a, all_ints(by->mantissa), nudge, all_ints(-by->exponent));
}
