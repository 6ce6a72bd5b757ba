/* Depthwise convolutions in int8. Weights are [height][width][channels], and the last tap's fill whole blocks. */
#include "portable/int8/depthwise_vectors.h"

/* Adds the products of one row of a window, two taps at a time, for `count` channels. */
static TF_OUTLINED void add_taps(const struct conv_s8 *p, const int8_t *x, const int8_t *w, int taps, int count,
                                 uint32_t *sums) {
    const int channels = p->window.in_channels, step = p->window.dilation_across * channels;
    const int x_zero = p->x_zero, w_zero = ${HAS_WEIGHT_ZERO} ? p->weight_zero : 0;
    int j = 0;
    for (; j + 2 <= taps; j += 2) {
        const int8_t *const x0 = x + j * step, *const w0 = w + j * channels, *const x1 = x0 + step;
        const int8_t *const w1 = w0 + channels;
        for (int c = 0; c < count; c++)
            sums[c] += (uint32_t)((x0[c] - x_zero) * (w0[c] - w_zero) + (x1[c] - x_zero) * (w1[c] - w_zero));
    }
    if (j == taps) return;
    x += j * step, w += j * channels;
    for (int c = 0; c < count; c++) sums[c] += (uint32_t)((x[c] - x_zero) * (w[c] - w_zero));
}

TF_INLINE void depthwise_sums_s8(const struct conv_s8 *p, const struct taps *t, const int8_t *x, const int8_t *w,
                                 int count, uint32_t *sums) {
    const struct window *s = &p->window;
    for (int c = 0; c < count; c++) sums[c] = 0;
    for (int i = 0; i < t->rows; i++) {
        const int tap = (t->row + i) * s->kernel_width + t->column;
        add_taps(p, x + tap_offset(s, t, i, 0), w + tap * s->in_channels, t->columns, count, sums);
    }
}

TF_APART void depthwise_s8(const struct conv_s8 *p, const int8_t *x, const int8_t *w, const int32_t *bias,
                           const int32_t *mantissas, const int8_t *exponents, int8_t *y, int first_row, int end_row) {
    const struct window *s = &p->window;
    const struct channel_terms terms = {bias, mantissas, exponents};
    const int channels = s->in_channels;
    y += output_row(s, first_row) * s->out_width * channels;
#if TF_VECTOR_BYTES
    if (strip_span(s)) {
        depthwise_by_strips(p, x, w, &terms, y, first_row, end_row);
        return;
    }
#endif
    for (int pixel = first_row * s->out_width; pixel < end_row * s->out_width; pixel++, y += channels) {
        const struct taps t = taps_of_pixel(s, pixel);
        for (int first = 0; first < channels; first += TF_SCALAR_GROUP) {
            const int count = lesser(TF_SCALAR_GROUP, channels - first);
            uint32_t sums[TF_SCALAR_GROUP];
            depthwise_sums_s8(p, &t, x + first, w + first, count, sums);
            store_channels(p, &terms, first, count, sums, y + first);
        }
    }
}
