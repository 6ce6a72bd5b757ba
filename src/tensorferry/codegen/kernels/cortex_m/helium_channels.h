/* The inner parts of depthwise.c and add.c, with Helium. */

#define TF_DEPTHWISE_GROUP 8
#define TF_ADD_GROUP 4

TF_INLINE void depthwise_tap(const int8_t *x, const int32_t *w, quad *even, quad *odd) {
    const int16x8_t inputs = vldrbq_s16(x), weights = vldrbq_s16((const int8_t *)w);
    *even = vaddq_s32(*even, vmullbq_int_s16(inputs, weights));
    *odd = vaddq_s32(*odd, vmulltq_int_s16(inputs, weights));
    __asm__ volatile("" : "+w"(*even), "+w"(*odd) : : "memory"); /* As TF_BARRIER, and keeps the order of the sums. */
}

/* `count` channels of one pixel. `w` has eight biases, eight int8 weights a tap, eight mantissas and eight int8
   exponents. In all but the weights the even channels come before the odd ones. */
TF_INLINE const int32_t *depthwise_group(const int8_t *x, int taps, int step, const int32_t *w, int is_signed,
                                         int32_t zero, int8_t *y, int count) {
    quad even = vldrwq_s32(w), odd = vldrwq_s32(w + 4);
    const int unrolled = taps <= TF_MOST_UNROLLED_TAPS ? taps : 0;
    w += 8;
    TF_UNROLL for (int tap = 0; tap < unrolled; tap++) depthwise_tap(x + tap * step, w + 2 * tap, &even, &odd);
    for (int tap = unrolled; tap < taps; tap++) depthwise_tap(x + tap * step, w + 2 * tap, &even, &odd);
    w += 2 * taps;
    even = scaled(even, vldrwq_s32(w), quad_load((const int8_t *)(w + 8)), is_signed);
    odd = scaled(odd, vldrwq_s32(w + 4), quad_load((const int8_t *)(w + 9)), is_signed);
    int16x8_t both = vqmovntq_s32(vqmovnbq_s32(vreinterpretq_s16_s32(even), even), odd);
    both = vqaddq_n_s16(both, (int16_t)zero);
    both = vreinterpretq_s16_s8(vqmovnbq_s16(vreinterpretq_s8_s16(both), both));
    if (count == 8) vstrbq_s16(y, both);
    else vstrbq_p_s16(y, both, vctp16q((uint32_t)count));
    return w + 10;
}

TF_INLINE quad scaled_by(quad a, const struct multiplier *by, int is_signed) {
    return scaled(a, quad_of(by->mantissa), quad_of(by->exponent), is_signed);
}

/* An exponent of 0 comes only with a factor of exactly a half. */
TF_INLINE quad addend(const int8_t *x, int32_t zero, const struct multiplier *by) {
    const quad steps = vsubq_n_s32(quad_load(x), zero);
    return by->exponent ? scaled_by(vshlq_n_s32(steps, 20), by, 1) : vshlq_n_s32(steps, 19);
}

TF_INLINE void add_group(const struct addition *p, const int8_t *a, const int8_t *b, int8_t *y, int count) {
    quad sum = quad_add(addend(a, p->a_zero, &p->first), addend(b, p->b_zero, &p->second));
    sum = vaddq_n_s32(scaled_by(sum, &p->result, p->is_signed), p->y_zero);
    sum = vshrq_n_s32(vqshlq_n_s32(sum, 24), 24);
    if (count == 4) vstrbq_s32(y, sum);
    else vstrbq_p_s32(y, sum, vctp32q((uint32_t)count));
}
