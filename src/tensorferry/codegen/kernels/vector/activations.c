/* Functions of one float. The kernel applies the one that ${OP} names. A row is one element. */
#include "vector/results.h"

/* 2^n * exp(r) with |r| <= ln(2) / 2. Adding 1.5 * 2^23 leaves n, rounded, in the low bits. */
TF_INLINE floats exponentials(floats x) {
    static const struct interval finite = {-87.0f, 88.0f};
    static const float series[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    x = clamped_floats(x, &finite);
    const ints n = (ints)multiply_add(all_floats(12582912.0f), x, all_floats(1.44269504f)) - 0x4B400000;
    const floats whole = __builtin_convertvector(n, floats);
    const floats r = multiply_add(multiply_add(x, whole, all_floats(-0.693359375f)), whole, all_floats(2.12194440e-4f));
    floats sum = all_floats(1.0f / 5040);
    TF_UNROLL for (int i = 0; i < 7; i++) sum = multiply_add(all_floats(series[i]), sum, r);
    return sum * (floats)(((n + 127) & 255) << 23);
}

TF_INLINE floats gate(floats x) {
    static const struct interval unit = {0, 1};
    return clamped_floats(x, &unit);
}

TF_INLINE floats clip_lanes(const struct function *p, floats x) { return clamped_floats(x, &p->interval); }

TF_INLINE floats hard_sigmoid_lanes(const struct function *p, floats x) { return gate(x * p->alpha + p->beta); }

TF_INLINE floats hard_swish_lanes(const struct function *p, floats x) {
    return (void)p, x * gate(x * (1.0f / 6) + 0.5f);
}

TF_INLINE floats leaky_relu_lanes(const struct function *p, floats x) {
    return greater_floats(all_floats(0), x) + lesser_floats(all_floats(0), x) * p->alpha;
}

TF_INLINE floats floats_sigmoid_of(floats x) { return 1.0f / (1.0f + exponentials(-x)); }

TF_INLINE floats sigmoid_lanes(const struct function *p, floats x) { return (void)p, floats_sigmoid_of(x); }

TF_INLINE floats swish_lanes(const struct function *p, floats x) { return x / (1.0f + exponentials(x * -p->alpha)); }

/* Near zero the difference would cancel, and a series serves. */
TF_INLINE floats floats_tanh_of(floats x) {
    const floats square = x * x, far = 2.0f * floats_sigmoid_of(x + x) - 1.0f;
    const floats near = x + x * square * (-1.0f / 3 + square * (2.0f / 15 - square * (17.0f / 315)));
    const ints is_near = square < 0.04f;
    return (floats)((is_near & (ints)near) | (~is_near & (ints)far));
}

TF_INLINE floats tanh_lanes(const struct function *p, floats x) { return (void)p, floats_tanh_of(x); }

TF_INLINE void map_lanes(const struct function *p, const float *x, float *y, int first_row, int end_row) {
    const int rest = (end_row - first_row) % TF_LANES, whole = end_row - rest;
    for (int i = first_row; i < whole; i += TF_LANES) store_floats(y + i, ${OP}_lanes(p, floats_at(x + i)), TF_LANES);
    if (rest) store_floats(y + whole, ${OP}_lanes(p, floats_at(x + whole)), rest);
}
