/* What convolutions and pools share. Tensors have their channels last, and rows count through the batch. */

/* A fused layer computes one row, where `y` points. Its input is a ring of the latest rows. */
TF_INLINE int is_fused(const struct window *s) {
    return TF_HAS_RINGS && s->ring_rows;
}

TF_INLINE int input_row(const struct window *s, int row) {
    return is_fused(s) ? (int)((unsigned)row % (unsigned)s->ring_rows) : row;
}

TF_INLINE int output_row(const struct window *s, int row) {
    return is_fused(s) ? 0 : row;
}

/* For an element that may lie up to one turn beyond the end of the ring. */
TF_INLINE int wrapped(const struct window *s, int offset) {
    const int ring = s->ring_rows * s->in_width * s->in_channels;
    return is_fused(s) && offset >= ring ? offset - ring : offset;
}

/* The taps of one pixel's window that lie inside the image. */
struct taps {
    int offset; /* Of the first one, in the input. */
    int row, column, rows, columns;
};

TF_INLINE int taps_before(int position, int dilation) {
    return position >= 0 ? 0 : dilation == 1 ? -position : (dilation - 1 - position) / dilation;
}

TF_INLINE struct taps taps_of(const struct window *s, int image, int row, int column) {
    const int top = row * s->stride_down - s->pad_top, left = column * s->stride_across - s->pad_left;
    struct taps t;
    t.row = taps_before(top, s->dilation_down);
    t.column = taps_before(left, s->dilation_across);
    t.rows = lesser(taps_before(top - s->in_height, s->dilation_down), s->kernel_height) - t.row;
    t.columns = lesser(taps_before(left - s->in_width, s->dilation_across), s->kernel_width) - t.column;
    t.offset = input_row(s, image * s->in_height + top + t.row * s->dilation_down) * s->in_width;
    t.offset = (t.offset + left + t.column * s->dilation_across) * s->in_channels;
    if (t.rows <= 0 || t.columns <= 0) t.offset = t.row = t.column = t.rows = t.columns = 0;
    return t;
}

/* For a pixel that is counted through the whole batch. */
TF_INLINE struct taps taps_of_pixel(const struct window *s, int pixel) {
    const int row = pixel / s->out_width, image = s->batch > 1 ? row / s->out_height : 0;
    return taps_of(s, image, row - image * s->out_height, pixel - row * s->out_width);
}

TF_INLINE int tap_offset(const struct window *s, const struct taps *t, int i, int j) {
    const int line = wrapped(s, t->offset + i * s->dilation_down * s->in_width * s->in_channels);
    return line + j * s->dilation_across * s->in_channels;
}

/* Copies what a window covers into one run. Outside the image that is `fill` in every byte. */
TF_INLINE void gather_patch(const struct window *s, struct taps t, const void *x, int size, int fill, void *patch) {
    const int cell = s->in_channels * size, together = s->dilation_across == 1 ? t.columns : 1;
    if (t.rows < s->kernel_height || t.columns < s->kernel_width)
        memset(patch, fill, (size_t)(s->kernel_height * s->kernel_width * cell));
    for (int i = 0; i < t.rows; i++)
        for (int j = 0; j < t.columns; j += together)
            memcpy((char *)patch + ((t.row + i) * s->kernel_width + t.column + j) * cell,
                   (const char *)x + tap_offset(s, &t, i, j) * size, (size_t)(together * cell));
}
