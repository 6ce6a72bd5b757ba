/* Recurrent layers on integers, one number at a time. */
#include "fixed_point.h"
#include "recurrent/fixed.h"

typedef int32_t word;

TF_INLINE word word_at(const int32_t *x) { return *x; }

TF_INLINE word all_word(int32_t x) { return x; }

TF_INLINE void put_word(int32_t *y, word x) { *y = x; }

TF_INLINE void put_short_word(int16_t *y, word x) { *y = (int16_t)bounded(x, INT16_MIN, INT16_MAX); }

TF_INLINE word word_between(word x, int32_t low, int32_t high) { return bounded(x, low, high); }

TF_INLINE word word_entries(const uint16_t *table, word index, word *next) {
    *next = table[index + 1];
    return table[index];
}

/* Four rows at a time. The weights are [rows][depth]. */
TF_INLINE void plain_products(const struct gate_matrix *m, int is_input, const int8_t *w, const int16_t *x,
                              int32_t *sums) {
    TF_ROLLED for (int row = 0; row < m->rows; row += 4, w += 4 * m->depth) {
        int32_t totals[4] = {0};
        for (int k = 0; k < m->depth; k++)
            TF_UNROLL for (int i = 0; i < 4; i++) totals[i] += x[k] * w[i * m->depth + k];
        TF_UNROLL for (int i = 0; i < 4; i++) sums[row + i] = totals[i];
    }
    (void)is_input;
}
