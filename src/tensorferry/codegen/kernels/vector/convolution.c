/* ${KIND} names the kind of tile. The tensors have ${TYPE}, and the staged input has ${STAGED_TYPE}. */
#include "vector/tiles.h"

/* The input for `rows` rows of output from `row` on. Every write may spill into what is written next. */
TF_INLINE void stage_band(const struct tiling_${TYPE_SUFFIX} *p, const ${TYPE} *x, int row, int rows,
                          ${STAGED_TYPE} *to) {
    const struct window *s = &p->tiling.window;
    const int line = p->tiling.line, size = (int)sizeof *to, width = s->in_width * s->in_channels;
    const int lines = (rows - 1) * s->stride_down + (s->kernel_height - 1) * s->dilation_down + 1;
    const int top = row * s->stride_down - s->pad_top;
    const int left = lesser(s->pad_left * s->in_channels, line), inside = lesser(width, line - left);
    if (!is_fused(s) && line == width && !left && top >= 0 && top + lines <= s->in_height) {
        stage_${KIND}_${TYPE_SUFFIX}(to, x + top * width, lines * width);
        return;
    }
    for (int i = top; i < top + lines; i++, to += line) {
        if (i < 0 || i >= s->in_height) {
            fill_vectors(to, padding_${KIND}_${TYPE_SUFFIX}(p), line * size);
            continue;
        }
        fill_vectors(to, padding_${KIND}_${TYPE_SUFFIX}(p), left * size);
        stage_${KIND}_${TYPE_SUFFIX}(to + left, x + input_row(s, i) * width, inside);
        fill_vectors(to + left + inside, padding_${KIND}_${TYPE_SUFFIX}(p), (line - left - inside) * size);
    }
}

/* A last tile that would overhang is moved back, and computes some pixels again. */
TF_INLINE void tiles(const struct tiling_${TYPE_SUFFIX} *p, const ${STAGED_TYPE} *x, const ${WEIGHT_TYPE} *w,
                     const ${BIAS_TYPE} *channels, int rows, int first, int count, ${TYPE} *y) {
    const struct tiling *t = &p->tiling;
    const struct window *s = &t->window;
    TF_ROLLED for (int i = 0; i < rows; i += t->tile_rows)
        TF_ROLLED for (int j = 0; j < s->out_width; j += t->tile_columns) {
            const int row = lesser(i, rows - t->tile_rows), column = lesser(j, s->out_width - t->tile_columns);
            const ${STAGED_TYPE} *in = x + row * s->stride_down * t->line + column * t->pixel_step;
            ${TYPE} *out = y + (row * s->out_width + column) * s->out_channels + first;
            tile_${KIND}_${TYPE_SUFFIX}(p, in, w, channels, first, count, out);
        }
}

TF_INLINE void finish_band_f32(const struct tiling_f32 *p, int count, const float *other, float *y) {
    finish_runs(&p->epilogue, 1, 0, count, other, y);
}

TF_INLINE void finish_band_s8(const struct tiling_s8 *p, int count, const int8_t *other, int8_t *y) {
    (void)p, (void)count, (void)other, (void)y;
}

TF_INLINE void convolve(const struct tiling_${TYPE_SUFFIX} *p, const ${TYPE} *x, const ${WEIGHT_TYPE} *w,
                        const ${BIAS_TYPE} *channels, const ${TYPE} *other, void *scratch, ${TYPE} *y, int first_row,
                        int end_row) {
    const struct tiling *t = &p->tiling;
    const struct window *s = &t->window;
    const int block = t->vectors * TF_LANES, rest = s->out_channels % block, whole = s->out_channels - rest;
    const int first_image = first_row / s->out_height, end_image = (end_row - 1) / s->out_height + 1;
    const int image_size = s->in_height * s->in_width * s->in_channels;
    x += first_image * image_size;
    TF_ROLLED for (int image = first_image; image < end_image; image++, x += image_size) {
        const int top = s->batch > 1 ? row_within(first_row, image, s->out_height) : first_row;
        const int bottom = s->batch > 1 ? row_within(end_row, image, s->out_height) : end_row;
        TF_ROLLED for (int start = top; start < bottom; start += t->band_rows) {
            const int row = lesser(start, bottom - t->tile_rows), rows = lesser(t->band_rows, bottom - row);
            const ${STAGED_TYPE} *in = (const ${STAGED_TYPE} *)scratch;
            ${TYPE} *out = y + output_row(s, image * s->out_height + row) * s->out_width * s->out_channels;
            if (t->is_staged) stage_band(p, x, row, rows, (${STAGED_TYPE} *)scratch);
            else in = (const ${STAGED_TYPE} *)(x + row * s->stride_down * t->line);
            TF_ROLLED for (int first = 0; first < whole; first += block)
                tiles(p, in, w, channels, rows, first, block, out);
            if (rest) tiles(p, in, w, channels, rows, whole, rest, out);
            finish_band_${TYPE_SUFFIX}(p, rows * s->out_width * s->out_channels, other + (out - y), out);
        }
    }
}
