/* A strip is a padded copy of what the windows of some neighbouring pixels cover, as [columns][kernel rows][channels].
   Each window is one run of bytes in it, so that kernels need know nothing of borders, strides or dilation.
   Here a channel is a byte, so one of int16 counts as two. */
#include "window.h"

/* Copies and fills round up to whole vectors. What they spoil is written afterwards, or is slack at the strip's end. */
TF_INLINE void copy_vectors(int8_t *to, const int8_t *from, int bytes) {
    TF_UNROLL for (int i = 0; i < bytes; i += TF_LANES) lanes_store(to + i, lanes_load(from + i), TF_LANES);
}

TF_INLINE void copy_cell(int8_t *to, const int8_t *from, int bytes) {
    const int block = 8 * TF_LANES, whole = bytes - bytes % block;
    TF_ROLLED for (int i = 0; i < whole; i += block) copy_vectors(to + i, from + i, block);
    copy_vectors(to + whole, from + whole, bytes - whole);
}

TF_APART void fill_cells(int8_t *to, int32_t fill, int bytes) {
    const lanes filling = lanes_of_s8(fill);
    for (int i = 0; i < bytes; i += TF_LANES) {
        lanes_store(to + i, filling, TF_LANES);
        TF_BARRIER; /* Or this becomes a call of memset, which is slow for few bytes. */
    }
}

/* From a window's first row inside the image to a later one. */
TF_INLINE int rows_down(const struct window *s, const struct taps *t, int i) {
    return is_fused(s) ? tap_offset(s, t, i, 0) - t->offset : i * s->dilation_down * s->in_width * s->in_channels;
}

/* One column of a strip, from the first of its `t->rows` cells that lie inside the image. */
TF_INLINE void copy_column(const struct strips *p, const struct taps *t, const int8_t *x, int8_t *to) {
    const struct window *s = &p->window;
    const int cell = s->in_channels, end = t->row + t->rows;
    const int most_unrolled = (is_fused(s) ? 12 : 32) * TF_LANES; /* A ring's rows take more code to find. */
    if (t->rows == s->kernel_height && s->kernel_height * cell <= most_unrolled && s->kernel_height <= 16) {
        TF_UNROLL for (int i = 0; i < s->kernel_height; i++) copy_cell(to + i * cell, x + rows_down(s, t, i), cell);
        return;
    }
    if (t->row) fill_cells(to, p->x_zero, t->row * cell);
    TF_ROLLED for (int i = 0; i < t->rows; i++) copy_cell(to + (t->row + i) * cell, x + rows_down(s, t, i), cell);
    if (end < s->kernel_height) fill_cells(to + end * cell, p->x_zero, (s->kernel_height - end) * cell);
}

/* Gives the window of pixel `first` in a row of the output. Those of `pixels` - 1 more follow it. */
TF_INLINE const int8_t *strip_of(const struct strips *p, const int8_t *x, int row, int first, int pixels, void *strip) {
    const struct window *s = &p->window;
    if (p->is_direct) return x + row * s->in_channels;
    const int image = s->batch > 1 ? row / s->out_height : 0, cell = s->in_channels, height = s->kernel_height * cell;
    const int top = (row - image * s->out_height) * s->stride_down - s->pad_top;
    const int columns = p->is_separate ? s->kernel_width : (pixels - 1) * s->stride_across + s->kernel_width;
    const int runs = p->is_separate ? pixels : 1;
    int8_t *to = (int8_t *)strip;
    struct taps t = {0, taps_before(top, s->dilation_down), 0, 0, 0};
    t.rows = lesser(taps_before(top - s->in_height, s->dilation_down), s->kernel_height) - t.row;
    if (t.rows > 0) t.offset = input_row(s, image * s->in_height + top + t.row * s->dilation_down) * s->in_width * cell;
    else t.row = t.rows = 0;
    x += t.offset;
    TF_ROLLED for (int pixel = first; pixel < first + runs; pixel++) {
        int column = pixel * s->stride_across - s->pad_left;
        TF_ROLLED for (int8_t *const end = to + columns * height; to != end; to += height) {
            if ((unsigned)column < (unsigned)s->in_width) copy_column(p, &t, x + column * cell, to);
            else fill_cells(to, p->x_zero, height);
            column += s->dilation_across;
        }
    }
    return (const int8_t *)strip;
}

/* Runs its statement for each strip, with `pixels` windows from `patch` on. A pointwise layer is a column of pixels,
   and all its rows are one strip. */
#define TF_EACH_STRIP(p, x, strip, first_row, end_row, ...)                                                           \
    TF_ROLLED for (int row = first_row; row < end_row; row = (p)->is_direct ? end_row : row + 1)                      \
        TF_ROLLED for (int first = 0; first < (p)->window.out_width; first += (p)->span) {                            \
            const int width = (p)->window.out_width;                                                                  \
            const int across = width % (p)->span ? lesser((p)->span, width - first) : (p)->span;                      \
            const int pixels = (p)->is_direct ? end_row - first_row : across;                                         \
            const int8_t *patch = strip_of(p, (const int8_t *)x, row, first, pixels, strip);                          \
            __VA_ARGS__                                                                                               \
        }
