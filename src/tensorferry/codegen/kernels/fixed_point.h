/* Integer arithmetic that rounds where TFLite Micro does. */

/* a * b / 2^31, ties up. */
TF_INLINE int32_t high_product(int32_t a, int32_t b) {
#if defined(__thumb__) && !defined(__thumb2__) /* A Cortex-M0 would call a routine for a product of 64 bits. */
    const int32_t a_high = a >> 16, a_low = a & 0xFFFF, b_high = b >> 16, b_low = b & 0xFFFF;
    const int32_t lower = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    const int32_t upper = a_low * b_high + (lower & 0x7FFF);
    return (int32_t)(2u * (uint32_t)(a_high * b_high) + (uint32_t)((lower >> 15) + (((upper >> 14) + 1) >> 1)));
#else
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
#endif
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

/* The same in fewer steps, for a core that takes one number at a time. The mantissa is not negative. */
TF_INLINE int32_t rescale_alone(int32_t a, int32_t mantissa, int exponent) {
    const int32_t product = high_product(exponent > 0 ? (int32_t)((uint32_t)a << exponent) : a, mantissa);
    return exponent >= 0 ? product : (((product + (product >> 31)) >> ~exponent) + 1) >> 1;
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
