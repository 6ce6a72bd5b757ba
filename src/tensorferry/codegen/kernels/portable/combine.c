/* Element-wise operators on two quantized tensors of ${TYPE}. ${OP} names the one that takes and gives steps. */
#include "broadcast.h"
#include "fixed_point.h"

/* The operands of a sum get one scale, with more bits. */
TF_INLINE int32_t add_steps(const struct combination_${TYPE_SUFFIX} *p, int32_t a, int32_t b) {
    const int32_t unit = 1 << TF_SUM_HEADROOM(${TYPE});
    return times(times(a * unit, &p->first) + times(b * unit, &p->second), &p->result);
}

TF_INLINE int32_t sub_steps(const struct combination_${TYPE_SUFFIX} *p, int32_t a, int32_t b) {
    const int32_t unit = 1 << TF_SUM_HEADROOM(${TYPE});
    return times(times(a * unit, &p->first) - times(b * unit, &p->second), &p->result);
}

TF_INLINE int32_t mul_steps(const struct combination_${TYPE_SUFFIX} *p, int32_t a, int32_t b) {
    return times(a * b, &p->result);
}

TF_INLINE int32_t prelu_steps(const struct combination_${TYPE_SUFFIX} *p, int32_t a, int32_t b) {
    return a < 0 ? times(a * b, &p->result) : times(a, &p->first);
}

TF_INLINE void combine(const struct combination_${TYPE_SUFFIX} *p, const ${TYPE} *a, const ${TYPE} *b, ${TYPE} *y,
                       int first_row, int end_row) {
    const struct broadcast *s = &p->loops;
    const struct passes r = passes_of(s, first_row, end_row);
    y += r.first * s->sizes[3];
    for (int pass = r.first; pass < r.end; pass++, y += s->sizes[3]) {
        const ${TYPE} *u = a + pass_start(s->sizes, s->a, pass), *v = b + pass_start(s->sizes, s->b, pass);
        for (int i = r.first_element; i < r.end_element; i++) {
            const int32_t steps = ${OP}_steps(p, u[i * s->a[3]] - p->a_zero, v[i * s->b[3]] - p->b_zero);
            y[i] = (${TYPE})storable(steps, &p->storage);
        }
    }
}
