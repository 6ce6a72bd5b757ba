/* Along one axis. F combines or compares two numbers of type T. */
#include "fixed_point.h"
#include "portable/operators.h"

struct sum_f32 {
    struct axis axis;
    float divisor;
};

struct sum_s8 {
    struct axis axis;
    int32_t x_zero;
    struct multiplier multiplier;
    struct result storage;
};

struct ranking {
    struct axis axis;
    int kept;
};

TF_INLINE void reduce_F_T(const struct axis *s, const T *x, T *y) {
    for (int i = 0; i < s->outer; i++, y += s->inner) {
        for (int k = 0; k < s->inner; k++) y[k] = *x++;
        for (int j = 1; j < s->count; j++)
            for (int k = 0; k < s->inner; k++) y[k] = F_T(y[k], *x++);
    }
}

/* Partial sums keep a long sum accurate. */
TF_INLINE void sum_f32(const struct sum_f32 *p, const float *x, float *y) {
    const struct axis *s = &p->axis;
    for (int i = 0; i < s->outer; i++, x += s->count * s->inner)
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
TF_INLINE void sum_s8(const struct sum_s8 *p, const int8_t *x, int8_t *y) {
    const struct axis *s = &p->axis;
    for (int i = 0; i < s->outer; i++, x += s->count * s->inner)
        for (int k = 0; k < s->inner; k++) {
            int32_t total = -p->x_zero * s->count;
            for (int j = 0; j < s->count; j++) total += x[j * s->inner + k];
            *y++ = stored(times(total, &p->multiplier), &p->storage);
        }
}

TF_INLINE void find_F_T(const struct axis *s, const T *x, int64_t *y) {
    for (int i = 0; i < s->outer; i++, x += s->count * s->inner)
        for (int k = 0; k < s->inner; k++) {
            int best = 0;
            for (int j = 1; j < s->count; j++) best = F_T(x[j * s->inner + k], x[best * s->inner + k]) ? j : best;
            *y++ = best;
        }
}

/* An insertion sort that keeps only the best. Of equals, the earlier comes first. */
TF_INLINE void top_F_T(const struct ranking *p, const T *x, T *y, int64_t *places) {
    const int step = p->axis.inner;
    for (int i = 0; i < p->axis.outer; i++, x += p->axis.count * step, y += p->kept * step, places += p->kept * step)
        for (int k = 0; k < step; k++)
            for (int j = 0; j < p->axis.count; j++) {
                const T entrant = x[j * step + k];
                int rank = lesser(j, p->kept);
                for (; rank > 0 && F_T(entrant, y[(rank - 1) * step + k]); rank--)
                    if (rank < p->kept) {
                        y[rank * step + k] = y[(rank - 1) * step + k];
                        places[rank * step + k] = places[(rank - 1) * step + k];
                    }
                if (rank < p->kept) y[rank * step + k] = entrant, places[rank * step + k] = j;
            }
}
