/* The inner parts of depthwise.c and add.c, with Helium. */
#include "fixed_point.h"

#define TF_DEPTHWISE_GROUP 8
#define TF_ADD_GROUP 4

TF_INLINE void depthwise_tap(const ${TYPE} *x, const int32_t *w, quad *even, quad *odd) {
    const int16x8_t inputs = sizeof *x == 1 ? vldrbq_s16((const int8_t *)x) : vldrhq_s16((const int16_t *)x);
    const int16x8_t weights = vldrbq_s16((const int8_t *)w);
    *even = vaddq_s32(*even, vmullbq_int_s16(inputs, weights));
    *odd = vaddq_s32(*odd, vmulltq_int_s16(inputs, weights));
    __asm__ volatile("" : "+w"(*even), "+w"(*odd) : : "memory"); /* As TF_BARRIER, and keeps the order of the sums. */
}

TF_INLINE void store_eight_s8(int8_t *y, int16x8_t steps, int32_t zero, int count) {
    steps = vqaddq_n_s16(steps, (int16_t)zero);
    steps = vreinterpretq_s16_s8(vqmovnbq_s16(vreinterpretq_s8_s16(steps), steps));
    if (count == 8) vstrbq_s16(y, steps);
    else vstrbq_p_s16(y, steps, vctp16q((uint32_t)count));
}

TF_INLINE void store_eight_s16(int16_t *y, int16x8_t steps, int32_t zero, int count) {
    if (count == 8) vstrhq_s16(y, steps);
    else vstrhq_p_s16(y, steps, vctp16q((uint32_t)count));
    (void)zero;
}

/* `count` channels of one pixel. `w` has eight biases, eight int8 weights a tap, eight mantissas and eight int8
   exponents. In all but the weights the even channels come before the odd ones. */
TF_INLINE const int32_t *depthwise_group(const ${TYPE} *x, int taps, int step, const int32_t *w, int rounding,
                                         int32_t zero, ${TYPE} *y, int count) {
    quad even = vldrwq_s32(w), odd = vldrwq_s32(w + 4);
    const int unrolled = taps <= TF_MOST_UNROLLED_TAPS ? taps : 0;
    w += 8;
    TF_UNROLL for (int tap = 0; tap < unrolled; tap++) depthwise_tap(x + tap * step, w + 2 * tap, &even, &odd);
    for (int tap = unrolled; tap < taps; tap++) depthwise_tap(x + tap * step, w + 2 * tap, &even, &odd);
    w += 2 * taps;
    even = scaled(even, vldrwq_s32(w), vldrbq_s32((const int8_t *)(w + 8)), rounding);
    odd = scaled(odd, vldrwq_s32(w + 4), vldrbq_s32((const int8_t *)(w + 9)), rounding);
    const int16x8_t both = vqmovntq_s32(vqmovnbq_s32(vreinterpretq_s16_s32(even), even), odd);
    store_eight_${TYPE_SUFFIX}(y, both, zero, count);
    return w + 10;
}

TF_INLINE quad scaled_by(quad a, const struct multiplier *by, int rounding) {
    return scaled(a, quad_of(by->mantissa), quad_of(by->exponent), rounding);
}

/* An exponent of 0 comes only with a factor of exactly a half. */
TF_INLINE quad addend(const ${TYPE} *x, int32_t zero, const struct multiplier *by) {
    const quad steps = vsubq_n_s32(quad_load(x), zero);
    if (!by->exponent) return vshlq_n_s32(steps, TF_SUM_HEADROOM(${TYPE}) - 1);
    return scaled_by(vshlq_n_s32(steps, TF_SUM_HEADROOM(${TYPE})), by, TF_ROUNDS_SIGNED);
}

TF_INLINE void store_four_s8(int8_t *y, quad q, int count) {
    q = vshrq_n_s32(vqshlq_n_s32(q, 24), 24);
    if (count == 4) vstrbq_s32(y, q);
    else vstrbq_p_s32(y, q, vctp32q((uint32_t)count));
}

TF_INLINE void store_four_s16(int16_t *y, quad q, int count) {
    q = vshrq_n_s32(vqshlq_n_s32(q, 16), 16);
    if (count == 4) vstrhq_s32(y, q);
    else vstrhq_p_s32(y, q, vctp32q((uint32_t)count));
}

TF_INLINE void add_group(const struct addition *p, const ${TYPE} *a, const ${TYPE} *b, ${TYPE} *y, int count) {
    const quad sum = quad_add(addend(a, p->a_zero, &p->first), addend(b, p->b_zero, &p->second));
    store_four_${TYPE_SUFFIX}(y, vaddq_n_s32(scaled_by(sum, &p->result, p->rounding), p->y_zero), count);
}
