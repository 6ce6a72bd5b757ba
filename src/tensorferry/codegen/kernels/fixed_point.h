/* Integer arithmetic that rounds where TFLite Micro does. */

/* a * b / 2^31, ties up. */
TF_INLINE int32_t high_product(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

/* a / 2^shift, ties away from zero, for a shift up to 31. */
TF_INLINE int32_t shift_rounding(int32_t a, int shift) {
    const int32_t mask = (int32_t)((1u << shift) - 1);
    return (a >> shift) + ((a & mask) > (mask >> 1) + (a < 0));
}

TF_INLINE int32_t rescale(int32_t a, int32_t mantissa, int exponent) {
    const int left = exponent > 0 ? exponent : 0;
    return shift_rounding(high_product((int32_t)((uint32_t)a << left), mantissa), left - exponent);
}

TF_INLINE int32_t times(int32_t a, const struct multiplier *by) {
    return rescale(a, by->mantissa, by->exponent);
}

/* From steps to the integer that stands for them. */
TF_INLINE int32_t storable(int32_t steps, const struct storage *r) {
    return bounded(steps, r->low - r->y_zero, r->high - r->y_zero) + r->y_zero;
}

TF_INLINE int8_t stored(int32_t steps, const struct storage *r) {
    return (int8_t)storable(steps, r);
}

/* The bits by which the operands of a sum are shifted up before they get one scale. */
#define TF_SUM_HEADROOM(type) (sizeof(type) == 1 ? 20 : 15)

/* The results of some channels from `first` on. Unless `per_channel`, one multiplier serves them all. */
TF_INLINE void store_channels(int32_t *sums, int first, int count, const int32_t *bias, const int32_t *mantissas,
                             const int8_t *exponents, int per_channel, const struct storage *r, int8_t *y) {
    const struct storage storage = *r;
    const int32_t shared_mantissa = mantissas[0], shared_exponent = exponents[0];
    for (int i = 0; i < count; i++) sums[i] = (int32_t)((uint32_t)sums[i] + (uint32_t)bias[first + i]);
    if (per_channel)
        for (int i = 0; i < count; i++) sums[i] = rescale(sums[i], mantissas[first + i], exponents[first + i]);
    else
        for (int i = 0; i < count; i++) sums[i] = rescale(sums[i], shared_mantissa, shared_exponent);
    for (int i = 0; i < count; i++) y[i] = stored(sums[i], &storage);
}
