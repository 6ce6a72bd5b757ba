/* Convolutions and dense layers in int8. Both factors of each product are made unsigned: the bias makes up for that in
   the input, and the sum of each patch for that in the weights. */
#include "portable/int8/conv_vectors.h"

/* A scalar core holds a run of inputs in registers while it goes through a group of filters. A product has 16 bits, so
   one multiplication can serve two pixels. That gains nothing where one instruction multiplies and adds. */
#if defined(__thumb2__)
#define TF_MULTIPLIES_AND_ADDS 1
#else
#define TF_MULTIPLIES_AND_ADDS 0
#endif
#define TF_RUN 8
#define TF_PAIR_RUN (TF_MULTIPLIES_AND_ADDS ? TF_RUN / 2 : TF_RUN)

/* gcc would form all products of a run before it adds any, and a Cortex-M has no registers for them. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__thumb__) && defined(__OPTIMIZE__)
#define TF_IN_ORDER __attribute__((optimize("no-tree-ter", "no-tree-reassoc", "no-schedule-insns")))
#else
#define TF_IN_ORDER
#endif

/* Adds the products of a run of one patch to `sums`, and those of a second to the next group of them. `length` and
   `is_pair` are constants. */
TF_INLINE void add_held_products(const int8_t *x, const int8_t *second, int length, int is_pair, const uint8_t *w,
                                 int depth, uint32_t *sums, const uint32_t *end) {
    const int accumulates = TF_MULTIPLIES_AND_ADDS, is_shared = is_pair && !accumulates;
    uint32_t held[TF_RUN], second_held[TF_RUN];
    TF_UNROLL for (int k = 0; k < length; k++) {
        held[k] = is_shared ? ((uint8_t)x[k] | (uint32_t)(uint8_t)second[k] << 16) ^ 0x800080 : unsigned_input(x[k]);
        second_held[k] = unsigned_input(second[k]);
    }
    do {
        TF_UNROLL for (int j = 0; j < 8 / ${BITS}; j++, sums++) {
            uint32_t sum = accumulates ? sums[0] : 0, second_sum = accumulates ? sums[TF_SCALAR_GROUP] : 0;
            TF_UNROLL for (int k = 0; k < length; k++) {
                const uint32_t weight = weight_in(w[k], j), product = held[k] * weight;
                sum += product, second_sum += is_shared ? product >> 16 : second_held[k] * weight;
            }
            if (is_shared) sum -= second_sum << 16;
            sums[0] = accumulates ? sum : sums[0] + sum;
            if (is_pair) sums[TF_SCALAR_GROUP] = accumulates ? second_sum : sums[TF_SCALAR_GROUP] + second_sum;
        }
        w += depth;
    } while (sums != end);
}

static TF_OUTLINED TF_IN_ORDER void add_for_pair(const int8_t *x, const int8_t *second, const uint8_t *w, int depth,
                                                 uint32_t *sums, const uint32_t *end) {
    add_held_products(x, second, TF_PAIR_RUN, 1, w, depth, sums, end);
}

static TF_OUTLINED TF_IN_ORDER void add_for_one(const int8_t *x, const uint8_t *w, int depth, uint32_t *sums,
                                                const uint32_t *end) {
    add_held_products(x, x, TF_RUN, 0, w, depth, sums, end);
}

/* Two pixels, or one if both patches are the same. */
static TF_OUTLINED void scalar_pixels(const struct conv_s8 *p, const int8_t *x, const int8_t *second, const uint8_t *w,
                                      const struct channel_terms *terms, int8_t *y) {
    const int channels = p->window.out_channels, depth = patch_depth(&p->window), is_packed = ${BITS} == 4;
    uint32_t start = 128u * (uint32_t)depth, second_start = start, sums[2 * TF_SCALAR_GROUP];
    for (int k = 0; k < depth; k++) start += (uint32_t)x[k], second_start += (uint32_t)second[k];
    start *= (uint32_t)-p->weight_zero, second_start *= (uint32_t)-p->weight_zero;
    for (int first = 0; first < channels; first += TF_SCALAR_GROUP) {
        const int count = lesser(TF_SCALAR_GROUP, channels - first);
        const uint8_t *const group = w + (first >> is_packed) * depth;
        const uint32_t *const end = sums + count + (count & is_packed);
        int k = 0;
        for (uint32_t *sum = sums; sum != end; sum++) sum[0] = start, sum[TF_SCALAR_GROUP] = second_start;
        if (second == x)
            for (; k + TF_RUN <= depth; k += TF_RUN) add_for_one(x + k, group + k, depth, sums, end);
        else
            for (; k + TF_PAIR_RUN <= depth; k += TF_PAIR_RUN)
                add_for_pair(x + k, second + k, group + k, depth, sums, end);
        for (; k < depth; k++) add_held_products(x + k, second + k, 1, 1, group + k, depth, sums, end);
        store_channels(p, terms, first, count, sums, y + first);
        if (second != x) store_channels(p, terms, first, count, sums + TF_SCALAR_GROUP, y + channels + first);
    }
}

TF_APART void conv_s8(const struct conv_s8 *p, const int8_t *x, const uint8_t *w, const int32_t *bias,
                      const int32_t *mantissas, const int8_t *exponents, void *patches, int8_t *y, int first_row,
                      int end_row) {
    const struct window *s = &p->window;
    const struct channel_terms terms = {bias, mantissas, exponents};
    const int first = first_row * s->out_width, end = end_row * s->out_width;
    y += output_row(s, first_row) * s->out_width * s->out_channels;
#if TF_VECTOR_BYTES
    if (is_shallow(s, end - first)) conv_across_channels(p, x, w, &terms, y, first, end);
    else conv_along_depth(p, x, w, &terms, patches, y, first, end);
#else
    for (int pixel = first; pixel < end; pixel += 2) {
        const int8_t *const patch = patch_of(p, x, pixel, patches, 0);
        const int8_t *const second = pixel + 1 < end ? patch_of(p, x, pixel + 1, patches, 1) : patch;
        scalar_pixels(p, patch, second, w, &terms, y + (pixel - first) * s->out_channels);
    }
#endif
}
