/* Convolutions in loops that compilers vectorize: along the depth, or across the channels if the depth is small. */
#include "portable/int8/blocks.h"
#include "portable/int8/filters.h"

/* The types that a compiler can make the processor's dot product of. */
#if (defined(__AVX512VNNI__) || defined(__AVXVNNI__)) && !defined(__clang__)
typedef uint8_t patch_factor;
typedef int8_t filter_factor;
typedef int16_t dot_term;
#define TF_FILTER_OFFSET 128
#else
#if defined(__ARM_NEON)
typedef uint8_t patch_factor, filter_factor;
#else
typedef int16_t patch_factor, filter_factor;
#endif
typedef int32_t dot_term;
#define TF_FILTER_OFFSET 0
#endif

/* So many inputs or weights are on the stack at once. */
#define TF_STAGED 4096
#define TF_DOT_LANES (TF_VECTOR_BYTES ? TF_VECTOR_BYTES : 16)

TF_INLINE int in_whole_vectors(int count) {
    return (count + TF_DOT_LANES - 1) & -TF_DOT_LANES;
}

/* Runs are short, so a call of memcpy would take longer than the copying. */
TF_INLINE void copy_short(int8_t *to, const int8_t *from, int count) {
    const int last = count - lesser(count, TF_BLOCK);
    TF_ROLLED for (int k = 0; k < last; k += TF_BLOCK) memcpy(to + k, from + k, TF_BLOCK);
    copy_channels(to + last, from + last, count - last);
}

/* The patches of some pixels, `length` bytes apart. Neighbours whose windows are whole share their geometry. */
static TF_FOR_VECTORS void gather_patches(const struct conv_s8 *p, const int8_t *x, int pixel, int pixels, int length,
                                          int8_t *to) {
    const struct window *s = &p->window;
    const int run = s->kernel_width * s->in_channels, step = s->stride_across * s->in_channels;
    const int last_whole = (s->in_width + s->pad_left - s->kernel_width) / s->stride_across;
    for (int count; pixels; pixel += count, pixels -= count, to += count * length) {
        const struct taps t = taps_of_pixel(s, pixel);
        if (t.columns < s->kernel_width || s->dilation_across > 1) {
            gather_patch(s, t, x, 1, p->x_zero, to), count = 1;
            continue;
        }
        count = lesser(pixels, lesser(last_whole + 1, s->out_width) - pixel % s->out_width);
        if (t.rows < s->kernel_height)
            TF_ROLLED for (int n = 0; n < count; n++) memset(to + n * length, p->x_zero, (size_t)patch_depth(s));
        TF_ROLLED for (int i = 0; i < t.rows; i++) {
            const int8_t *const from = x + tap_offset(s, &t, i, 0);
            TF_ROLLED for (int n = 0; n < count; n++)
                copy_short(to + n * length + (t.row + i) * run, from + n * step, run);
        }
    }
}

/* Adds the products of one patch or four with four filters. */
TF_INLINE void dot_tile(const patch_factor *patches, int pixels, const uint8_t *const *filters, int length,
                        uint32_t *sums) {
    int32_t tile[4][4] = {{0}};
    for (int k = 0; k < (length & -TF_DOT_LANES); k++)
        TF_UNROLL for (int j = 0; j < 4; j++) {
            const filter_factor weight = (filter_factor)(weight_of(filters, j, k) - TF_FILTER_OFFSET);
            TF_UNROLL for (int i = 0; i < pixels; i++) tile[i][j] += (dot_term)(patches[i * length + k] * weight);
        }
    TF_UNROLL for (int i = 0; i < pixels; i++)
        TF_UNROLL for (int j = 0; j < 4; j++) sums[i * TF_BLOCK + j] += (uint32_t)tile[i][j];
}

static TF_FOR_VECTORS void dot_tiles(const patch_factor *patches, int pixels, const uint8_t *const *filters, int length,
                                     uint32_t *sums) {
    const int whole = pixels & ~3;
    TF_ROLLED for (int i = 0; i < whole; i += 4)
        dot_tile(patches + i * length, 4, filters, length, sums + i * TF_BLOCK);
    TF_ROLLED for (int i = whole; i < pixels; i++)
        dot_tile(patches + i * length, 1, filters, length, sums + i * TF_BLOCK);
}

/* A part of each pixel's patch, and its sum. Zeros fill its last vector, so weights beyond its end do not count. */
static TF_FOR_VECTORS void stage_patches(const struct conv_s8 *p, const int8_t *x, int pixel, int pixels, int start,
                                         int count, void *patch, patch_factor *staged, int32_t *totals) {
    const int length = in_whole_vectors(count), is_direct = count == patch_depth(&p->window) && !p->is_pointwise;
    int8_t bytes[TF_STAGED];
    TF_ROLLED for (int i = 1; i <= pixels; i++) memset(bytes + i * length - TF_DOT_LANES, INT8_MIN, TF_DOT_LANES);
    if (is_direct) gather_patches(p, x, pixel, pixels, length, bytes);
    else
        TF_ROLLED for (int i = 0; i < pixels; i++)
            memcpy(bytes + i * length, patch_of(p, x, pixel + i, patch, 0) + start, (size_t)count);
    TF_ROLLED for (int i = 0; i < pixels; i++) {
        int32_t total = 0;
        for (int k = 0; k < length; k++) total += staged[i * length + k] = unsigned_input(bytes[i * length + k]);
        totals[i] = total;
    }
}

