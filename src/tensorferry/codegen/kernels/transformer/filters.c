/* Float layers that read their weights as the model stores them, a filter after the other: integers that stay that
   size, or a table that a look-up shares. ${STORAGE} is f32, s8 or s4, and ${WAY} is plain or lanes.

   Integers come in runs of 32, with a scale and perhaps a zero point for each block. A byte of s4 holds the weights
   at i and at i + 16 of its run, the first in its lower half. */
#include "portable/bytes.c"
#include "transformer/dots.h"
#include "window.h"

TF_INLINE void widen_s8_plain(const int8_t *run, int half, int zero, float scale, float *to) {
    for (int i = 0; i < 16; i++) to[i] = (float)(run[16 * half + i] - zero) * scale;
}

TF_INLINE void widen_s4_plain(const int8_t *run, int half, int zero, float scale, float *to) {
    for (int i = 0; i < 16; i++) to[i] = (float)((((uint8_t)run[i] >> 4 * half & 15) ^ 8) - 8 - zero) * scale;
}

/* Gives one filter as floats, which it may write to `room`. */
TF_INLINE const float *filter_integers(const struct filters *f, const int8_t *w, const float *scales,
                                       const int8_t *zeros, int filter, float *room) {
    w += (size_t)filter * (size_t)(f->line / 8 * f->bits);
    TF_ROLLED for (unsigned k = 0; k < (unsigned)f->line; k += 32, w += 4 * f->bits)
        TF_UNROLL for (unsigned half = 0; half < 2; half++) {
            const int block = filter * f->blocks + (int)((k + 16 * half) / (unsigned)f->block_size);
            widen_${STORAGE}_${WAY}(w, (int)half, f->has_zeros ? zeros[block] : 0, scales[block], room + k + 16 * half);
        }
    return room;
}

TF_INLINE const float *filter_floats(const struct filters *f, const float *w, const float *scales, const int8_t *zeros,
                                     int filter, float *room) {
    return (void)scales, (void)zeros, (void)room, w + (size_t)filter * (size_t)f->depth;
}

/* Rows of a table, picked as `gather` picks them. A row of a call is one index. */
TF_INLINE void look_up_filters(const struct filters *f, const int8_t *w, const float *scales, const int8_t *zeros,
                               const ${INDEX_TYPE} *indices, void *scratch, float *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) {
        const float *row = filter_integers(f, w, scales, zeros, entry_of(indices[i], f->count), (float *)scratch);
        memcpy(y + i * f->depth, row, sizeof *y * (size_t)f->depth);
    }
}

/* Gives the sums of `rows` rows with each of four filters, [rows][4]. */
TF_INLINE void dots_plain(const float *x, int rows, const float *const *filters, int depth, float *sums) {
    TF_ROLLED for (int i = 0; i < 4 * rows; i++) sums[i] = dot(x + i / 4 * depth, filters[i % 4], depth);
}

/* Four filters from `first` on, with `rows` rows of `x`. A last tile that would overhang is moved back. */
TF_INLINE void filter_band(const struct filtering *p, const float *x, int rows, const ${WEIGHT_TYPE} *w,
                           const float *scales, const int8_t *zeros, const float *bias, int first, float *room, float *y) {
    const struct filters *f = &p->filters;
    const float *filters[4];
    float sums[16];
    TF_ROLLED for (int j = 0; j < 4; j++)
        filters[j] = filter_${KIND}(f, w, scales, zeros, lesser(first + j, f->count - 1), room + j * f->line);
    TF_ROLLED for (int start = 0; start < rows; start += p->tile_rows) {
        const int row = lesser(start, rows - p->tile_rows), count = f->count % 4 ? lesser(f->count - first, 4) : 4;
        dots_${WAY}(x + row * f->depth, p->tile_rows, filters, f->depth, sums);
        TF_UNROLL for (int i = 0; i < p->tile_rows; i++)
            for (int j = 0; j < count; j++)
                y[(row + i) * f->count + first + j] =
                    clamped(sums[4 * i + j] + bias[first + j], p->interval.low, p->interval.high);
    }
}

/* A row of a call is one of the result; or four filters, if the layer is one band and `is_by_filters`. */
TF_INLINE void apply_filters(const struct filtering *p, const float *x, const ${WEIGHT_TYPE} *w, const float *scales,
                             const int8_t *zeros, const float *bias, void *scratch, float *y, int first_row, int end_row) {
    const struct window *s = &p->window;
    const struct filters *f = &p->filters;
    const int top = p->is_by_filters ? 0 : first_row * s->out_width;
    const int bottom = p->is_by_filters ? p->band_pixels : end_row * s->out_width;
    const int left = p->is_by_filters ? 4 * first_row : 0, right = p->is_by_filters ? 4 * end_row : f->count;
    float *const room = (float *)scratch, *const patches = room + 4 * f->line;
    TF_ROLLED for (int start = top; start < bottom; start += p->band_pixels) {
        const int first = lesser(start, bottom - p->tile_rows), pixels = lesser(p->band_pixels, bottom - first);
        const float *in = p->is_pointwise ? x + first * f->depth : patches;
        float *out = y + (is_fused(s) ? first - top : first) * f->count;
        for (int i = 0; i < pixels && !p->is_pointwise; i++) {
            const int row = (first + i) / s->out_width;
            const struct taps t = taps_of(s, row / s->out_height, row % s->out_height, (first + i) % s->out_width);
            gather_patch(s, t, x, (int)sizeof *x, 0, patches + i * f->depth);
        }
        TF_ROLLED for (int j = left; j < right; j += 4) filter_band(p, in, pixels, w, scales, zeros, bias, j, room, out);
    }
}
