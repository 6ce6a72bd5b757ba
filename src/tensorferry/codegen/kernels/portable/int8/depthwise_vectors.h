/* Depthwise convolutions in loops that compilers vectorize. A cell is a block of one pixel's channels, and a strip is a
   widened copy of the cells under some neighbouring windows, as [kernel rows][columns], with zeros for padding. */
#include "portable/int8/blocks.h"
#include "window.h"

#define TF_STRIP_CELLS 128
#define TF_HELD_RESULTS 8192

/* How many pixels one strip serves, in whole tiles. 0 if the layer is too large for the stack. */
TF_INLINE int strip_span(const struct window *s) {
    const int spare = TF_STRIP_CELLS / s->kernel_height - (s->kernel_width - 1) * s->dilation_across - 1;
    if (spare < 0) return 0;
    return lesser(lesser(spare / s->stride_across + 1, TF_MOST_PIXELS), TF_HELD_RESULTS / s->in_channels) & ~3;
}

/* A cell may reach into the next pixel, whose channels are then ignored, but not beyond the input. */
TF_INLINE void copy_strip(const struct conv_s8 *p, const int8_t *x, int row, int left, int columns, int first,
                          int8_t *to) {
    const struct window *s = &p->window;
    const int image = s->batch > 1 ? row / s->out_height : 0, channels = s->in_channels, width = s->in_width;
    const int size = (is_fused(s) ? s->ring_rows : s->batch * s->in_height) * width * channels;
    const int start = left < 0 ? -left : 0, end = lesser(columns, width - left);
    int line = (row - image * s->out_height) * s->stride_down - s->pad_top;
    TF_ROLLED for (int i = 0; i < s->kernel_height; i++, line += s->dilation_down, to += columns * TF_BLOCK) {
        const int is_inside = line >= 0 && line < s->in_height;
        if (!is_inside || start || end < columns) memset(to, p->x_zero, (size_t)(columns * TF_BLOCK));
        if (!is_inside) continue;
        int at = (input_row(s, image * s->in_height + line) * width + left + start) * channels + first;
        TF_ROLLED for (int j = start; j < end; j++, at += channels)
            if (at + TF_BLOCK <= size) memcpy(to + j * TF_BLOCK, x + at, TF_BLOCK);
            else memcpy(to + j * TF_BLOCK, x + at, (size_t)(size - at));
    }
}

/* Four pixels, from the one whose window starts at `strip`. */
TF_INLINE void strip_tile(const struct window *s, const lane_factor *strip, int columns, const lane_factor *w,
                          uint32_t *sums) {
    const int height = s->kernel_height, width = s->kernel_width, dilation = s->dilation_across;
    const int stride = s->stride_across * TF_BLOCK;
    int32_t tile[4][TF_BLOCK];
    TF_ROLLED for (int c = 0; c < TF_BLOCK; c++) tile[0][c] = tile[1][c] = tile[2][c] = tile[3][c] = 0;
    TF_ROLLED for (int i = 0; i < height; i++)
        TF_ROLLED for (int j = 0; j < width; j++, w += TF_BLOCK) {
            const lane_factor *const cell = strip + (i * columns + j * dilation) * TF_BLOCK;
            TF_ROLLED for (int c = 0; c < TF_BLOCK; c++)
                TF_UNROLL for (int n = 0; n < 4; n++) tile[n][c] += cell[n * stride + c] * w[c];
        }
    TF_ROLLED for (int c = 0; c < TF_BLOCK; c++)
        TF_UNROLL for (int n = 0; n < 4; n++) sums[n * TF_BLOCK + c] = (uint32_t)tile[n][c];
}

/* The results of a strip are held back until all its channels have been read, since they may overwrite those. */
static TF_FOR_VECTORS void depthwise_by_strips(const struct conv_s8 *p, const int8_t *x, const int8_t *w,
                                               const struct channel_terms *terms, int8_t *y, int first_row,
                                               int end_row) {
    const struct window *s = &p->window;
    const int channels = s->in_channels, taps = s->kernel_height * s->kernel_width, span = strip_span(s);
    TF_ALIGNED(64) lane_factor strip[TF_STRIP_CELLS * TF_BLOCK], weights[TF_STRIP_CELLS * TF_BLOCK];
    TF_ALIGNED(64) uint32_t sums[TF_MOST_PIXELS * TF_BLOCK] = {0};
    int8_t cells[TF_STRIP_CELLS * TF_BLOCK] = {0}, filter[TF_STRIP_CELLS * TF_BLOCK] = {0}, results[TF_HELD_RESULTS];
    for (int row = first_row; row < end_row; row++)
        for (int column = 0, pixels; column < s->out_width; column += pixels, y += pixels * channels) {
            pixels = lesser(span, s->out_width - column);
            const int columns = ((pixels - 1) | 3) * s->stride_across + (s->kernel_width - 1) * s->dilation_across + 1;
            for (int first = 0; first < channels; first += TF_BLOCK) {
                TF_ROLLED for (int k = 0; k < taps; k++)
                    memcpy(filter + k * TF_BLOCK, w + k * channels + first, TF_BLOCK);
                copy_strip(p, x, row, column * s->stride_across - s->pad_left, columns, first, cells);
                widen_factors(filter, taps * TF_BLOCK, p->weight_zero, weights);
                widen_factors(cells, s->kernel_height * columns * TF_BLOCK, p->x_zero, strip);
                TF_ROLLED for (int i = 0; i < pixels; i += 4)
                    strip_tile(s, strip + i * s->stride_across * TF_BLOCK, columns, weights, sums + i * TF_BLOCK);
                store_blocks(p, terms, first, pixels, sums, results);
            }
            memcpy(y, results, (size_t)(pixels * channels));
        }
}
