/* Functions of one float. The kernel applies the one that ${OP} names. A row is one element. */
#include "vector/results.h"

/* Added to a number, this leaves its nearest integer in the lowest bits, biased as a float's exponent is. */
#define TF_ROUNDING (12582912.0f + 127)

/* 2^n * 2^rest, where `rounded` is n + TF_ROUNDING and |rest| <= 1/2. It errs by 1e-7, and n = -127 gives zero. */
TF_INLINE floats power_of_two(floats rounded, floats rest) {
    static const float minimax[] = {0.009671517f, 0.055507336f, 0.24022242f, 0.693147f, 1};
    floats sum = all_floats(0.0013264737f);
    TF_UNROLL for (int i = 0; i < 5; i++) sum = multiply_add(all_floats(minimax[i]), sum, rest);
    return sum * (floats)((words)rounded << 23);
}

/* Up to 88. What would be too small for a normal float is zero. log2(e) is taken in two parts, the first one short. */
TF_INLINE floats exponentials(floats x) {
    x = greater_floats(all_floats(-88), x);
    const floats rounded = multiply_add(all_floats(TF_ROUNDING), x, all_floats(1.44269504f));
    const floats rest = multiply_add(TF_ROUNDING - rounded, x, all_floats(1.5f));
    return power_of_two(rounded, multiply_add(rest, x, all_floats(-0.05730496f)));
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

/* 1 / sigmoid(-x) */
TF_INLINE floats one_plus_exponential(floats x) { return 1.0f + exponentials(lesser_floats(all_floats(88), x)); }

TF_INLINE floats floats_sigmoid_of(floats x) { return 1.0f / one_plus_exponential(-x); }

TF_INLINE floats sigmoid_lanes(const struct function *p, floats x) { return (void)p, floats_sigmoid_of(x); }

TF_INLINE floats swish_lanes(const struct function *p, floats x) { return x / one_plus_exponential(x * -p->alpha); }

/* relu(x) - |x| * tail(|x|). The logarithm of the normal distribution's tail is nearly a polynomial. It errs by 3e-7. */
TF_INLINE floats gelu_lanes(const struct function *p, floats x) {
    static const float minimax[] = {-7.0244627e-4f, 0.007854255f, -0.053058617f, -0.45902884f, -1.1511234f, -1};
    const floats size = lesser_floats(all_floats(14), (floats)((ints)x & INT32_MAX));
    floats exponent = all_floats(2.5841422e-5f);
    TF_UNROLL for (int i = 0; i < 6; i++) exponent = multiply_add(all_floats(minimax[i]), exponent, size);
    exponent = greater_floats(all_floats(-127), exponent);
    const floats rounded = exponent + TF_ROUNDING, tail = power_of_two(rounded, exponent + (TF_ROUNDING - rounded));
    return (void)p, multiply_add(greater_floats(all_floats(0), x), -size, tail);
}

TF_INLINE floats gelu_tanh_lanes(const struct function *p, floats x) {
    return (void)p, x / one_plus_exponential(x * multiply_add(all_floats(-1.5957691f), x * x, all_floats(-0.07135482f)));
}

/* Near zero the difference would cancel, and a series serves. */
TF_INLINE floats floats_tanh_of(floats x) {
    const floats square = x * x, far = 2.0f * floats_sigmoid_of(x + x) - 1.0f;
    const floats near = x + x * square * (-1.0f / 3 + square * (2.0f / 15 - square * (17.0f / 315)));
    return chosen(square < 0.04f, near, far);
}

TF_INLINE floats tanh_lanes(const struct function *p, floats x) { return (void)p, floats_tanh_of(x); }

TF_INLINE void map_lanes(const struct function *p, const float *x, float *y, int first_row, int end_row) {
    const int rest = (end_row - first_row) % TF_LANES, whole = end_row - rest;
    for (int i = first_row; i < whole; i += TF_LANES) store_floats(y + i, ${OP}_lanes(p, floats_at(x + i)), TF_LANES);
    if (rest) store_floats(y + whole, ${OP}_lanes(p, floats_at(x + whole)), rest);
}
