/* Element-wise operators on plain numbers. ${OP} is a function of operators.h, on operands of ${TYPE}. */
#include "broadcast.h"
#include "portable/operators.h"

TF_INLINE void binary(const struct broadcast *s, const ${TYPE} *a, const ${TYPE} *b, ${RESULT_TYPE} *y, int first_row,
                      int end_row) {
    const struct passes r = passes_of(s, first_row, end_row);
    y += r.first * s->sizes[3];
    for (int pass = r.first; pass < r.end; pass++, y += s->sizes[3]) {
        const ${TYPE} *u = a + pass_start(s->sizes, s->a, pass), *v = b + pass_start(s->sizes, s->b, pass);
        for (int i = r.first_element; i < r.end_element; i++)
            y[i] = (${RESULT_TYPE})${OP}(u[i * s->a[3]], v[i * s->b[3]]);
    }
}

TF_INLINE void clamped_binary(const struct combination_f32 *p, const float *a, const float *b, float *y, int first_row,
                              int end_row) {
    const struct broadcast *s = &p->loops;
    const struct passes r = passes_of(s, first_row, end_row);
    y += r.first * s->sizes[3];
    for (int pass = r.first; pass < r.end; pass++, y += s->sizes[3]) {
        const float *u = a + pass_start(s->sizes, s->a, pass), *v = b + pass_start(s->sizes, s->b, pass);
        for (int i = r.first_element; i < r.end_element; i++)
            y[i] = clamped(${OP}(u[i * s->a[3]], v[i * s->b[3]]), p->interval.low, p->interval.high);
    }
}

TF_INLINE void choose(const struct choice *p, const uint8_t *a, const ${TYPE} *b, const ${TYPE} *c, ${TYPE} *y,
                      int first_row, int end_row) {
    const struct broadcast *s = &p->loops;
    const struct passes r = passes_of(s, first_row, end_row);
    y += r.first * s->sizes[3];
    for (int pass = r.first; pass < r.end; pass++, y += s->sizes[3]) {
        const uint8_t *is_first = a + pass_start(s->sizes, s->a, pass);
        const ${TYPE} *u = b + pass_start(s->sizes, s->b, pass), *v = c + pass_start(s->sizes, p->c, pass);
        for (int i = r.first_element; i < r.end_element; i++)
            y[i] = is_first[i * s->a[3]] ? u[i * s->b[3]] : v[i * p->c[3]];
    }
}
