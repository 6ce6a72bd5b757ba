/* Depthwise convolutions in float do so little with a cell that copying it would show. This one skips the padding. */
#include "vector/tiling.h"

/* Weights are [vectors][height][width][lanes]. At a border, `column` is a constant and the tests cost nothing. */
TF_INLINE void depthwise_tile(const struct depthwise_rows *p, const struct taps *t, int column, int is_at_border,
                              const float *x, const float *w, const float *bias, int count, float *y) {
    const struct window *s = &p->window;
    const int left = column * s->stride_across - s->pad_left;
    floats sums[28];
    TF_UNROLL for (int i = 0; i < p->tile_columns; i++) sums[i] = floats_at(bias);
    TF_ROLLED for (int row = 0; row < t->rows; row++) {
        const float *in = x + tap_offset(s, t, row, 0) + (is_at_border ? 0 : left * s->in_channels);
        const float *taps = w + (t->row + row) * s->kernel_width * TF_LANES;
        TF_HIDE_POINTER(in);
        TF_UNROLL for (int n = 0; n < p->tile_columns * s->kernel_width; n++) {
            const int i = n / s->kernel_width, j = n % s->kernel_width;
            const int cell = i * s->stride_across + j * s->dilation_across + (is_at_border ? left : 0);
            if (!is_at_border || (cell >= 0 && cell < s->in_width))
                sums[i] = multiply_add(sums[i], floats_at(in + cell * s->in_channels), floats_at(taps + j * TF_LANES));
        }
    }
    TF_UNROLL for (int i = 0; i < p->tile_columns; i++)
        store_floats(y + (column + i) * s->out_channels, clamped_floats(sums[i], &p->interval), count);
}

TF_INLINE void depthwise_tiles(const struct depthwise_rows *p, const struct taps *t, int column, int is_at_border,
                               const float *x, const float *w, const float *bias, float *y) {
    const int taps = p->window.kernel_height * p->window.kernel_width;
    const int rest = p->window.out_channels % TF_LANES, whole = p->window.out_channels - rest;
    TF_ROLLED for (int c = 0; c < whole; c += TF_LANES)
        depthwise_tile(p, t, column, is_at_border, x + c, w + c * taps, bias + c, TF_LANES, y + c);
    if (rest) depthwise_tile(p, t, column, is_at_border, x + whole, w + whole * taps, bias + whole, rest, y + whole);
}

TF_INLINE void depthwise_rows(const struct depthwise_rows *p, const float *x, const float *w, const float *bias,
                              const float *other, float *y, int first_row, int end_row) {
    const struct window *s = &p->window;
    const int last = s->out_width - p->tile_columns, line = s->out_width * s->out_channels;
    struct window rows_only = *s;
    rows_only.pad_left = 0;
    y += output_row(s, first_row) * line, other += output_row(s, first_row) * line;
    TF_ROLLED for (int row = first_row; row < end_row; row++, y += line, other += line) {
        const struct taps t = taps_of(&rows_only, row / s->out_height, row % s->out_height, 0);
        depthwise_tiles(p, &t, 0, 1, x, w, bias, y);
        TF_ROLLED for (int j = p->tile_columns; j < last; j += p->tile_columns)
            depthwise_tiles(p, &t, lesser(j, p->last_inner), 0, x, w, bias, y);
        if (last) depthwise_tiles(p, &t, last, 1, x, w, bias, y);
        finish_runs(&p->epilogue, 1, 0, line, other, y);
    }
}
