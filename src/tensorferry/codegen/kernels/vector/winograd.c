/* 3x3 convolutions in float by Winograd's method, on squares of 2x2 or 4x4 pixels. */
#include "vector/convolution.c"

/* Of side + 2 neighbouring cells, in place. */
TF_INLINE void transform_cells(floats *d, int step, int side) {
    const floats d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
    if (side == 2) {
        d[0] = d0 - d2, d[step] = d1 + d2, d[2 * step] = d2 - d1, d[3 * step] = d1 - d3;
        return;
    }
    const floats d4 = d[4 * step], even = d4 - d2, odd = d3 - d1, four = all_floats(4), minus_four = all_floats(-4);
    const floats wide_even = multiply_add(d4, d2, minus_four), wide_odd = multiply_add(d3, d1, minus_four);
    d[0] = multiply_add(even, d0 - d2, four);
    d[step] = wide_even + wide_odd, d[2 * step] = wide_even - wide_odd;
    d[3 * step] = multiply_add(even, odd, all_floats(2)), d[4 * step] = multiply_add(even, odd, all_floats(-2));
    d[5 * step] = multiply_add(d[5 * step] - d3, odd, minus_four);
}

/* From side + 2 products to `side` results, in place. */
TF_INLINE void transform_products(floats *m, int step, int side) {
    const floats sum = m[step] + m[2 * step], difference = m[step] - m[2 * step];
    if (side == 2) {
        m[0] += sum, m[step] = difference - m[3 * step];
        return;
    }
    const floats outer_sum = m[3 * step] + m[4 * step], outer_difference = m[3 * step] - m[4 * step];
    m[0] += sum + outer_sum;
    m[step] = multiply_add(difference, outer_difference, all_floats(2));
    m[2 * step] = multiply_add(sum, outer_sum, all_floats(4));
    m[3 * step] = multiply_add(difference + m[5 * step], outer_difference, all_floats(8));
}

TF_INLINE void square_to_planes(const struct winograd *p, const float *x, float *planes) {
    const struct tiling *t = &p->squares.tiling;
    const int side = t->window.stride_down, span = side + 2;
    floats cells[36];
    TF_HIDE_POINTER(x); TF_HIDE_POINTER(planes); /* Or each address would get a counter of its own. */
    TF_UNROLL for (int i = 0; i < span; i++) {
        TF_UNROLL for (int j = 0; j < span; j++) cells[i * span + j] = floats_at(x + i * t->line + j * t->tap_step);
        transform_cells(cells + i * span, 1, side);
    }
    TF_UNROLL for (int j = 0; j < span; j++) {
        transform_cells(cells + j, span, side);
        TF_UNROLL for (int i = 0; i < span; i++)
            store_floats(planes + (i * span + j) * p->input_plane, cells[i * span + j], TF_LANES);
    }
}

TF_INLINE void planes_to_square(const struct winograd *p, const float *planes, floats bias, int rows, int columns,
                                float *y) {
    const struct window *s = &p->squares.tiling.window;
    const int side = s->stride_down, span = side + 2;
    floats cells[36];
    TF_HIDE_POINTER(planes); TF_HIDE_POINTER(y);
    TF_UNROLL for (int j = 0; j < span; j++) {
        TF_UNROLL for (int i = 0; i < span; i++) cells[i * span + j] = floats_at(planes + (i * span + j) * p->output_plane);
        transform_products(cells + j, span, side);
    }
    TF_UNROLL for (int i = 0; i < side; i++) {
        transform_products(cells + i * span, 1, side);
        TF_UNROLL for (int j = 0; j < side; j++)
            if ((p->height % side == 0 || i < rows) && (p->width % side == 0 || j < columns))
                store_floats(y + (i * p->width + j) * s->out_channels,
                             clamped_floats(cells[i * span + j] + bias, &p->squares.interval), TF_LANES);
    }
}

/* How many rows of squares lie above a row of the output. Both count through the batch. */
TF_INLINE int squares_above(const struct winograd *p, int row) {
    const struct window *s = &p->squares.tiling.window;
    return row / p->height * s->out_height + row % p->height / s->stride_down;
}

/* `channels` holds the biases, and then as many zeros. A range of rows begins and ends with a band. */
TF_INLINE void winograd(const struct winograd *p, const float *x, const float *w, const float *channels,
                        const float *other, void *scratch, float *y, int first_row, int end_row) {
    const struct tiling *t = &p->squares.tiling;
    const struct window *s = &t->window;
    const int side = s->stride_down, planes = (side + 2) * (side + 2), squares = t->band_rows * s->out_width;
    const int inputs = s->in_channels, outputs = s->out_channels;
    float *band = (float *)scratch, *before = band + p->band_floats, *after = before + planes * p->input_plane;
    TF_ROLLED for (int start = squares_above(p, first_row); start < squares_above(p, end_row); start += t->band_rows) {
        const int image = start / s->out_height, top = start % s->out_height;
        stage_band(&p->squares, x + image * s->in_height * s->in_width * inputs, top, t->band_rows, band);
        TF_ROLLED for (int n = 0; n < squares; n++)
            TF_ROLLED for (int c = 0; c < inputs; c += TF_LANES)
                square_to_planes(p, band + n / s->out_width * side * t->line + n % s->out_width * t->pixel_step + c,
                                 before + n * inputs + c);
        TF_ROLLED for (int i = 0; i < planes; i++)
            convolve(&p->products, before + i * p->input_plane, w + i * inputs * outputs, channels + outputs, after,
                     scratch, after + i * p->output_plane, 0, squares);
        TF_ROLLED for (int n = 0; n < squares; n++) {
            const int row = (top + n / s->out_width) * side, column = n % s->out_width * side;
            float *corner = y + ((image * p->height + row) * p->width + column) * outputs;
            TF_ROLLED for (int c = 0; c < outputs; c += TF_LANES)
                planes_to_square(p, after + n * outputs + c, floats_at(channels + c), p->height - row, p->width - column,
                                 corner + c);
        }
        const int line = p->width * outputs, at = (image * p->height + top * side) * line;
        finish_band_f32(&p->squares, lesser(t->band_rows * side, p->height - top * side) * line, other + at, y + at);
    }
}
