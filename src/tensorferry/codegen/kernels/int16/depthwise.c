/* Depthwise convolutions on int16. Weights are [height][width][channels], in int8. */
#include "int16/wide_sums.h"
#include "window.h"

TF_INLINE void depthwise_sums_s16(const struct window *s, const struct taps *t, const int16_t *x, const int8_t *w,
                                  int count, int64_t *sums) {
    for (int i = 0; i < t->rows; i++)
        for (int j = 0; j < t->columns; j++) {
            const int16_t *in = x + tap_offset(s, t, i, j);
            const int8_t *tap = w + ((t->row + i) * s->kernel_width + t->column + j) * s->in_channels;
            for (int c = 0; c < count; c++) sums[c] += in[c] * tap[c];
        }
}

TF_APART void depthwise_s16(const struct conv_s16 *p, const int16_t *x, const int8_t *w, const int64_t *bias,
                            const int32_t *mantissas, const int8_t *exponents, int16_t *y, int first_row, int end_row) {
    const struct window *s = &p->window;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            for (int first = 0; first < s->in_channels; first += 16) {
                const int count = lesser(16, s->in_channels - first);
                int64_t sums[16] = {0};
                depthwise_sums_s16(s, &t, x + first, w + first, count, sums);
                store_wide_channels(p, sums, first, count, bias, mantissas, exponents, y);
                y += count;
            }
        }
}
