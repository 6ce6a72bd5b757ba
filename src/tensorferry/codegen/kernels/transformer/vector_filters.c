/* The parts of filters.c that vectors speed up. */
#include "transformer/filters.c"
#include "vector/shuffles.h"

TF_INLINE void widen_s8_lanes(const int8_t *run, int half, int zero, float scale, float *to) {
    TF_UNROLL for (int i = 0; i < 16; i += TF_LANES)
        store_floats(to + i, as_floats(bytes_at(run + 16 * half + i) - zero) * scale, TF_LANES);
}

TF_INLINE void widen_s4_lanes(const int8_t *run, int half, int zero, float scale, float *to) {
    TF_UNROLL for (int i = 0; i < 16; i += TF_LANES) {
        const ints both = bytes_at(run + i);
        store_floats(to + i, as_floats((half ? both >> 4 : ((both & 15) ^ 8) - 8) - zero) * scale, TF_LANES);
    }
}

TF_INLINE void dots_step(const float *x, int rows, const float *const *filters, int depth, int k, int count,
                         floats *sums) {
    floats factors[4];
    TF_UNROLL for (int j = 0; j < 4; j++) factors[j] = first_lanes(floats_at(filters[j] + k), count, 0);
    TF_UNROLL for (int i = 0; i < rows; i++) {
        floats cells = first_lanes(floats_at(x + i * depth + k), count, 0);
        TF_HIDE_VECTOR(cells);
        TF_UNROLL for (int j = 0; j < 4; j++) sums[4 * i + j] = multiply_add(sums[4 * i + j], cells, factors[j]);
    }
}

TF_INLINE void dots_lanes(const float *x, int rows, const float *const *filters, int depth, float *sums) {
    const int rest = depth % TF_LANES, whole = depth - rest;
    floats parts[16];
    TF_UNROLL for (int i = 0; i < 16; i++) parts[i] = all_floats(0);
    TF_ROLLED for (int k = 0; k < whole; k += TF_LANES) dots_step(x, rows, filters, depth, k, TF_LANES, parts);
    if (rest) dots_step(x, rows, filters, depth, whole, rest, parts);
    TF_UNROLL for (int i = 0; i < 4 * rows; i += TF_LANES) store_floats(sums + i, sums_of_square(parts + i), TF_LANES);
}
