/* Recurrent layers on integers, on vectors. A lane takes two inputs at a time. */
#include "recurrent/fixed.h"
#include "recurrent/tiles.h"

TF_INLINE void put_ints(int32_t *y, ints x) { memcpy(y, &x, sizeof x); }

TF_INLINE ints ints_between(ints x, int32_t low, int32_t high) {
    return lesser_ints(greater_ints(x, all_ints(low)), all_ints(high));
}

TF_INLINE ints ints_high_product(ints small, ints x) { return round_twice(small, x, all_ints(0), all_ints(0)); }

TF_INLINE ints ints_entries(const uint16_t *table, ints index, ints *next) {
    const ints both = pairs_at(table, index);
    *next = (both >> 16) & 0xFFFF;
    return both & 0xFFFF;
}

TF_INLINE ints ints_weights(const int8_t *w) { return byte_pairs_at(w); }

TF_INLINE ints ints_accumulated(ints sums, const int16_t *x, ints w) {
    int32_t two;
    memcpy(&two, x, sizeof two);
    return add_pair_products(sums, all_ints(two), w);
}
