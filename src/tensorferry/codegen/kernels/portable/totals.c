/* Reductions of a fused layer. ${OP} combines totals of ${TYPE}. */
#include "fixed_point.h"
#include "portable/operators.h"

TF_INLINE void accumulate_some(const struct axis *s, const ${INPUT_TYPE} *x, int count, int is_first, ${TYPE} *totals) {
    ${TYPE} part[4];
    TF_UNROLL for (int k = 0; k < count; k++) part[k] = x[k];
    for (int j = 1; j < s->count; j++)
        TF_UNROLL for (int k = 0; k < count; k++) part[k] = ${OP}(part[k], x[j * s->inner + k]);
    TF_UNROLL for (int k = 0; k < count; k++) totals[k] = is_first ? part[k] : ${OP}(totals[k], part[k]);
}

/* Takes in one row of the input, which `x` points to. */
TF_INLINE void accumulate(const struct axis *s, const ${INPUT_TYPE} *x, ${TYPE} *totals, int first_row, int end_row) {
    const int rest = s->inner % 4, whole = s->inner - rest;
    TF_ROLLED for (int k = 0; k < whole; k += 4) accumulate_some(s, x + k, 4, !first_row, totals + k);
    if (rest) accumulate_some(s, x + whole, rest, !first_row, totals + whole);
    (void)end_row;
}

/* From the totals to the result. A row is one element. */
TF_INLINE void finish_reals(const struct dividing *p, const float *x, float *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) y[i] = clamped(x[i] / p->divisor, p->interval.low, p->interval.high);
}

TF_INLINE void finish_sum_s8(const struct sum_s8 *p, const int32_t *x, int8_t *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++)
        y[i] = stored(times(x[i] - p->x_zero * p->axis.count, &p->multiplier), &p->storage);
}

TF_INLINE void finish_pool_s8(const struct pool_s8 *p, const int32_t *x, int8_t *y, int first_row, int end_row) {
    const int32_t count = p->is_average ? p->window.in_height * p->window.in_width : 1;
    for (int i = first_row; i < end_row; i++)
        y[i] = (int8_t)bounded((x[i] + (x[i] < 0 ? -count : count) / 2) / count, p->low, p->high);
}
