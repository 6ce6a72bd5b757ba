/* Helium's tiles for the float layers. A core whose Helium has only integers takes the plain ones. */
#include "portable/conv_f32.c"
#include "portable/depthwise_f32.c"

#define TF_HELIUM_HAS_FLOATS (__ARM_FEATURE_MVE & 2)

/* Stores up to four floats, clamped. It compares, since Helium's minimum and maximum would lose a NaN. */
TF_INLINE void helium_store_f32(float *y, lanes sums, const struct interval *bounds, int count) {
#if TF_HELIUM_HAS_FLOATS
    float32x4_t v = vreinterpretq_f32_s8(sums);
    v = vdupq_m_n_f32(v, bounds->low, vcmpgtq_f32(vdupq_n_f32(bounds->low), v));
    v = vdupq_m_n_f32(v, bounds->high, vcmpgtq_n_f32(v, bounds->high));
    if (count >= 4) vstrwq_f32(y, v);
    else if (count > 0) vstrwq_p_f32(y, v, vctp32q((uint32_t)count));
#else
    (void)y, (void)sums, (void)bounds, (void)count;
#endif
}

/* One pixel or two by a block of eight channels, of which `count` exist. */
TF_INLINE void helium_tile_f32(const float *x, const float *second, int is_pair, const float *w, int depth,
                               const struct interval *bounds, int channels, int count, float *y) {
#if TF_HELIUM_HAS_FLOATS
    float32x4_t a = vldrwq_f32(w), b = vldrwq_f32(w + 4), c = a, d = b;
    const float *const end = x + depth;
    w += 8;
    TF_UNROLL for (int run = 4; run; run /= 4)
        TF_ROLLED for (; end - x >= run; x += run, second += run, w += 8 * run) {
            __asm__("" : "+r"(w), "+r"(x), "+r"(second)); /* Or each load gets a pointer of its own. */
            TF_UNROLL for (int k = 0; k < run; k++) {
                const float32x4_t lower = vldrwq_f32(w + 8 * k), upper = vldrwq_f32(w + 8 * k + 4);
                a = vfmaq_n_f32(a, lower, x[k]), b = vfmaq_n_f32(b, upper, x[k]);
                if (is_pair) c = vfmaq_n_f32(c, lower, second[k]), d = vfmaq_n_f32(d, upper, second[k]);
                TF_BARRIER;
            }
        }
    helium_store_f32(y, vreinterpretq_s8_f32(a), bounds, count);
    helium_store_f32(y + lesser(4, count), vreinterpretq_s8_f32(b), bounds, count - 4);
    if (!is_pair) return;
    helium_store_f32(y + channels, vreinterpretq_s8_f32(c), bounds, count);
    helium_store_f32(y + channels + lesser(4, count), vreinterpretq_s8_f32(d), bounds, count - 4);
#else
    const float *const in[2] = {x, second};
    float results[2][8];
    tile_f32(in, w, depth, 1 + is_pair, 1, 8, bounds, results);
    for (int i = 0; i <= is_pair; i++) store_f32(y + i * channels, results + i, 8, count);
#endif
}

TF_APART void helium_row_f32(const float *x, const float *w, int depth, int channels, const struct interval *bounds,
                             float *y) {
    for (int c = 0; c < channels; c += 8)
        helium_tile_f32(x, x, 0, w + c * (1 + depth), depth, bounds, channels, channels - c, y + c);
}

TF_APART void helium_pair_f32(const float *const *in, const float *w, int depth, int channels,
                              const struct interval *bounds, float *y) {
    for (int c = 0; c < channels; c += 8)
        helium_tile_f32(in[0], in[1], 1, w + c * (1 + depth), depth, bounds, channels, channels - c, y + c);
}

TF_INLINE void helium_pixels_f32(const float *const *in, const float *w, int depth, int channels,
                                 const struct interval *bounds, int pixels, float *y) {
    TF_ROLLED for (; pixels >= 2; pixels -= 2, in += 2, y += 2 * channels)
        helium_pair_f32(in, w, depth, channels, bounds, y);
    if (pixels) helium_row_f32(*in, w, depth, channels, bounds, y);
}

/* Some vectors of channels from `first` on. Their number is a constant. */
TF_INLINE void helium_depthwise_channels_f32(const struct depthwise_f32 *p, const struct taps *t, const float *x,
                                             const float *w, const float *bias, int first, int vectors, float *y) {
#if TF_HELIUM_HAS_FLOATS
    const struct window *s = &p->window;
    const int channels = s->in_channels, step = s->dilation_across * channels;
    float32x4_t sums[4];
    TF_UNROLL for (int v = 0; v < vectors; v++) sums[v] = vldrwq_f32(bias + first + 4 * v);
    w += (t->row * s->kernel_width + t->column) * channels + first;
    TF_ROLLED for (int i = 0; i < t->rows; i++) {
        const int line = tap_offset(s, t, i, 0) + first;
        TF_ROLLED for (int j = 0; j < t->columns; j++) {
            const float *in = x + line + j * step, *tap = w + (i * s->kernel_width + j) * channels;
            __asm__("" : "+r"(in), "+r"(tap));
            TF_UNROLL for (int v = 0; v < vectors; v++)
                sums[v] = vfmaq_f32(sums[v], vldrwq_f32(in + 4 * v), vldrwq_f32(tap + 4 * v));
        }
    }
    TF_UNROLL for (int v = 0; v < vectors; v++)
        helium_store_f32(y + first + 4 * v, vreinterpretq_s8_f32(sums[v]), &p->interval, 4);
#else
    depthwise_channels_f32(p, t, x + first, w + first, bias + first, vectors, 4, y + first);
#endif
}

TF_INLINE void helium_depthwise_pixel_f32(const struct depthwise_f32 *p, const struct taps *t, const float *x,
                                          const float *w, const float *bias, float *y) {
    const int channels = p->window.in_channels;
    int c = 0;
    for (; c + 16 <= channels; c += 16) helium_depthwise_channels_f32(p, t, x, w, bias, c, 4, y);
    for (; c + 4 <= channels; c += 4) helium_depthwise_channels_f32(p, t, x, w, bias, c, 1, y);
    for (c = channels & ~3; c < channels; c++) depthwise_channels_f32(p, t, x + c, w + c, bias + c, 1, 1, y + c);
}
