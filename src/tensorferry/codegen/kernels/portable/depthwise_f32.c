/* Depthwise convolutions in float. Weights are [height][width][channels]. ${DIALECT} names the function for a pixel. */
#include "portable/loop_shapes.h"
#include "window.h"

/* Some groups of `width` channels. Both are constants. */
TF_INLINE void depthwise_channels_f32(const struct depthwise_f32 *p, const struct taps *t, const float *x,
                                      const float *w, const float *bias, int groups, int width, float *y) {
    const struct window *s = &p->window;
    const float low = p->interval.low, high = p->interval.high;
    float sums[4][8];
    TF_UNROLL for (int g = 0; g < groups; g++) TF_EACH_LANE(c, width) sums[g][c] = bias[g * width + c];
    TF_ROLLED for (int i = 0; i < t->rows; i++)
        TF_ROLLED for (int j = 0; j < t->columns; j++) {
            const float *in = x + tap_offset(s, t, i, j);
            const float *tap = w + ((t->row + i) * s->kernel_width + t->column + j) * s->in_channels;
            TF_UNROLL for (int g = 0; g < groups; g++)
                TF_EACH_LANE(c, width) sums[g][c] += in[g * width + c] * tap[g * width + c];
        }
    TF_UNROLL for (int g = 0; g < groups; g++) TF_EACH_LANE(c, width) y[g * width + c] = clamped(sums[g][c], low, high);
}

TF_INLINE void plain_depthwise_pixel_f32(const struct depthwise_f32 *p, const struct taps *t, const float *x,
                                         const float *w, const float *bias, float *y) {
    const int channels = p->window.in_channels;
    int c = 0;
#if TF_VECTOR_BYTES
    for (; c + 24 <= channels; c += 24) depthwise_channels_f32(p, t, x + c, w + c, bias + c, 3, 8, y + c);
#endif
    for (; c + 8 <= channels; c += 8) depthwise_channels_f32(p, t, x + c, w + c, bias + c, 1, 8, y + c);
#if TF_VECTOR_BYTES
    for (; c + 4 <= channels; c += 4) depthwise_channels_f32(p, t, x + c, w + c, bias + c, 1, 4, y + c);
#endif
    for (c = channels & (TF_VECTOR_BYTES ? ~3 : ~7); c < channels; c++)
        depthwise_channels_f32(p, t, x + c, w + c, bias + c, 1, 1, y + c);
}

TF_APART void depthwise_f32(const struct depthwise_f32 *p, const float *x, const float *w, const float *bias, float *y,
                            int first_row, int end_row) {
    const struct window *s = &p->window;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++, y += s->out_channels) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            ${DIALECT}_depthwise_pixel_f32(p, &t, x, w, bias, y);
        }
}
