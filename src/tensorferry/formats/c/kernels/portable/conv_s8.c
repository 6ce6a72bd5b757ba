/* Convolutions and dense layers in int8. Weights are [outputs][depth], and the bias makes up for the input's zero. */
#include "fixed_point.h"
#include "window.h"

struct conv_s8 {
    struct window window;
    int is_pointwise, per_channel;
    int32_t x_zero, weight_zero;
    struct result storage;
};

/* The products of one patch with four filters. Compilers vectorise the first loop, whose count they know to fit. */
TF_INLINE void four_dots(const int8_t *x, const int8_t *const *w, int depth, int32_t *sums) {
    const int8_t *w0 = w[0], *w1 = w[1], *w2 = w[2], *w3 = w[3];
    const int whole = depth & ~15;
    int32_t a = 0, b = 0, c = 0, d = 0;
    for (int k = 0; k < whole; k++) a += x[k] * w0[k], b += x[k] * w1[k], c += x[k] * w2[k], d += x[k] * w3[k];
    for (int k = whole; k < depth; k++) a += x[k] * w0[k], b += x[k] * w1[k], c += x[k] * w2[k], d += x[k] * w3[k];
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

TF_APART void conv_s8(const struct conv_s8 *p, const int8_t *x, const int8_t *w, const int32_t *bias,
                      const int32_t *mantissas, const int8_t *exponents, void *patch, int8_t *y) {
    const struct window *s = &p->window;
    const struct result storage = p->storage;
    const int depth = s->kernel_height * s->kernel_width * s->in_channels;
    const int channels = s->out_channels, step = p->per_channel;
    for (int row = 0; row < s->batch * s->out_height; row++)
        for (int column = 0; column < s->out_width; column++) {
            const int8_t *in = p->is_pointwise ? x + column * depth : (const int8_t *)patch;
            int32_t excess = 0;
            if (!p->is_pointwise)
                gather_patch(s, taps_of(s, row / s->out_height, row % s->out_height, column), x, 1, p->x_zero, patch);
            for (int k = 0; p->weight_zero && k < depth; k++) excess += in[k] * p->weight_zero;
            for (int first = 0; first < channels; first += 4) {
                const int8_t *filters[4];
                int32_t sums[4];
                for (int i = 0; i < 4; i++) filters[i] = w + lesser(first + i, channels - 1) * depth;
                four_dots(in, filters, depth, sums);
                for (int c = first; c < lesser(first + 4, channels); c++) {
                    const int32_t total = (int32_t)((uint32_t)(sums[c - first] - excess) + (uint32_t)bias[c]);
                    *y++ = stored(rescale(total, mantissas[c * step], exponents[c * step]), &storage);
                }
            }
        }
}
