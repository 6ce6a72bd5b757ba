/* Depthwise convolutions in int8. Weights are [height][width][channels]. */
#include "fixed_point.h"
#include "window.h"

TF_INLINE void depthwise_sums_s8(const struct conv_s8 *p, const struct taps *t, const int8_t *x, const int8_t *w,
                                 int count, int32_t *sums) {
    const struct window *s = &p->window;
    const int16_t x_zero = (int16_t)p->x_zero, weight_zero = (int16_t)p->weight_zero;
    for (int i = 0; i < t->rows; i++)
        for (int j = 0; j < t->columns; j++) {
            const int8_t *in = x + tap_offset(s, t, i, j);
            const int8_t *tap = w + ((t->row + i) * s->kernel_width + t->column + j) * s->in_channels;
            for (int c = 0; c < count; c++) sums[c] += (int16_t)(in[c] - x_zero) * (int16_t)(tap[c] - weight_zero);
        }
}

TF_APART void depthwise_s8(const struct conv_s8 *p, const int8_t *x, const int8_t *w, const int32_t *bias,
                           const int32_t *mantissas, const int8_t *exponents, int8_t *y, int first_row, int end_row) {
    const struct window *s = &p->window;
    const int channels = s->in_channels;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            for (int first = 0; first < channels; first += 16) {
                const int count = lesser(16, channels - first);
                int32_t sums[16] = {0};
                if (count == 16) depthwise_sums_s8(p, &t, x + first, w + first, 16, sums);
                else depthwise_sums_s8(p, &t, x + first, w + first, count, sums);
                store_channels(sums, first, count, bias, mantissas, exponents, p->per_channel, &p->storage, y);
                y += count;
            }
        }
}
