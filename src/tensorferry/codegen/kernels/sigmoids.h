/* TFLite's sigmoid and tanh of 16 bits. Inputs count steps of 1 / (3 * 4096), and results have 15 bits of fraction. */

TF_INLINE int32_t interpolated(const uint16_t *table, int32_t x, int bits, int32_t beyond) {
    const int32_t magnitude = x < 0 ? -x : x, i = magnitude >> bits;
    return i >= 255 ? beyond : ((int32_t)table[i] << bits) + (magnitude - (i << bits)) * (table[i + 1] - table[i]);
}

TF_INLINE int32_t sigmoid_of_tripled(const uint16_t *table, int32_t x) {
    const int32_t above = interpolated(table, x, 9, 0x7FFF << 10);
    return (x >= 0 ? above + 512 : (1 << 25) - above + 511) >> 10;
}

TF_INLINE int32_t tanh_of_tripled(const uint16_t *table, int32_t x) {
    const int32_t above = interpolated(table, x, 8, 0xFFFF << 8) - (1 << 23);
    return (x >= 0 ? above + 128 : 127 - above) >> 8;
}
