/* Reductions of a fused layer. ${OP} combines totals of ${TYPE}; where they are finished, the result has that type. */
#include "fixed_point.h"
#include "portable/operators.h"

/* Takes in one row of the input, which `x` points to. gcc 12 vectorizes several totals side by side wrongly. */
TF_INLINE void accumulate(const struct axis *s, const ${INPUT_TYPE} *x, ${TYPE} *totals, int first_row, int end_row) {
    const int unrolled = s->count <= 16 ? s->count : 1;
    TF_ROLLED for (int k = 0; k < s->inner; k++) {
        ${TYPE} part = x[k];
        TF_UNROLL for (int j = 1; j < unrolled; j++) part = ${OP}(part, x[j * s->inner + k]);
        for (int j = unrolled; j < s->count; j++) part = ${OP}(part, x[j * s->inner + k]);
        totals[k] = first_row ? ${OP}(totals[k], part) : part;
    }
    (void)end_row;
}

/* From the totals to the result. A row is one element. */
TF_INLINE void finish_reals(const struct dividing *p, const float *x, float *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) y[i] = clamped(x[i] / p->divisor, p->interval.low, p->interval.high);
}

TF_INLINE void finish_sum(const struct sum_${TYPE_SUFFIX} *p, const int32_t *x, ${TYPE} *y, int first_row,
                          int end_row) {
    for (int i = first_row; i < end_row; i++)
        y[i] = (${TYPE})storable(times(x[i] - p->x_zero * p->axis.count, &p->multiplier), &p->storage);
}

TF_INLINE void finish_pool(const struct pool_${TYPE_SUFFIX} *p, const int32_t *x, ${TYPE} *y, int first_row,
                           int end_row) {
    const int32_t count = p->is_average ? p->window.in_height * p->window.in_width : 1;
    for (int i = first_row; i < end_row; i++)
        y[i] = (${TYPE})bounded((x[i] + (x[i] < 0 ? -count : count) / 2) / count, p->low, p->high);
}
