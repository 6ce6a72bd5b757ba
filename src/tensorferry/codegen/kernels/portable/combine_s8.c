/* Element-wise operators on two quantized tensors. ${OP} names the one that takes and gives steps. */
#include "broadcast.h"
#include "fixed_point.h"

/* The operands of a sum get one scale, with 20 more bits. */
TF_INLINE int32_t add_steps(const struct combination_s8 *p, int32_t a, int32_t b) {
    return times(times(a * (1 << 20), &p->first) + times(b * (1 << 20), &p->second), &p->result);
}

TF_INLINE int32_t sub_steps(const struct combination_s8 *p, int32_t a, int32_t b) {
    return times(times(a * (1 << 20), &p->first) - times(b * (1 << 20), &p->second), &p->result);
}

TF_INLINE int32_t mul_steps(const struct combination_s8 *p, int32_t a, int32_t b) {
    return times(a * b, &p->result);
}

TF_INLINE int32_t prelu_steps(const struct combination_s8 *p, int32_t a, int32_t b) {
    return a < 0 ? times(a * b, &p->result) : times(a, &p->first);
}

TF_INLINE void combine(const struct combination_s8 *p, const int8_t *a, const int8_t *b, int8_t *y, int first_row,
                       int end_row) {
    const struct broadcast *s = &p->loops;
    const struct passes r = passes_of(s, first_row, end_row);
    y += r.first * s->sizes[3];
    for (int pass = r.first; pass < r.end; pass++, y += s->sizes[3]) {
        const int8_t *u = a + pass_start(s->sizes, s->a, pass), *v = b + pass_start(s->sizes, s->b, pass);
        for (int i = r.first_element; i < r.end_element; i++)
            y[i] = stored(${OP}_steps(p, u[i * s->a[3]] - p->a_zero, v[i * s->b[3]] - p->b_zero), &p->storage);
    }
}
