/* Along one axis. ${OP} combines or compares two numbers of ${TYPE}. A row is one entry of the axes before that one. */
#include "fixed_point.h"
#include "portable/operators.h"

TF_INLINE void reduce(const struct axis *s, const ${TYPE} *x, ${TYPE} *y, int first_row, int end_row) {
    x += first_row * s->count * s->inner, y += first_row * s->inner;
    for (int i = first_row; i < end_row; i++, y += s->inner) {
        for (int k = 0; k < s->inner; k++) y[k] = *x++;
        for (int j = 1; j < s->count; j++)
            for (int k = 0; k < s->inner; k++) y[k] = ${OP}(y[k], *x++);
    }
}

/* Partial sums keep a long sum accurate. */
TF_INLINE void sum_f32(const struct sum_f32 *p, const float *x, float *y, int first_row, int end_row) {
    const struct axis *s = &p->axis;
    x += first_row * s->count * s->inner, y += first_row * s->inner;
    for (int i = first_row; i < end_row; i++, x += s->count * s->inner)
        for (int k = 0; k < s->inner; k++) {
            float total = 0;
            for (int start = 0; start < s->count; start += 256) {
                float part = 0;
                for (int j = start; j < lesser(start + 256, s->count); j++) part += x[j * s->inner + k];
                total += part;
            }
            *y++ = total / p->divisor;
        }
}

/* For a mean, the multiplier divides too. */
TF_INLINE void sum_steps(const struct sum_${TYPE_SUFFIX} *p, const ${TYPE} *x, ${TYPE} *y, int first_row, int end_row) {
    const struct axis *s = &p->axis;
    x += first_row * s->count * s->inner, y += first_row * s->inner;
    for (int i = first_row; i < end_row; i++, x += s->count * s->inner)
        for (int k = 0; k < s->inner; k++) {
            int32_t total = -p->x_zero * s->count;
            for (int j = 0; j < s->count; j++) total += x[j * s->inner + k];
            *y++ = (${TYPE})storable(times(total, &p->multiplier), &p->storage);
        }
}

TF_INLINE void find(const struct axis *s, const ${TYPE} *x, int64_t *y, int first_row, int end_row) {
    x += first_row * s->count * s->inner, y += first_row * s->inner;
    for (int i = first_row; i < end_row; i++, x += s->count * s->inner)
        for (int k = 0; k < s->inner; k++) {
            int best = 0;
            for (int j = 1; j < s->count; j++) best = ${OP}(x[j * s->inner + k], x[best * s->inner + k]) ? j : best;
            *y++ = best;
        }
}

/* An insertion sort that keeps only the best. Of equals, the earlier comes first. */
TF_INLINE void top_k(const struct ranking *p, const ${TYPE} *x, ${TYPE} *y, int64_t *places, int first_row,
                     int end_row) {
    const int step = p->axis.inner, given = p->axis.count * step, kept = p->kept * step;
    x += first_row * given, y += first_row * kept, places += first_row * kept;
    for (int i = first_row; i < end_row; i++, x += given, y += kept, places += kept)
        for (int k = 0; k < step; k++)
            for (int j = 0; j < p->axis.count; j++) {
                const ${TYPE} entrant = x[j * step + k];
                int rank = lesser(j, p->kept);
                for (; rank > 0 && ${OP}(entrant, y[(rank - 1) * step + k]); rank--)
                    if (rank < p->kept) {
                        y[rank * step + k] = y[(rank - 1) * step + k];
                        places[rank * step + k] = places[(rank - 1) * step + k];
                    }
                if (rank < p->kept) y[rank * step + k] = entrant, places[rank * step + k] = j;
            }
}
