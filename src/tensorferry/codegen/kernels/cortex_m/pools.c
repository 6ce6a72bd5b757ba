/* Pools and means on ${TYPE}, some channels at a time. The padding takes no part. */
#include "fixed_point.h"
#include "window.h"

TF_INLINE void group_max_pool(const struct pool_${TYPE_SUFFIX} *p, const ${TYPE} *x, ${TYPE} *y, int first_row,
                              int end_row) {
    const struct window *s = &p->window;
    const int size = sizeof *y, group = TF_LANES / size;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        TF_ROLLED for (int column = 0; column < s->out_width; column++, y += s->in_channels) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            TF_ROLLED for (int c = 0; c < s->in_channels; c += group) {
                const int first = group_start(c, s->in_channels, group);
                lanes largest = lanes_of_${TYPE_SUFFIX}(p->low);
                for (int i = 0; i < t.rows; i++)
                    for (int j = 0; j < t.columns; j++)
                        largest = lanes_max_${TYPE_SUFFIX}(largest, lanes_load(x + tap_offset(s, &t, i, j) + first));
                if (p->high < greatest_integer())
                    largest = lanes_min_${TYPE_SUFFIX}(largest, lanes_of_${TYPE_SUFFIX}(p->high));
                lanes_store(y + first, largest, lesser(s->in_channels, group) * size);
            }
        }
}

TF_INLINE void group_average_pool(const struct pool_${TYPE_SUFFIX} *p, const ${TYPE} *x, ${TYPE} *y, int first_row,
                                  int end_row) {
    const struct window *s = &p->window;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        TF_ROLLED for (int column = 0; column < s->out_width; column++, y += s->in_channels) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            const int32_t count = t.rows ? t.rows * t.columns : 1;
            TF_ROLLED for (int c = 0; c < s->in_channels; c += 4) {
                const int first = group_start(c, s->in_channels, 4);
                quad total = quad_of(0);
                int32_t sums[4];
                TF_ROLLED for (int i = 0; i < t.rows; i++)
                    for (int j = 0; j < t.columns; j++)
                        total = quad_add(total, quad_load(x + tap_offset(s, &t, i, j) + first));
                quad_spill(sums, total);
                for (int i = 0; i < lesser(s->in_channels, 4); i++) {
                    const int32_t average = (sums[i] + (sums[i] < 0 ? -count : count) / 2) / count;
                    y[first + i] = (${TYPE})bounded(average, p->low, p->high);
                }
            }
        }
}

/* For a mean, the multiplier divides too. */
TF_INLINE void group_sum(const struct sum_${TYPE_SUFFIX} *p, const ${TYPE} *x, ${TYPE} *y, int first_row, int end_row) {
    const struct axis *s = &p->axis;
    x += first_row * s->count * s->inner, y += first_row * s->inner;
    TF_ROLLED for (int row = first_row; row < end_row; row++, x += s->count * s->inner, y += s->inner)
        TF_ROLLED for (int c = 0; c < s->inner; c += 4) {
            const int first = group_start(c, s->inner, 4);
            quad total = quad_of(-p->x_zero * s->count);
            int32_t sums[4];
            for (int j = 0; j < s->count; j++) total = quad_add(total, quad_load(x + j * s->inner + first));
            quad_spill(sums, total);
            for (int i = 0; i < 4; i++) y[first + i] = (${TYPE})storable(times(sums[i], &p->multiplier), &p->storage);
        }
}
