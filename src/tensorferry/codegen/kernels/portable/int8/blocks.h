/* From the int32 sums of a convolution to int8, for a block of neighbouring channels.
   Compilers fill their vectors only in loops of a known length whose elements have one size. So with vectors, the
   operands of several pixels are widened on the stack first, and the results are narrowed last. */
#include "fixed_point.h"
#include "portable/loop_shapes.h"

#define TF_BLOCK 16
#define TF_MOST_PIXELS 16

/* A scalar core keeps the sums of so many channels on the stack. */
#define TF_SCALAR_GROUP 32

/* What a weight and an input are widened to, for a product in each lane. */
#if TF_VECTOR_BYTES > 16
typedef int32_t lane_factor;
#else
typedef int16_t lane_factor;
#endif

/* Each array has whole blocks, except that one multiplier serves all channels unless the layer is `per_channel`. */
struct channel_terms {
    const int32_t *bias, *mantissas;
    const int8_t *exponents;
};

/* One channel after another, from `first` on. */
static TF_OUTLINED void store_channels(const struct conv_s8 *p, const struct channel_terms *terms, int first, int count,
                                       const uint32_t *sums, int8_t *y) {
    const struct storage storage = p->storage;
    const int step = p->per_channel;
    const int32_t *bias = terms->bias + first, *mantissa = terms->mantissas + first * step;
    const int8_t *exponent = terms->exponents + first * step, *const end = y + count;
    for (; y != end; mantissa += step, exponent += step)
        *y++ = stored(rescale_alone((int32_t)(*sums++ + (uint32_t)*bias++), *mantissa, *exponent), &storage);
}

/* Up to a block of bytes, without a call. */
TF_INLINE void copy_channels(int8_t *to, const int8_t *from, int count) {
    if (count == TF_BLOCK) memcpy(to, from, TF_BLOCK);
    else if (count >= 8) memcpy(to, from, 8), memcpy(to + count - 8, from + count - 8, 8);
    else TF_ROLLED for (int c = 0; c < count; c++) to[c] = from[c];
}

/* The count is rounded up to a multiple of 64. */
TF_INLINE void widen_factors(const int8_t *x, int count, int zero, lane_factor *y) {
    TF_ROLLED for (int i = 0; i < count; i += 64, x += 64, y += 64)
        TF_ROLLED for (int k = 0; k < 64; k++) y[k] = (lane_factor)(x[k] - zero);
}

/* As `storable`, in a form that never becomes a branch. */
TF_INLINE int32_t storable_in_lanes(int32_t steps, const struct storage *r) {
    const int32_t low = r->low - r->y_zero, capped = lesser(steps, r->high - r->y_zero);
    return (capped > low ? capped : low) + r->y_zero;
}

/* From sums that are [pixels][block], to `y` at the first pixel's first channel. */
static TF_FOR_VECTORS void store_blocks(const struct conv_s8 *p, const struct channel_terms *terms, int first,
                                        int pixels, const uint32_t *sums, int8_t *y) {
    const struct storage storage = p->storage;
    const int channels = p->window.out_channels, count = lesser(TF_BLOCK, channels - first);
    int32_t mantissas[TF_BLOCK], exponents[TF_BLOCK], results[(TF_MOST_PIXELS + 3) * TF_BLOCK];
    int8_t bytes[TF_MOST_PIXELS * TF_BLOCK];
    if (p->per_channel) {
        memcpy(mantissas, terms->mantissas + first, sizeof mantissas);
        TF_ROLLED for (int c = 0; c < TF_BLOCK; c++) exponents[c] = terms->exponents[first + c];
    } else {
        TF_ROLLED for (int c = 0; c < TF_BLOCK; c++) mantissas[c] = *terms->mantissas, exponents[c] = *terms->exponents;
    }
    memset(results + pixels * TF_BLOCK, 0, 3 * TF_BLOCK * sizeof *results);
    TF_ROLLED for (int i = 0; i < pixels; i++)
        TF_ROLLED for (int c = 0; c < TF_BLOCK; c++) {
            const int32_t sum = (int32_t)(sums[i * TF_BLOCK + c] + (uint32_t)terms->bias[first + c]);
            results[i * TF_BLOCK + c] = storable_in_lanes(rescale(sum, mantissas[c], exponents[c]), &storage);
        }
    TF_ROLLED for (int i = 0; i < pixels; i += 4)
        TF_ROLLED for (int k = 0; k < 4 * TF_BLOCK; k++) bytes[i * TF_BLOCK + k] = (int8_t)results[i * TF_BLOCK + k];
    TF_ROLLED for (int i = 0; i < pixels; i++) copy_channels(y + i * channels + first, bytes + i * TF_BLOCK, count);
}
