/* Element-wise operators on plain numbers. F is the operator, T the type of its operands and U that of its result. */
#include "broadcast.h"
#include "portable/operators.h"

struct clamping {
    struct broadcast loops;
    float low, high;
};

struct choice {
    struct broadcast loops;
    int c[4];
};

TF_INLINE void binary_F_T_U(const struct broadcast *s, const T *a, const T *b, U *y) {
    for (int row = 0; row < rows_of(s); row++) {
        const T *u = a + row_start(s->sizes, s->a, row), *v = b + row_start(s->sizes, s->b, row);
        for (int i = 0; i < s->sizes[3]; i++) *y++ = (U)F_T(u[i * s->a[3]], v[i * s->b[3]]);
    }
}

TF_INLINE void clamped_F_T(const struct clamping *p, const T *a, const T *b, T *y) {
    const struct broadcast *s = &p->loops;
    for (int row = 0; row < rows_of(s); row++) {
        const T *u = a + row_start(s->sizes, s->a, row), *v = b + row_start(s->sizes, s->b, row);
        for (int i = 0; i < s->sizes[3]; i++) *y++ = clamped(F_T(u[i * s->a[3]], v[i * s->b[3]]), p->low, p->high);
    }
}

TF_INLINE void choose_T(const struct choice *p, const uint8_t *a, const T *b, const T *c, T *y) {
    const struct broadcast *s = &p->loops;
    for (int row = 0; row < rows_of(s); row++) {
        const uint8_t *is_first = a + row_start(s->sizes, s->a, row);
        const T *u = b + row_start(s->sizes, s->b, row), *v = c + row_start(s->sizes, p->c, row);
        for (int i = 0; i < s->sizes[3]; i++) *y++ = is_first[i * s->a[3]] ? u[i * s->b[3]] : v[i * p->c[3]];
    }
}
