/* F is the kind of tile. T is the type of the tensors, S of the staged input, W of the weights and B of the biases. */
#include "vector/tiles.h"

/* The input for `rows` rows of output from `row` on. Every write may spill into what is written next. */
TF_INLINE void stage_band_F_T(const struct tiling_T *p, const T *x, int row, int rows, S *to) {
    const struct window *s = &p->tiling.window;
    const int line = p->tiling.line, size = (int)sizeof *to, width = s->in_width * s->in_channels;
    const int lines = (rows - 1) * s->stride_down + (s->kernel_height - 1) * s->dilation_down + 1;
    const int top = row * s->stride_down - s->pad_top;
    const int left = lesser(s->pad_left * s->in_channels, line), inside = lesser(width, line - left);
    if (line == width && !left && top >= 0 && top + lines <= s->in_height) {
        stage_F_T(to, x + top * width, lines * width);
        return;
    }
    for (int i = top; i < top + lines; i++, to += line) {
        if (i < 0 || i >= s->in_height) {
            fill_vectors(to, padding_F_T(p), line * size);
            continue;
        }
        fill_vectors(to, padding_F_T(p), left * size);
        stage_F_T(to + left, x + i * width, inside);
        fill_vectors(to + left + inside, padding_F_T(p), (line - left - inside) * size);
    }
}

/* A last tile that would overhang is moved back, and computes some pixels again. */
TF_INLINE void tiles_F_T(const struct tiling_T *p, const S *x, const W *w, const B *channels, int rows, int first,
                         int count, T *y) {
    const struct tiling *t = &p->tiling;
    const struct window *s = &t->window;
    TF_ROLLED for (int i = 0; i < rows; i += t->tile_rows)
        TF_ROLLED for (int j = 0; j < s->out_width; j += t->tile_columns) {
            const int row = lesser(i, rows - t->tile_rows), column = lesser(j, s->out_width - t->tile_columns);
            tile_F_T(p, x + row * s->stride_down * t->line + column * t->pixel_step, w, channels, first, count,
                     y + (row * s->out_width + column) * s->out_channels + first);
        }
}

TF_INLINE void convolve_F_T(const struct tiling_T *p, const T *x, const W *w, const B *channels, void *scratch, T *y) {
    const struct tiling *t = &p->tiling;
    const struct window *s = &t->window;
    const int block = t->vectors * TF_LANES, rest = s->out_channels % block, whole = s->out_channels - rest;
    TF_ROLLED for (int image = 0; image < s->batch; image++, x += s->in_height * s->in_width * s->in_channels)
        TF_ROLLED for (int start = 0; start < s->out_height; start += t->band_rows) {
            const int row = lesser(start, s->out_height - t->tile_rows);
            const int rows = lesser(t->band_rows, s->out_height - row);
            const S *in = t->is_staged ? (const S *)scratch : (const S *)(x + row * s->stride_down * t->line);
            T *out = y + (image * s->out_height + row) * s->out_width * s->out_channels;
            if (t->is_staged) stage_band_F_T(p, x, row, rows, (S *)scratch);
            TF_ROLLED for (int first = 0; first < whole; first += block)
                tiles_F_T(p, in, w, channels, rows, first, block, out);
            if (rest) tiles_F_T(p, in, w, channels, rows, whole, rest, out);
        }
}
