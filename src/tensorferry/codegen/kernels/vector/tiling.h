/* Convolutions go through an image in bands of rows, and through a band in tiles that stay in registers. */
#include "vector/epilogue.h"
#include "window.h"

TF_INLINE int pixels_in(const struct tiling *t) {
    return t->tile_rows * t->tile_columns;
}

TF_INLINE int depth_of(const struct tiling *t) {
    return t->window.kernel_height * t->runs * t->run_length * t->slides;
}

/* Where a pixel of a tile is, from its first one. */
TF_INLINE int input_of(const struct tiling *t, int pixel) {
    return pixel / t->tile_columns * t->window.stride_down * t->line + pixel % t->tile_columns * t->pixel_step;
}

TF_INLINE int output_of(const struct tiling *t, int pixel) {
    return (pixel / t->tile_columns * t->window.out_width + pixel % t->tile_columns) * t->window.out_channels;
}

/* Each vector of channels has its biases; in int8 then its mantissas and its shifts. */
TF_INLINE floats bias_f32(const float *channels, int vector) {
    return floats_at(channels + vector * TF_LANES);
}

TF_INLINE ints bias_s8(const int32_t *channels, int vector) {
    return ints_at(channels + 3 * vector * TF_LANES);
}

TF_INLINE void finish_f32(const struct tiling_f32 *p, const floats *sums, const float *channels, int vector, int count,
                          float *y) {
    (void)channels, (void)vector;
    TF_UNROLL for (int i = 0; i < pixels_in(&p->tiling); i++)
        store_floats(y + output_of(&p->tiling, i), clamped_floats(sums[i], &p->interval), count);
}

TF_INLINE void finish_s8(const struct tiling_s8 *p, const ints *sums, const int32_t *channels, int vector, int count,
                         int8_t *y) {
    const ints mantissa = ints_at(channels + (3 * vector + 1) * TF_LANES);
    const ints shift = ints_at(channels + (3 * vector + 2) * TF_LANES);
    TF_UNROLL for (int i = 0; i < pixels_in(&p->tiling); i++) {
        const ints nudge = p->storage.low < p->storage.y_zero ? sums[i] >> 31 : all_ints(0);
        store_steps(y + output_of(&p->tiling, i), round_twice(sums[i], mantissa, nudge, shift), count, &p->storage);
    }
}

/* Whole vectors, so it may read and write beyond the end. */
TF_INLINE void copy_vectors(void *to, const void *from, int bytes) {
    for (int i = 0; i < bytes; i += 4 * TF_LANES) {
        ints v;
        memcpy(&v, (const char *)from + i, sizeof v);
        TF_HIDE_VECTOR(v); /* Or the loop would become a slower call of memcpy. */
        memcpy((char *)to + i, &v, sizeof v);
    }
}

TF_INLINE void fill_vectors(void *to, int32_t pattern, int bytes) {
    ints v = all_ints(pattern);
    TF_HIDE_VECTOR(v);
    for (int i = 0; i < bytes; i += 4 * TF_LANES) memcpy((char *)to + i, &v, sizeof v);
}
