/* Between floats and int8, and from one byte to another. A row is one element. */
#include "vector/results.h"

/* Ties go away from zero, and a NaN becomes zero. */
TF_INLINE void quantize_vector(const struct quantizing *p, const float *x, int8_t *y, int count) {
    const floats exact = floats_at(x) / p->scale, reach = all_floats(1000);
    const floats steps = chosen(exact == exact, greater_floats(lesser_floats(exact, reach), -reach), all_floats(0));
    const ints whole = __builtin_convertvector(steps, ints);
    const floats rest = steps - as_floats(whole);
    store_steps(y, whole - (rest >= 0.5f) + (rest <= -0.5f), count, &p->storage);
}

TF_INLINE void quantize_vectors(const struct quantizing *p, const float *x, int8_t *y, int first_row, int end_row) {
    const int rest = (end_row - first_row) % TF_LANES, whole = end_row - rest;
    for (int i = first_row; i < whole; i += TF_LANES) quantize_vector(p, x + i, y + i, TF_LANES);
    if (rest) quantize_vector(p, x + whole, y + whole, rest);
}

TF_INLINE void dequantize_vectors(const struct dequantizing *p, const int8_t *x, float *y, int first_row, int end_row) {
    const int rest = (end_row - first_row) % TF_LANES, whole = end_row - rest;
    for (int i = first_row; i < whole; i += TF_LANES)
        store_floats(y + i, as_floats(bytes_at(x + i) - p->x_zero) * p->scale, TF_LANES);
    if (rest) store_floats(y + whole, as_floats(bytes_at(x + whole) - p->x_zero) * p->scale, rest);
}

TF_APART void look_up_vectors(const void *x, const uint8_t *table, void *y, int first_row, int end_row) {
    int i = first_row;
    for (ints bytes; i + (int)sizeof bytes <= end_row; i += (int)sizeof bytes) {
        memcpy(&bytes, (const char *)x + i, sizeof bytes);
        bytes = looked_up(table, bytes);
        memcpy((char *)y + i, &bytes, sizeof bytes);
    }
    for (; i < end_row; i++) ((uint8_t *)y)[i] = table[((const uint8_t *)x)[i]];
}