/* Patches that fit on the stack are staged once. Deeper ones are staged in parts for each block, four at a time. */
static TF_FOR_VECTORS void conv_along_depth(const struct conv_s8 *p, const int8_t *x, const uint8_t *w,
                                            const struct channel_terms *terms, void *patch, int8_t *y, int pixel,
                                            int end) {
    const int channels = p->window.out_channels, depth = patch_depth(&p->window), part = lesser(depth, TF_STAGED / 4);
    const int together = lesser(TF_STAGED / in_whole_vectors(part) & ~3, TF_MOST_PIXELS);
    TF_ALIGNED(64) patch_factor staged[TF_STAGED];
    TF_ALIGNED(64) uint32_t sums[TF_MOST_PIXELS * TF_BLOCK] = {0};
    int32_t totals[TF_MOST_PIXELS] = {0};
    for (int pixels; pixel < end; pixel += pixels, y += pixels * channels) {
        pixels = lesser(together, end - pixel);
        for (int first = 0; first < channels; first += TF_BLOCK) {
            for (int done = 0; done < depth; done += part) {
                const int count = lesser(part, depth - done);
                if (!first || part < depth) stage_patches(p, x, pixel, pixels, done, count, patch, staged, totals);
                TF_ROLLED for (int i = 0; i < pixels; i++) {
                    const uint32_t excess = (uint32_t)(totals[i] * (p->weight_zero - TF_FILTER_OFFSET));
                    if (!done) memset(sums + i * TF_BLOCK, 0, TF_BLOCK * sizeof *sums);
                    TF_ROLLED for (int c = 0; c < TF_BLOCK; c++) sums[i * TF_BLOCK + c] -= excess;
                }
                TF_ROLLED for (int c = 0; c < lesser(TF_BLOCK, channels - first); c += 4) {
                    const uint8_t *filters[4];
                    four_filters(w + done, first + c, channels, depth, filters);
                    dot_tiles(staged, pixels, filters, in_whole_vectors(count), sums + c);
                }
            }
            store_blocks(p, terms, first, pixels, sums, y);
        }
    }
}

/* Adding up the lanes of a dot product takes longer than the products of a patch that fills a vector at most. */
TF_INLINE int is_shallow(const struct window *s, int pixels) {
    const int depth = patch_depth(s), blocks = (s->out_channels + TF_BLOCK - 1) / TF_BLOCK;
    return depth <= TF_DOT_LANES && blocks * depth <= TF_STAGED / TF_BLOCK && pixels >= 2 * TF_MOST_PIXELS;
}

/* With its bound, or gcc warns of the deeper layers that never come here. */
TF_INLINE int shallow_depth(const struct window *s) {
    return lesser(patch_depth(s), TF_DOT_LANES);
}

/* As [blocks][depth][block], without their zero point. */
TF_INLINE void stage_weights(const struct conv_s8 *p, const uint8_t *w, lane_factor *staged) {
    const int channels = p->window.out_channels, depth = shallow_depth(&p->window), zero = p->weight_zero;
    TF_ROLLED for (int c = 0; c < (channels + TF_BLOCK - 1) / TF_BLOCK * TF_BLOCK; c += 4) {
        lane_factor *const to = staged + c / TF_BLOCK * TF_BLOCK * depth + c % TF_BLOCK;
        const uint8_t *filters[4];
        four_filters(w, c, channels, depth, filters);
        TF_ROLLED for (int k = 0; k < depth; k++)
            TF_UNROLL for (int j = 0; j < 4; j++) to[k * TF_BLOCK + j] = (lane_factor)(weight_of(filters, j, k) - zero);
    }
}

/* Four pixels by a block of channels. */
TF_INLINE void outer_tile(const lane_factor *patches, const lane_factor *w, int depth, uint32_t *sums) {
    int32_t tile[4][TF_BLOCK];
    TF_ROLLED for (int c = 0; c < TF_BLOCK; c++) tile[0][c] = tile[1][c] = tile[2][c] = tile[3][c] = 0;
    TF_ROLLED for (int k = 0; k < depth; k++)
        TF_ROLLED for (int c = 0; c < TF_BLOCK; c++)
            TF_UNROLL for (int i = 0; i < 4; i++) tile[i][c] += patches[i * depth + k] * w[k * TF_BLOCK + c];
    TF_ROLLED for (int c = 0; c < TF_BLOCK; c++)
        TF_UNROLL for (int i = 0; i < 4; i++) sums[i * TF_BLOCK + c] = (uint32_t)tile[i][c];
}

static TF_FOR_VECTORS void conv_across_channels(const struct conv_s8 *p, const int8_t *x, const uint8_t *w,
                                                const struct channel_terms *terms, int8_t *y, int pixel, int end) {
    const int channels = p->window.out_channels, depth = shallow_depth(&p->window);
    TF_ALIGNED(64) lane_factor weights[TF_STAGED], patches[TF_MOST_PIXELS * 64];
    TF_ALIGNED(64) uint32_t sums[TF_MOST_PIXELS * TF_BLOCK] = {0};
    int8_t bytes[TF_MOST_PIXELS * 64] = {0};
    stage_weights(p, w, weights);
    for (int pixels; pixel < end; pixel += pixels, y += pixels * channels) {
        pixels = lesser(TF_MOST_PIXELS, end - pixel);
        if (p->is_pointwise) memcpy(bytes, x + pixel * depth, (size_t)(pixels * depth));
        else gather_patches(p, x, pixel, pixels, depth, bytes);
        widen_factors(bytes, TF_MOST_PIXELS * depth, INT8_MIN, patches);
        for (int first = 0; first < channels; first += TF_BLOCK) {
            TF_ROLLED for (int i = 0; i < pixels; i += 4)
                outer_tile(patches + i * depth, weights + first * depth, depth, sums + i * TF_BLOCK);
            store_blocks(p, terms, first, pixels, sums, y);
        }
    }
}
