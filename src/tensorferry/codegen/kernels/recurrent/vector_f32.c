/* Recurrent layers in float, on vectors. */
#include "recurrent/real.h"
#include "recurrent/tiles.h"
#include "vector/activations.c"

TF_INLINE void put_floats(float *y, floats x) { memcpy(y, &x, sizeof x); }

TF_INLINE floats floats_between(floats x, float low, float high) {
    const struct interval bounds = {low, high};
    return clamped_floats(x, &bounds);
}

/* Or gcc would load them again for each use. */
TF_INLINE floats floats_weights(const float *w, int uses) {
    floats v = floats_at(w);
    if (uses > 1) TF_HIDE_VECTOR(v);
    return v;
}

TF_INLINE floats floats_accumulated(floats sums, const float *x, floats w) {
    return multiply_add(sums, all_floats(*x), w);
}
