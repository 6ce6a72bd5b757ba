/* The layers after a float product, applied to each piece of its result while that is in the cache. */
#include "vector/activations.c"

/* ${ACTIVATION} names the function. Inlined, its constants would take the registers that a tile needs for its sums. */
TF_APART void activate_runs(const struct function *given, int runs, int step, int count, float *y) {
    const struct function f = *given;
    const int rest = count % TF_LANES, whole = count - rest;
    for (int i = 0; i < runs; i++, y += step) {
        for (int j = 0; j < whole; j += TF_LANES) store_floats(y + j, ${ACTIVATION}_lanes(&f, floats_at(y + j)), TF_LANES);
        if (rest) store_floats(y + whole, ${ACTIVATION}_lanes(&f, floats_at(y + whole)), rest);
    }
}

TF_INLINE void join_vector(const struct epilogue *e, const float *other, float *y, int count) {
    const floats joined = e->adds ? floats_at(y) + floats_at(other) : floats_at(y) * floats_at(other);
    store_floats(y, clamped_floats(joined, &e->interval), count);
}

/* So many runs, `step` apart. `other` is the second operand of a sum or a product, laid out as `y` is. */
TF_INLINE void finish_runs(const struct epilogue *e, int runs, int step, int count, const float *other, float *y) {
    const int rest = count % TF_LANES, whole = count - rest;
    if (e->activates) activate_runs(&e->function, runs, step, count, y);
    if (!e->adds && !e->multiplies) return;
    TF_ROLLED for (int i = 0; i < runs; i++, other += step, y += step) {
        for (int j = 0; j < whole; j += TF_LANES) join_vector(e, other + j, y + j, TF_LANES);
        if (rest) join_vector(e, other + whole, y + whole, rest);
    }
}
