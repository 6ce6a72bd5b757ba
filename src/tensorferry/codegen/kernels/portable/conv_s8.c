/* Convolutions and dense layers in int8. Weights are [outputs][depth], and the bias makes up for the input's zero. */
#include "fixed_point.h"
#include "window.h"

/* The products of one patch with four filters from `first` on, of which those beyond `last` repeat that one. */
TF_INLINE void four_dots_8(const int8_t *x, const int8_t *w, int first, int last, int depth, int32_t start,
                           int32_t *sums) {
    w += first * depth;
    const int8_t *w1 = w + lesser(1, last) * depth, *w2 = w + lesser(2, last) * depth, *w3 = w + lesser(3, last) * depth;
    int32_t a = start, b = start, c = start, d = start;
    for (int k = 0; k < depth; k++) a += x[k] * w[k], b += x[k] * w1[k], c += x[k] * w2[k], d += x[k] * w3[k];
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

TF_INLINE int32_t low_nibble(int8_t both) {
    return ((both & 15) ^ 8) - 8;
}

/* With 4 bits, two filters share their bytes, and the first has the upper halves. */
TF_INLINE void four_dots_4(const int8_t *x, const int8_t *w, int first, int last, int depth, int32_t start,
                           int32_t *sums) {
    w += first / 2 * depth;
    const int8_t *w2 = w + (last > 1) * depth;
    int32_t a = start, b = start, c = start, d = start;
    for (int k = 0; k < depth; k++) {
        a += x[k] * (w[k] >> 4), b += x[k] * low_nibble(w[k]);
        c += x[k] * (w2[k] >> 4), d += x[k] * low_nibble(w2[k]);
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

TF_APART void conv_s8(const struct conv_s8 *p, const int8_t *x, const int8_t *w, const int32_t *bias,
                      const int32_t *mantissas, const int8_t *exponents, void *patch, int8_t *y, int first_row,
                      int end_row) {
    const struct window *s = &p->window;
    const int depth = s->kernel_height * s->kernel_width * s->in_channels;
    const int channels = s->out_channels;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++) {
            const int8_t *in = p->is_pointwise ? x + row * depth : (const int8_t *)patch;
            int32_t excess = 0;
            if (!p->is_pointwise)
                gather_patch(s, taps_of(s, row / s->out_height, row % s->out_height, column), x, 1, p->x_zero, patch);
            for (int k = 0; p->weight_zero && k < depth; k++) excess += in[k] * p->weight_zero;
            for (int first = 0; first < channels; first += 16) {
                const int count = lesser(16, channels - first);
                int32_t sums[16];
                for (int i = 0; i < count; i += 4)
                    four_dots_${BITS}(in, w, first + i, count - 1 - i, depth, -excess, sums + i);
                store_channels(sums, first, count, bias, mantissas, exponents, p->per_channel, &p->storage, y);
                y += count;
            }
        }
}
