/* Linear interpolation, of an image of ${TYPE} with weights of ${WEIGHT_TYPE}. Rows count through the batch. */
#include "fixed_point.h"

TF_INLINE float blend_f32(float a, float b, float c, float d, float across, float down) {
    return (a * (1 - across) + b * across) * (1 - down) + (c * (1 - across) + d * across) * down;
}

/* The weights have 10 bits of fraction. */
TF_INLINE int8_t blend_s8(int32_t a, int32_t b, int32_t c, int32_t d, int32_t across, int32_t down) {
    const int32_t upper = a * (1024 - across) + b * across, lower = c * (1024 - across) + d * across;
    return (int8_t)shift_rounding(upper * (1024 - down) + lower * down, 20);
}

/* For each row and each column of the result, the tables hold two neighbours and the weight of the second. */
TF_INLINE void resize(const struct resizing *s, const ${TYPE} *x, const int32_t *rows, const ${WEIGHT_TYPE} *downs,
                      const int32_t *columns, const ${WEIGHT_TYPE} *acrosses, ${TYPE} *y, int first_row, int end_row) {
    const int channels = s->channels, line = s->in_width * channels;
    y += first_row * s->out_width * channels;
    for (int row = first_row; row < end_row; row++) {
        const int i = row % s->out_height;
        const ${TYPE} *image = x + row / s->out_height * s->in_height * line;
        const ${TYPE} *upper = image + rows[2 * i] * line, *lower = image + rows[2 * i + 1] * line;
        for (int j = 0; j < s->out_width; j++) {
            const int left = columns[2 * j] * channels, right = columns[2 * j + 1] * channels;
            const ${WEIGHT_TYPE} across = acrosses[j], down = downs[i];
            for (int c = 0; c < channels; c++)
                *y++ = blend_${TYPE_SUFFIX}(upper[left + c], upper[right + c], lower[left + c], lower[right + c],
                                 across, down);
        }
    }
}
