/* The padding takes no part in a maximum or in an average. */
#include "window.h"

TF_INLINE void pool_f32(const struct pool_f32 *p, const float *x, float *y, int first_row, int end_row) {
    const struct window *s = &p->window;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            for (int c = 0; c < s->in_channels; c++) {
                float total = p->is_average ? 0 : p->interval.low;
                for (int i = 0; i < t.rows; i++)
                    for (int j = 0; j < t.columns; j++) {
                        const float cell = x[tap_offset(s, &t, i, j) + c];
                        total = p->is_average ? total + cell : cell > total ? cell : total;
                    }
                if (p->is_average) total /= (float)(t.rows * t.columns);
                *y++ = clamped(total, p->interval.low, p->interval.high);
            }
        }
}

TF_INLINE void pool_steps(const struct pool_${TYPE_SUFFIX} *p, const ${TYPE} *x, ${TYPE} *y, int first_row,
                          int end_row) {
    const struct window *s = &p->window;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            const int32_t count = t.rows ? t.rows * t.columns : 1;
            for (int c = 0; c < s->in_channels; c++) {
                int32_t total = p->is_average ? 0 : p->low;
                for (int i = 0; i < t.rows; i++)
                    for (int j = 0; j < t.columns; j++) {
                        const int32_t cell = x[tap_offset(s, &t, i, j) + c];
                        total = p->is_average ? total + cell : cell > total ? cell : total;
                    }
                if (p->is_average) total = (total + (total < 0 ? -count : count) / 2) / count;
                *y++ = (${TYPE})bounded(total, p->low, p->high);
            }
        }
}
