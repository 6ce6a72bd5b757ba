/* The inner parts of depthwise.c and add.c, with the DSP instructions. */
#include "fixed_point.h"

#define TF_DEPTHWISE_GROUP 4
#define TF_ADD_GROUP 4

/* The weights are two words of int16: for channels 0 and 2, and for channels 1 and 3. Gives what follows them. */
TF_INLINE const int32_t *depthwise_tap_s8(const int8_t *x, const int32_t *w, int32_t *sums) {
    int32_t for_even, for_odd, even;
    lanes odd = lanes_load(x);
    __asm__ volatile("ldrd %[for_even], %[for_odd], [%[w]], #8\n"
                     "sxtb16 %[even], %[odd]\n sxtb16 %[odd], %[odd], ror #8\n"
                     "smlabb %0, %[even], %[for_even], %0\n smlabb %1, %[odd], %[for_odd], %1\n"
                     "smlatt %2, %[even], %[for_even], %2\n smlatt %3, %[odd], %[for_odd], %3"
                     : "+&r"(sums[0]), "+&r"(sums[1]), "+&r"(sums[2]), "+&r"(sums[3]), [w] "+&r"(w), [odd] "+&r"(odd),
                       [even] "=&r"(even), [for_even] "=&r"(for_even), [for_odd] "=&r"(for_odd)
                     :
                     : "memory");
    return w;
}

TF_INLINE const int32_t *depthwise_tap_s16(const int16_t *x, const int32_t *w, int32_t *sums) {
    int32_t for_even, for_odd;
    __asm__ volatile("ldrd %[for_even], %[for_odd], [%[w]], #8\n"
                     "smlabb %0, %[front], %[for_even], %0\n smlatb %1, %[front], %[for_odd], %1\n"
                     "smlabt %2, %[back], %[for_even], %2\n smlatt %3, %[back], %[for_odd], %3"
                     : "+&r"(sums[0]), "+&r"(sums[1]), "+&r"(sums[2]), "+&r"(sums[3]), [w] "+&r"(w),
                       [for_even] "=&r"(for_even), [for_odd] "=&r"(for_odd)
                     : [front] "r"(lanes_load(x)), [back] "r"(lanes_load(x + 2))
                     : "memory");
    return w;
}

/* `count` channels of one pixel. `w` has four biases, the taps, and four times a fraction and a shift. */
TF_INLINE const int32_t *depthwise_group(const ${TYPE} *x, int taps, int step, const int32_t *w, int rounding,
                                         int32_t zero, ${TYPE} *y, int count) {
    int32_t sums[4] = {w[0], w[1], w[2], w[3]};
    w += 4;
    const int unrolled = taps <= TF_MOST_UNROLLED_TAPS ? taps : 0;
    TF_UNROLL for (int tap = 0; tap < unrolled; tap++) w = depthwise_tap_${TYPE_SUFFIX}(x + tap * step, w, sums);
    for (int tap = unrolled; tap < taps; tap++) w = depthwise_tap_${TYPE_SUFFIX}(x + tap * step, w, sums);
    TF_UNROLL for (int i = 0; i < count; i++) {
        const int32_t fraction = w[2 * i], shift = w[2 * i + 1];
        y[i] = saturated(scaled(sums[i], fraction, shift, rounding, zero));
    }
    return w + 8;
}

TF_INLINE int32_t scaled_by(int32_t a, const struct multiplier *by, int rounding, int32_t zero) {
    return scaled(a, (int32_t)(2 * (uint32_t)by->mantissa), -by->exponent, rounding, zero);
}

/* An exponent of 0 comes only with a factor of exactly a half. */
TF_INLINE int32_t addend(int32_t x, int32_t zero, const struct multiplier *by) {
    const int32_t unit = 1 << TF_SUM_HEADROOM(${TYPE});
    return by->exponent ? scaled_by((x - zero) * unit, by, TF_ROUNDS_SIGNED, 0) : (x - zero) * (unit / 2);
}

TF_INLINE void add_group(const struct addition *p, const ${TYPE} *a, const ${TYPE} *b, ${TYPE} *y, int count) {
    TF_UNROLL for (int i = 0; i < count; i++) {
        const int32_t sum = addend(a[i], p->a_zero, &p->first) + addend(b[i], p->b_zero, &p->second);
        y[i] = saturated(scaled_by(sum, &p->result, p->rounding, p->y_zero));
    }
}
