/* Depthwise convolutions in float. Weights are [height][width][channels]. */
#include "window.h"

TF_INLINE void depthwise_channels_f32(const struct depthwise_f32 *p, const struct taps *t, const float *x,
                                      const float *w, const float *bias, int count, float *y) {
    const struct window *s = &p->window;
    const float low = p->interval.low, high = p->interval.high;
    float sums[8];
    for (int c = 0; c < count; c++) sums[c] = bias[c];
    for (int i = 0; i < t->rows; i++)
        for (int j = 0; j < t->columns; j++) {
            const float *in = x + tap_offset(s, t, i, j);
            const float *tap = w + ((t->row + i) * s->kernel_width + t->column + j) * s->in_channels;
            TF_UNROLL for (int c = 0; c < count; c++) sums[c] += in[c] * tap[c];
        }
    for (int c = 0; c < count; c++) y[c] = clamped(sums[c], low, high);
}

TF_APART void depthwise_f32(const struct depthwise_f32 *p, const float *x, const float *w, const float *bias, float *y,
                            int first_row, int end_row) {
    const struct window *s = &p->window;
    const int channels = s->in_channels, whole = channels & ~7;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++, y += channels) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            for (int c = 0; c < whole; c += 8) depthwise_channels_f32(p, &t, x + c, w + c, bias + c, 8, y + c);
            for (int c = whole; c < channels; c++) depthwise_channels_f32(p, &t, x + c, w + c, bias + c, 1, y + c);
        }
}
