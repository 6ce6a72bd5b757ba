/* The self-test's inputs, and what its outputs are condensed to. */
#include "board/checksum.h"

/* 16 random bits for each place. */
TF_APART uint32_t noise_at(uint32_t place) {
    place *= 0x9E3779B1u;
    place = (place ^ place >> 15) * 0x85EBCA6Bu;
    return (place ^ place >> 13) * 0xC2B2AE35u >> 16;
}

TF_APART void fill_integers(${TYPE} *x, int count, uint32_t place, int32_t low, uint32_t levels) {
    for (int i = 0; i < count; i++) x[i] = (${TYPE})(low + (int32_t)(noise_at(place++) * levels >> 16));
}

TF_APART void fill_reals(${TYPE} *x, int count, uint32_t place, int32_t low, uint32_t levels, float step) {
    for (int i = 0; i < count; i++) x[i] = (${TYPE})((float)(low + (int32_t)(noise_at(place++) * levels >> 16)) * step);
}

/* Of the integers that `y` was dequantized from. */
TF_APART uint32_t crc_of_steps(uint32_t crc, const float *y, int count, float step) {
    for (int i = 0; i < count; i++) {
        const float steps = y[i] / step;
        const int32_t whole = steps > -1e6f && steps < 1e6f ? (int32_t)(steps + (steps < 0 ? -0.5f : 0.5f)) : INT32_MIN;
        crc = crc_of_numbers(crc, &whole, sizeof whole, sizeof whole);
    }
    return crc;
}

/* Each number goes to one of the sums with a random sign, so that errors do not cancel and roundings do. */
TF_APART void add_to_sums(float *sums, int sum_count, const ${TYPE} *y, int count, uint32_t place) {
    for (int i = 0; i < count; i++) sums[i % sum_count] += noise_at(place++) & 1 ? -(float)y[i] : (float)y[i];
}

/* The bits tell a NaN, since -ffast-math lets the compiler assume that there is none. */
TF_APART int sums_differ(const float *sums, const float *right, int count, float tolerance) {
    for (int i = 0; i < count; i++) {
        const volatile float sum = sums[i];
        const float copy = sum;
        uint32_t bits;
        memcpy(&bits, &copy, sizeof bits);
        if ((bits >> 23 & 0xFF) == 0xFF || copy - right[i] > tolerance || right[i] - copy > tolerance) return 1;
    }
    return 0;
}
