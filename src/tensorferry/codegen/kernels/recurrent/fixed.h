/* The arithmetic of a recurrent layer on integers. Numbers have 15 bits of fraction, and saturate at 30 bits.
   ${HIGH} is `high_product` for a first factor below 2^30. */
#include "recurrent/loop.h"

#define TF_FIXED_LIMIT (1 << 29)

TF_INLINE int32_t fixed_one(void) { return 1 << 15; }

TF_INLINE ${GROUP} fixed_saturated(${GROUP} x) { return ${GROUP}_between(x, -TF_FIXED_LIMIT, TF_FIXED_LIMIT - 1); }

/* The share is at most 1. */
TF_INLINE ${GROUP} fixed_product(${GROUP} share, ${GROUP} x) { return ${HIGH}(x + x, share * (1 << 15)); }

TF_INLINE ${GROUP} fixed_times(${GROUP} mantissa, ${GROUP} x, int shift) {
    x = ${HIGH}(mantissa, x);
    return shift ? ${GROUP}_between(x, -(TF_FIXED_LIMIT >> shift), TF_FIXED_LIMIT >> shift) * (1 << shift) : x;
}

TF_INLINE ${GROUP} fixed_part(const struct gate_matrix *m, const int32_t *terms, ${GROUP} sum, int shift) {
    return fixed_times(${GROUP}_at(terms + m->mantissas), sum, m->shift + shift);
}

/* `bits` of `x` lie between two entries of the table, and the result has so many more than an entry. */
TF_INLINE ${GROUP} logistic(const void *table, ${GROUP} x, int bits) {
    ${GROUP} right;
    x = ${GROUP}_between(x, -(256 << bits), (256 << bits) - 1);
    const ${GROUP} left = ${GROUP}_entries((const uint16_t *)table + 256, x >> bits, &right);
    return (left << bits) + (right - left) * (x & ((1 << bits) - 1));
}

TF_INLINE ${GROUP} fixed_sigmoid(const void *table, ${GROUP} x) { return (logistic(table, x, 11) + (1 << 11)) >> 12; }

TF_INLINE ${GROUP} fixed_tanh(const void *table, ${GROUP} x) {
    return ((logistic(table, x, 10) + (1 << 9)) >> 10) - (1 << 15);
}

/* Between a tensor's steps and these numbers, ties up. Most states are held as they are. */
TF_INLINE int32_t fixed_converted(int32_t x, const struct multiplier *by) {
    if (by->mantissa == 1 << 30 && by->exponent == 1) return x;
    const int64_t y = (((int64_t)x * by->mantissa >> (30 - by->exponent)) + 1) >> 1;
    if (by->exponent <= 0) return (int32_t)y;
    return y < -TF_FIXED_LIMIT ? -TF_FIXED_LIMIT : y >= TF_FIXED_LIMIT ? TF_FIXED_LIMIT - 1 : (int32_t)y;
}

TF_INLINE int32_t steps_at(const struct port *port, const void *x, int at) {
    return port->bytes == 1 ? ((const int8_t *)x)[at] - port->zero : ((const int16_t *)x)[at];
}

TF_INLINE void fixed_read(const struct port *port, const void *x, int at, int count, int32_t *y) {
    for (int i = 0; port->bytes && i < count; i++) y[i] = fixed_converted(steps_at(port, x, at + i), &port->multiplier);
}

TF_INLINE void fixed_write(const struct port *port, const int32_t *x, int is_valid, int at, int count, void *y) {
    for (int i = 0; port->bytes && i < count; i++) {
        const int32_t stored = fixed_converted(is_valid ? x[i] : 0, &port->multiplier) + port->zero;
        if (port->bytes == 1) ((int8_t *)y)[at + i] = (int8_t)bounded(stored, INT8_MIN, INT8_MAX);
        else ((int16_t *)y)[at + i] = (int16_t)bounded(stored, INT16_MIN, INT16_MAX);
    }
}

TF_INLINE void fixed_input_vector(const struct port *port, const void *x, int at, int count, int depth, int16_t *y) {
    if (port->bytes == 2) memcpy(y, (const int16_t *)x + at, sizeof *y * (size_t)count);
    for (int i = 0; port->bytes == 1 && i < count; i++) y[i] = (int16_t)(steps_at(port, x, at + i) * 128);
    for (int i = count; i < depth; i++) y[i] = 0;
}

/* Gives the bits by which it is shifted, so that all of its numbers fit. Those beyond the units meet no weights. */
TF_INLINE int fixed_state_vector(const struct sequences *s, const int32_t *x, int depth, int16_t *y) {
    int32_t bits = 0;
    int shift = 0;
    for (int i = 0; s->may_exceed_one && i < s->units; i++) bits |= x[i] ^ (x[i] >> 31);
    while (bits >> (15 + shift)) shift++;
    TF_ROLLED for (int i = 0; i < s->width; i += (int)(sizeof(${GROUP}) / sizeof *x))
        put_short_${GROUP}(y + i, (${GROUP}_at(x + i) + (1 << shift >> 1)) >> shift);
    for (int i = s->width; i < depth; i++) y[i] = 0;
    return shift;
}
