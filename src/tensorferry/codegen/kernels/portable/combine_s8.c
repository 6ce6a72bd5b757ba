/* Element-wise operators on two quantized tensors. F is the operator, which takes and gives steps. */
#include "broadcast.h"
#include "fixed_point.h"

struct combination_s8 {
    struct broadcast loops;
    int32_t a_zero, b_zero;
    struct multiplier first, second, result;
    struct result storage;
};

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

TF_INLINE void combine_F_s8(const struct combination_s8 *p, const int8_t *a, const int8_t *b, int8_t *y) {
    const struct broadcast *s = &p->loops;
    for (int row = 0; row < rows_of(s); row++) {
        const int8_t *u = a + row_start(s->sizes, s->a, row), *v = b + row_start(s->sizes, s->b, row);
        for (int i = 0; i < s->sizes[3]; i++)
            *y++ = stored(F_steps(p, u[i * s->a[3]] - p->a_zero, v[i * s->b[3]] - p->b_zero), &p->storage);
    }
}
