/* Convolutions in loops that compilers vectorize: along the depth, or across the channels if the depth is small. */
#include "portable/int8/blocks.h"
#include "portable/int8/filters.h"

/* The types that a compiler can make the processor's dot product of. */
#if defined(__ARM_NEON)
typedef uint8_t dot_input, dot_weight;
#define TF_DOT_WEIGHT_OFFSET 0
#elif (defined(__AVX512VNNI__) || defined(__AVXVNNI__)) && !defined(__clang__)
typedef uint8_t dot_input;
typedef int8_t dot_weight;
#define TF_DOT_WEIGHT_OFFSET 128
#else
typedef int16_t dot_input, dot_weight;
#define TF_DOT_WEIGHT_OFFSET 0
#endif

/* So many inputs or weights are on the stack at once. */
#define TF_STAGED 4096

TF_INLINE int in_whole_vectors(int count) {
    return (count + TF_VECTOR_BYTES - 1) & -TF_VECTOR_BYTES;
}

/* Adds the products of one patch or four with four filters. */
TF_INLINE void dot_tile(const dot_input *patches, int pixels, const uint8_t *const *filters, int length,
                        uint32_t *sums) {
    int32_t tile[4][4] = {{0}};
    for (int k = 0; k < (length & -TF_VECTOR_BYTES); k++)
        TF_UNROLL for (int j = 0; j < 4; j++) {
            const dot_weight weight = (dot_weight)(weight_of(filters, j, k) - TF_DOT_WEIGHT_OFFSET);
            TF_UNROLL for (int i = 0; i < pixels; i++) tile[i][j] += patches[i * length + k] * weight;
        }
    TF_UNROLL for (int i = 0; i < pixels; i++)
        TF_UNROLL for (int j = 0; j < 4; j++) sums[i * TF_BLOCK + j] += (uint32_t)tile[i][j];
}

static TF_OUTLINED void dot_tiles(const dot_input *patches, int pixels, const uint8_t *const *filters, int length,
                                  uint32_t *sums) {
    int i = 0;
    TF_ROLLED for (; i + 4 <= pixels; i += 4) dot_tile(patches + i * length, 4, filters, length, sums + i * TF_BLOCK);
    TF_ROLLED for (; i < pixels; i++) dot_tile(patches + i * length, 1, filters, length, sums + i * TF_BLOCK);
}

/* A part of each pixel's patch, and its sum. Zeros fill its last vector, so weights beyond its end do not count. */
static TF_OUTLINED void stage_patches(const struct conv_s8 *p, const int8_t *x, int pixel, int pixels, int start,
                                      int count, void *patch, dot_input *staged, int32_t *totals) {
    const int length = in_whole_vectors(count), is_direct = count == depth_of(&p->window) && !p->is_pointwise;
    int8_t bytes[TF_STAGED];
    TF_ROLLED for (int i = 0; i < pixels; i++) {
        int8_t *const to = bytes + i * length;
        memset(to + length - TF_VECTOR_BYTES, INT8_MIN, TF_VECTOR_BYTES);
        const int8_t *const from = patch_of(p, x, pixel + i, is_direct ? to : patch, 0);
        if (!is_direct) memcpy(to, from + start, (size_t)count);
    }
    TF_ROLLED for (int i = 0; i < pixels; i++) {
        int32_t total = 0;
        for (int k = 0; k < length; k++) total += staged[i * length + k] = unsigned_input(bytes[i * length + k]);
        totals[i] = total;
    }
}

/* Patches that fit on the stack are staged once. Deeper ones are staged in parts for each block, four at a time. */
static TF_OUTLINED void conv_along_depth(const struct conv_s8 *p, const int8_t *x, const uint8_t *w,
                                         const struct channel_terms *terms, void *patch, int8_t *y, int pixel, int end) {
    const int channels = p->window.out_channels, depth = depth_of(&p->window), part = lesser(depth, TF_STAGED / 4);
    const int together = lesser(TF_STAGED / in_whole_vectors(part) & ~3, TF_MOST_PIXELS);
    TF_ALIGNED(64) dot_input staged[TF_STAGED];
    TF_ALIGNED(64) uint32_t sums[TF_MOST_PIXELS * TF_BLOCK];
    int32_t totals[TF_MOST_PIXELS];
    for (int pixels; pixel < end; pixel += pixels, y += pixels * channels) {
        pixels = lesser(together, end - pixel);
        for (int first = 0; first < channels; first += TF_BLOCK) {
            for (int done = 0; done < depth; done += part) {
                const int count = lesser(part, depth - done);
                if (!first || part < depth) stage_patches(p, x, pixel, pixels, done, count, patch, staged, totals);
                TF_ROLLED for (int i = 0; i < pixels; i++) {
                    const uint32_t excess = (uint32_t)(totals[i] * (p->weight_zero - TF_DOT_WEIGHT_OFFSET));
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
    const int depth = depth_of(s), blocks = (s->out_channels + TF_BLOCK - 1) / TF_BLOCK;
    return depth <= TF_VECTOR_BYTES && blocks * depth <= TF_STAGED / TF_BLOCK && pixels >= 2 * TF_MOST_PIXELS;
}

/* As [blocks][depth][block], without their zero point. */
TF_INLINE void stage_weights(const struct conv_s8 *p, const uint8_t *w, lane_factor *staged) {
    const int channels = p->window.out_channels, depth = depth_of(&p->window), zero = p->weight_zero;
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
    int32_t tile[4][TF_BLOCK] = {{0}};
    TF_ROLLED for (int k = 0; k < depth; k++)
        TF_UNROLL for (int i = 0; i < 4; i++) {
            const lane_factor input = patches[i * depth + k];
            TF_ROLLED for (int c = 0; c < TF_BLOCK; c++) tile[i][c] += input * w[k * TF_BLOCK + c];
        }
    memcpy(sums, tile, sizeof tile);
}

static TF_OUTLINED void conv_across_channels(const struct conv_s8 *p, const int8_t *x, const uint8_t *w,
                                             const struct channel_terms *terms, int8_t *y, int pixel, int end) {
    const int channels = p->window.out_channels, depth = depth_of(&p->window);
    TF_ALIGNED(64) lane_factor weights[TF_STAGED], patches[TF_MOST_PIXELS * 64];
    TF_ALIGNED(64) uint32_t sums[TF_MOST_PIXELS * TF_BLOCK];
    int8_t bytes[TF_MOST_PIXELS * 64] = {0};
    stage_weights(p, w, weights);
    for (int pixels; pixel < end; pixel += pixels, y += pixels * channels) {
        pixels = lesser(TF_MOST_PIXELS, end - pixel);
        if (p->is_pointwise) memcpy(bytes, x + pixel * depth, (size_t)(pixels * depth));
        else TF_ROLLED for (int i = 0; i < pixels; i++) patch_of(p, x, pixel + i, bytes, i);
        widen_factors(bytes, TF_MOST_PIXELS * depth, INT8_MIN, patches);
        for (int first = 0; first < channels; first += TF_BLOCK) {
            TF_ROLLED for (int i = 0; i < pixels; i += 4)
                outer_tile(patches + i * depth, weights + first * depth, depth, sums + i * TF_BLOCK);
            store_blocks(p, terms, first, pixels, sums, y);
        }
    }
}
