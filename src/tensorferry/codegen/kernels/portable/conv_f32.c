/* Convolutions and dense layers in float. Weights are [outputs / 8][1 + depth][8], with the bias first.
   ${DIALECT} names the functions that compute their tiles. */
#include "portable/loop_shapes.h"
#include "window.h"

/* A compiler would load a weight anew for each pixel, as a part of each multiplication, unless it had to compute it. */
TF_INLINE float held_weight(float weight, int pixels) {
    return TF_VECTOR_BYTES > 16 && pixels > 1 ? weight + 0.0f : weight;
}

/* So many pixels by `width` channels in each of so many blocks of eight. All three are constants. */
TF_INLINE void tile_f32(const float *const *in, const float *w, int depth, int pixels, int blocks, int width,
                        const struct interval *bounds, float results[][8]) {
    const float low = bounds->low, high = bounds->high;
    const int block = 8 * (1 + depth);
    float tile[8][8];
    TF_UNROLL for (int i = 0; i < pixels * blocks; i++) TF_EACH_LANE(c, width) tile[i][c] = w[i % blocks * block + c];
    TF_ROLLED for (int k = 0; k < depth; k++) {
        w += 8;
        TF_EACH_LANE(c, width)
            TF_UNROLL for (int i = 0; i < pixels * blocks; i++)
                tile[i][c] += in[i / blocks][k] * held_weight(w[i % blocks * block + c], pixels);
    }
    TF_UNROLL for (int i = 0; i < pixels * blocks; i++)
        TF_EACH_LANE(c, width) results[i][c] = clamped(tile[i][c], low, high);
}

/* A constant number of results, or as many as are `left`. */
TF_INLINE void store_f32(float *y, const void *results, int count, int left) {
    if (left >= count) memcpy(y, results, sizeof *y * (size_t)count);
    else memcpy(y, results, sizeof *y * (size_t)left);
}

/* All channels of four patches, of which so many `pixels` are stored. */
TF_INLINE void plain_pixels_f32(const float *const *in, const float *w, int depth, int channels,
                                const struct interval *bounds, int pixels, float *y) {
    const int width = TF_VECTOR_BYTES ? 8 : 4;
    float results[TF_VECTOR_BYTES ? 8 : 4][8];
    int c = 0;
#if TF_VECTOR_BYTES > 16
    for (; c + 8 < channels; c += 16) {
        tile_f32(in, w + c * (1 + depth), depth, 4, 2, 8, bounds, results);
        TF_ROLLED for (int i = 0; i < pixels; i++) store_f32(y + i * channels + c, results + 2 * i, 16, channels - c);
    }
#endif
    for (; c < channels; c += width) {
        tile_f32(in, w + (c & ~7) * (1 + depth) + (c & 7), depth, 4, 1, width, bounds, results);
        TF_ROLLED for (int i = 0; i < pixels; i++) store_f32(y + i * channels + c, results + i, width, channels - c);
    }
}

TF_INLINE void plain_row_f32(const float *x, const float *w, int depth, int channels, const struct interval *bounds,
                             float *y) {
    float results[TF_VECTOR_BYTES ? 4 : 1][8];
    int c = 0;
#if TF_VECTOR_BYTES
    for (; c + 24 < channels; c += 32) {
        tile_f32(&x, w + c * (1 + depth), depth, 1, 4, 8, bounds, results);
        store_f32(y + c, results, 32, channels - c);
    }
#endif
    for (; c < channels; c += 8) {
        tile_f32(&x, w + c * (1 + depth), depth, 1, 1, 8, bounds, results);
        store_f32(y + c, results, 8, channels - c);
    }
}

TF_APART void conv_f32(const struct conv_f32 *p, const float *x, const float *w, void *patches, float *y,
                       int first_row, int end_row) {
    const struct window *s = &p->window;
    const int depth = s->kernel_height * s->kernel_width * s->in_channels, channels = s->out_channels;
    const int end = end_row * s->out_width;
    y += output_row(s, first_row) * s->out_width * channels;
    for (int start = first_row * s->out_width; start < end; y += lesser(4, end - start) * channels, start += 4) {
        const float *in[4];
        TF_ROLLED for (int i = 0; i < 4; i++) {
            const int pixel = lesser(start + i, end - 1);
            if (p->is_pointwise) {
                in[i] = x + pixel * depth;
            } else {
                gather_patch(s, taps_of_pixel(s, pixel), x, 4, 0, (float *)patches + i * depth);
                in[i] = (float *)patches + i * depth;
            }
        }
        ${DIALECT}_pixels_f32(in, w, depth, channels, &p->interval, lesser(4, end - start), y);
    }
}

TF_APART void dense_f32(const struct dense_f32 *p, const float *x, const float *w, float *y, int first_row,
                        int end_row) {
    const int depth = p->in_channels, channels = p->out_channels;
    for (int row = first_row; row < end_row; row++)
        ${DIALECT}_row_f32(x + row * depth, w, depth, channels, &p->interval, y + row * channels);
}
