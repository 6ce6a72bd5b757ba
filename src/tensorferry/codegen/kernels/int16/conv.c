/* Convolutions and dense layers on int16. Weights are [outputs][depth], in int8. */
#include "int16/wide_sums.h"
#include "window.h"

/* The products of one patch with four filters, of which those beyond `last` repeat that one.
   Any 256 of them can be summed in 32 bits. */
TF_INLINE void four_wide_dots(const int16_t *x, const int8_t *w, int last, int depth, int64_t *sums) {
    const int8_t *w1 = w + lesser(1, last) * depth, *w2 = w + lesser(2, last) * depth;
    const int8_t *w3 = w + lesser(3, last) * depth;
    sums[0] = sums[1] = sums[2] = sums[3] = 0;
    for (int start = 0; start < depth; start += 256) {
        const int end = lesser(start + 256, depth);
        int32_t a = 0, b = 0, c = 0, d = 0;
        for (int k = start; k < end; k++) a += x[k] * w[k], b += x[k] * w1[k], c += x[k] * w2[k], d += x[k] * w3[k];
        sums[0] += a, sums[1] += b, sums[2] += c, sums[3] += d;
    }
}

TF_APART void conv_s16(const struct conv_s16 *p, const int16_t *x, const int8_t *w, const int64_t *bias,
                       const int32_t *mantissas, const int8_t *exponents, void *patch, int16_t *y, int first_row,
                       int end_row) {
    const struct window *s = &p->window;
    const int depth = s->kernel_height * s->kernel_width * s->in_channels;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++) {
            const int16_t *in = p->is_pointwise ? x + row * depth : (const int16_t *)patch;
            if (!p->is_pointwise)
                gather_patch(s, taps_of(s, row / s->out_height, row % s->out_height, column), x, 2, 0, patch);
            for (int first = 0; first < s->out_channels; first += 4) {
                const int count = lesser(4, s->out_channels - first);
                int64_t sums[4];
                four_wide_dots(in, w + first * depth, count - 1, depth, sums);
                store_wide_channels(p, sums, first, count, bias, mantissas, exponents, y);
                y += count;
            }
        }
}
