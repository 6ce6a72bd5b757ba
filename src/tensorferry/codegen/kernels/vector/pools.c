/* Pools and sums, a vector of channels at a time. The tensors have ${TYPE}, and rows are as in portable/. */
#include "vector/results.h"
#include "window.h"

TF_INLINE void pool_vector_f32(const struct pool_f32 *p, const struct taps *t, const float *x, int count, float *y) {
    floats total = all_floats(p->is_average ? 0 : p->interval.low);
    for (int i = 0; i < t->rows; i++)
        for (int j = 0; j < t->columns; j++) {
            const floats cells = floats_at(x + tap_offset(&p->window, t, i, j));
            total = p->is_average ? total + cells : greater_floats(cells, total);
        }
    store_floats(y, clamped_floats(p->is_average ? total / (float)(t->rows * t->columns) : total, &p->interval), count);
}

TF_INLINE void pool_vector_s8(const struct pool_s8 *p, const struct taps *t, const int8_t *x, int count, int8_t *y) {
    const int32_t taps = t->rows ? t->rows * t->columns : 1;
    ints total = all_ints(p->is_average ? 0 : p->low);
    for (int i = 0; i < t->rows; i++)
        for (int j = 0; j < t->columns; j++) {
            const ints cells = bytes_at(x + tap_offset(&p->window, t, i, j));
            total = p->is_average ? total + cells : greater_ints(cells, total);
        }
    if (p->is_average) total = (total + ((total >> 31) | 1) * (taps / 2)) / taps;
    store_clamped(y, total, count, p->low, p->high);
}

TF_INLINE void pool_pixel(const struct pool_${TYPE_SUFFIX} *p, const struct taps *t, const ${TYPE} *x, ${TYPE} *y) {
    const int rest = p->window.in_channels % TF_LANES, whole = p->window.in_channels - rest;
    for (int c = 0; c < whole; c += TF_LANES) pool_vector_${TYPE_SUFFIX}(p, t, x + c, TF_LANES, y + c);
    if (rest) pool_vector_${TYPE_SUFFIX}(p, t, x + whole, rest, y + whole);
}

TF_INLINE void pool_vectors(const struct pool_${TYPE_SUFFIX} *p, const ${TYPE} *x, ${TYPE} *y, int first_row,
                            int end_row) {
    const struct window *s = &p->window;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
    for (int row = first_row; row < end_row; row++)
        for (int column = 0; column < s->out_width; column++, y += s->in_channels) {
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, column);
            const struct taps all = {t.offset, 0, 0, s->kernel_height, s->kernel_width};
            /* Away from the border the counts are constants. */
            if (t.rows == all.rows && t.columns == all.columns) pool_pixel(p, &all, x, y);
            else pool_pixel(p, &t, x, y);
        }
}

/* Partial sums keep a long sum accurate. */
TF_INLINE void sum_vector_f32(const struct sum_f32 *p, const float *x, int count, float *y) {
    floats total = all_floats(0);
    for (int start = 0; start < p->axis.count; start += 64) {
        floats part = all_floats(0);
        for (int j = start; j < lesser(start + 64, p->axis.count); j++) part += floats_at(x + j * p->axis.inner);
        total += part;
    }
    store_floats(y, total / p->divisor, count);
}

TF_INLINE void sum_vector_s8(const struct sum_s8 *p, const int8_t *x, int count, int8_t *y) {
    ints total = all_ints(-p->x_zero * p->axis.count);
    for (int j = 0; j < p->axis.count; j++) total += bytes_at(x + j * p->axis.inner);
    store_steps(y, times_ints(total, &p->multiplier, 1), count, &p->storage);
}

TF_INLINE void sum_vectors(const struct sum_${TYPE_SUFFIX} *p, const ${TYPE} *x, ${TYPE} *y, int first_row,
                           int end_row) {
    const int inner = p->axis.inner, rest = inner % TF_LANES, whole = inner - rest;
    x += first_row * p->axis.count * inner, y += first_row * inner;
    for (int i = first_row; i < end_row; i++, x += p->axis.count * inner, y += inner) {
        for (int k = 0; k < whole; k += TF_LANES) sum_vector_${TYPE_SUFFIX}(p, x + k, TF_LANES, y + k);
        if (rest) sum_vector_${TYPE_SUFFIX}(p, x + whole, rest, y + whole);
    }
}
