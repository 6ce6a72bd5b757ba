/* Convolutions and dense layers in float. Weights are [outputs / 8][1 + depth][8], with the bias first. */
#include "window.h"

/* Four pixels by eight channels. */
TF_INLINE void tile_f32(const float *const *in, const float *w, int depth, float sums[4][8]) {
    float tile[4][8];
    TF_UNROLL for (int i = 0; i < 4; i++)
        for (int c = 0; c < 8; c++) tile[i][c] = w[c];
    for (int k = 0; k < depth; k++) {
        w += 8;
        TF_UNROLL for (int i = 0; i < 4; i++)
            TF_UNROLL for (int c = 0; c < 8; c++) tile[i][c] += in[i][k] * w[c];
    }
    memcpy(sums, tile, sizeof tile);
}

TF_APART void conv_f32(const struct conv_f32 *p, const float *x, const float *w, void *patches, float *y,
                       int first_row, int end_row) {
    const struct window *s = &p->window;
    const int depth = s->kernel_height * s->kernel_width * s->in_channels, channels = s->out_channels;
    const int end = end_row * s->out_width;
    const float low = p->interval.low, high = p->interval.high;
    y += output_row(s, first_row) * s->out_width * channels;
    for (int start = first_row * s->out_width; start < end; y += lesser(4, end - start) * channels, start += 4) {
        const float *in[4];
        for (int i = 0; i < 4; i++) {
            const int pixel = lesser(start + i, end - 1), row = pixel / s->out_width;
            if (p->is_pointwise) {
                in[i] = x + pixel * depth;
            } else {
                const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, pixel % s->out_width);
                gather_patch(s, t, x, 4, 0, (float *)patches + i * depth);
                in[i] = (float *)patches + i * depth;
            }
        }
        for (int first = 0; first < channels; first += 8) {
            float sums[4][8];
            tile_f32(in, w + first * (1 + depth), depth, sums);
            for (int i = 0; i < lesser(4, end - start); i++)
                for (int c = 0; c < lesser(8, channels - first); c++)
                    y[i * channels + first + c] = clamped(sums[i][c], low, high);
        }
    }
}

TF_APART void dense_f32(const struct dense_f32 *p, const float *x, const float *w, float *y, int first_row,
                        int end_row) {
    const int depth = p->in_channels;
    x += first_row * depth, y += first_row * p->out_channels;
    for (int row = first_row; row < end_row; row++, x += depth)
        for (int first = 0; first < p->out_channels; first += 8) {
            const float *block = w + first * (1 + depth);
            float sums[8];
            memcpy(sums, block, sizeof sums);
            for (int k = 0; k < depth; k++)
                TF_UNROLL for (int c = 0; c < 8; c++) sums[c] += x[k] * block[8 + 8 * k + c];
            for (int c = 0; c < lesser(8, p->out_channels - first); c++)
                *y++ = clamped(sums[c], p->interval.low, p->interval.high);
        }
}
