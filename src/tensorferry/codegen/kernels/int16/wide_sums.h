/* From sums of up to 48 bits to int16. */
#include "fixed_point.h"

/* With the upper half of the mantissa. It rounds once, ties up. */
TF_INLINE int16_t wide_result(int64_t sum, int32_t mantissa, int exponent, const struct storage *r) {
    const int32_t factor = lesser((int)(((uint32_t)mantissa + 0x8000) >> 16), 0x7FFF);
    const int64_t steps = ((sum * factor >> (14 - exponent)) + 1) >> 1;
    return (int16_t)(steps < r->low ? r->low : steps > r->high ? r->high : steps);
}

/* The results of some channels from `first` on. A layer with an int32 bias rounds as in int8, if its sum fits. */
TF_INLINE void store_wide_channels(const struct conv_s16 *p, const int64_t *sums, int first, int count,
                                   const int64_t *bias, const int32_t *mantissas, const int8_t *exponents, int16_t *y) {
    for (int i = 0; i < count; i++) {
        const int own = p->per_channel ? first + i : 0;
        const int64_t sum = sums[i] + bias[first + i];
        if (p->rounds_once || sum != (int32_t)sum) y[i] = wide_result(sum, mantissas[own], exponents[own], &p->storage);
        else y[i] = (int16_t)storable(rescale((int32_t)sum, mantissas[own], exponents[own]), &p->storage);
    }
}
