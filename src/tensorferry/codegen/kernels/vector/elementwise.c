/* Element-wise operators. F is the operator. */
#include "portable/combine_s8.c"
#include "vector/results.h"

struct combination_f32 {
    struct broadcast loops;
    struct interval interval;
};

TF_INLINE floats add_floats(floats a, floats b) { return a + b; }

TF_INLINE floats sub_floats(floats a, floats b) { return a - b; }

TF_INLINE floats mul_floats(floats a, floats b) { return a * b; }

TF_INLINE floats div_floats(floats a, floats b) { return a / b; }

TF_INLINE floats max_floats(floats a, floats b) { return greater_floats(a, b); }

TF_INLINE floats min_floats(floats a, floats b) { return lesser_floats(a, b); }

TF_INLINE floats prelu_floats(floats a, floats b) {
    return multiply_add(greater_floats(all_floats(0), a), lesser_floats(all_floats(0), a), b);
}

TF_INLINE void F_vector_f32(const struct combination_f32 *p, const float *a, const float *b, int at, int count,
                            float *y) {
    const floats u = p->loops.a[3] ? floats_at(a + at) : all_floats(*a);
    const floats v = p->loops.b[3] ? floats_at(b + at) : all_floats(*b);
    store_floats(y + at, clamped_floats(F_floats(u, v), &p->interval), count);
}

/* An operand of a sum, with 20 more bits. The larger scale's multiplier is exactly a half. */
TF_INLINE ints on_common_scale(ints steps, const struct multiplier *by) {
    return by->mantissa == 1 << 30 && !by->exponent ? steps * (1 << 19) : times_ints(steps * (1 << 20), by, 1);
}

TF_INLINE ints add_ints(const struct combination_s8 *p, ints a, ints b) {
    return on_common_scale(a, &p->first) + on_common_scale(b, &p->second);
}

TF_INLINE ints sub_ints(const struct combination_s8 *p, ints a, ints b) {
    return on_common_scale(a, &p->first) - on_common_scale(b, &p->second);
}

TF_INLINE ints mul_ints(const struct combination_s8 *p, ints a, ints b) { return (void)p, a * b; }

TF_INLINE void F_vector_s8(const struct combination_s8 *p, const int8_t *a, const int8_t *b, int at, int count, int8_t *y) {
    const ints u = p->loops.a[3] ? bytes_at(a + at) : all_ints(*a), v = p->loops.b[3] ? bytes_at(b + at) : all_ints(*b);
    const ints exact = F_ints(p, u - p->a_zero, v - p->b_zero);
    store_steps(y + at, times_ints(exact, &p->result, p->storage.low < p->storage.y_zero), count, &p->storage);
}

TF_INLINE void F_vectors_T(const struct combination_T *p, const T *a, const T *b, T *y) {
    const struct broadcast *s = &p->loops;
    const int rest = s->sizes[3] % TF_LANES, whole = s->sizes[3] - rest;
    for (int row = 0; row < rows_of(s); row++, y += s->sizes[3]) {
        const T *u = a + row_start(s->sizes, s->a, row), *v = b + row_start(s->sizes, s->b, row);
        for (int i = 0; i < whole; i += TF_LANES) F_vector_T(p, u, v, i, TF_LANES, y);
        if (rest) F_vector_T(p, u, v, whole, rest, y);
    }
}
