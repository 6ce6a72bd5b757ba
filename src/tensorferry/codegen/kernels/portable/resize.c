/* Linear interpolation. T is the type of the image and U that of the weights. */
#include "fixed_point.h"

struct resize {
    int batch, in_height, in_width, in_channels, out_height, out_width;
};

TF_INLINE float blend_f32(float a, float b, float c, float d, float across, float down) {
    return (a * (1 - across) + b * across) * (1 - down) + (c * (1 - across) + d * across) * down;
}

/* The weights have 10 bits of fraction. */
TF_INLINE int8_t blend_s8(int32_t a, int32_t b, int32_t c, int32_t d, int32_t across, int32_t down) {
    const int32_t upper = a * (1024 - across) + b * across, lower = c * (1024 - across) + d * across;
    return (int8_t)shift_rounding(upper * (1024 - down) + lower * down, 20);
}

/* The tables hold two neighbours and the weight of the second, for each row of the result and then each column. */
TF_INLINE void resize_T(const struct resize *s, const T *x, const int32_t *neighbours, const U *weights, T *y) {
    const int channels = s->in_channels, line = s->in_width * channels;
    for (int image = 0; image < s->batch; image++, x += s->in_height * line)
        for (int i = 0; i < s->out_height; i++) {
            const T *upper = x + neighbours[2 * i] * line, *lower = x + neighbours[2 * i + 1] * line;
            for (int j = s->out_height; j < s->out_height + s->out_width; j++) {
                const int left = neighbours[2 * j] * channels, right = neighbours[2 * j + 1] * channels;
                const U across = weights[j], down = weights[i];
                for (int c = 0; c < channels; c++)
                    *y++ = blend_T(upper[left + c], upper[right + c], lower[left + c], lower[right + c], across, down);
            }
        }
}
