/* Weights are [outputs][depth] and unsigned, which every core loads in one instruction. With 4 bits, two filters share
   their bytes, and the first has the upper halves. */
#include "window.h"

TF_INLINE int patch_depth(const struct window *s) {
    return s->kernel_height * s->kernel_width * s->in_channels;
}

/* Four filters from `first` on, of which those beyond the last repeat that one. */
TF_INLINE void four_filters(const uint8_t *w, int first, int channels, int depth, const uint8_t **filters) {
    TF_UNROLL for (int j = 0; j < 4; j++) filters[j] = w + (lesser(first + j, channels - 1) >> (${BITS} == 4)) * depth;
}

/* Of the filter with this number. */
TF_INLINE uint8_t weight_in(uint8_t byte, int filter) {
    return (uint8_t)(${BITS} == 8 ? byte : filter % 2 ? byte & 15 : byte >> 4);
}

TF_INLINE uint8_t weight_of(const uint8_t *const *filters, int j, int k) {
    return weight_in(filters[${BITS} == 8 ? j : j & 2][k], j);
}

TF_INLINE uint8_t unsigned_input(int8_t x) {
    return (uint8_t)((uint8_t)x ^ 0x80u);
}

/* What a pixel's window covers: in the input if it is one run there, and else copied to one slot of `patches`. */
static TF_OUTLINED const int8_t *patch_of(const struct conv_s8 *p, const int8_t *x, int pixel, void *patches,
                                          int slot) {
    const struct window *s = &p->window;
    if (p->is_pointwise) return x + pixel * s->in_channels;
    int8_t *const patch = (int8_t *)patches + slot * patch_depth(s);
    gather_patch(s, taps_of_pixel(s, pixel), x, 1, p->x_zero, patch);
    return patch;
}
