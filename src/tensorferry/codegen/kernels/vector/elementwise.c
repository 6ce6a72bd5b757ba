/* Element-wise operators. ${OP} names one, and the tensors have ${TYPE}. */
#include "broadcast.h"
#include "vector/results.h"

TF_INLINE floats add_floats(floats a, floats b) { return a + b; }

TF_INLINE floats sub_floats(floats a, floats b) { return a - b; }

TF_INLINE floats mul_floats(floats a, floats b) { return a * b; }

TF_INLINE floats div_floats(floats a, floats b) { return a / b; }

TF_INLINE floats max_floats(floats a, floats b) { return greater_floats(a, b); }

TF_INLINE floats min_floats(floats a, floats b) { return lesser_floats(a, b); }

TF_INLINE floats prelu_floats(floats a, floats b) {
    return multiply_add(greater_floats(all_floats(0), a), lesser_floats(all_floats(0), a), b);
}

TF_INLINE void combine_vector_f32(const struct combination_f32 *p, const float *a, const float *b, int at, int count,
                                  float *y) {
    const floats u = p->loops.a[3] ? floats_at(a + at) : all_floats(*a);
    const floats v = p->loops.b[3] ? floats_at(b + at) : all_floats(*b);
    store_floats(y + at, clamped_floats(${OP}_floats(u, v), &p->interval), count);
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

TF_INLINE void combine_vector_s8(const struct combination_s8 *p, const int8_t *a, const int8_t *b, int at, int count,
                                 int8_t *y) {
    const ints u = p->loops.a[3] ? bytes_at(a + at) : all_ints(*a), v = p->loops.b[3] ? bytes_at(b + at) : all_ints(*b);
    const ints exact = ${OP}_ints(p, u - p->a_zero, v - p->b_zero);
    store_steps(y + at, times_ints(exact, &p->result, p->storage.low < p->storage.y_zero), count, &p->storage);
}

TF_INLINE void combine_vectors(const struct combination_${TYPE_SUFFIX} *p, const ${TYPE} *a, const ${TYPE} *b,
                               ${TYPE} *y, int first_row, int end_row) {
    const struct broadcast *s = &p->loops;
    const struct passes r = passes_of(s, first_row, end_row);
    const int rest = (r.end_element - r.first_element) % TF_LANES, whole = r.end_element - rest;
    y += r.first * s->sizes[3];
    for (int pass = r.first; pass < r.end; pass++, y += s->sizes[3]) {
        const ${TYPE} *u = a + pass_start(s->sizes, s->a, pass), *v = b + pass_start(s->sizes, s->b, pass);
        for (int i = r.first_element; i < whole; i += TF_LANES) combine_vector_${TYPE_SUFFIX}(p, u, v, i, TF_LANES, y);
        if (rest) combine_vector_${TYPE_SUFFIX}(p, u, v, whole, rest, y);
    }
}
