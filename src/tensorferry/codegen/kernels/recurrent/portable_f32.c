/* Recurrent layers in float, one number at a time. */
#include "recurrent/real.h"
#include "recurrent/tiles.h"

typedef float single;

TF_INLINE single single_at(const float *x) { return *x; }

TF_INLINE single all_single(float x) { return x; }

TF_INLINE void put_single(float *y, single x) { *y = x; }

TF_INLINE single single_between(single x, float low, float high) {
    return low > -INFINITY || high < INFINITY ? clamped(x, low, high) : x;
}

TF_INLINE single single_sigmoid_of(single x) { return 1 / (1 + expf(-x)); }

TF_INLINE single single_tanh_of(single x) { return tanhf(x); }

TF_INLINE single single_weights(const float *w) { return *w; }

TF_INLINE single single_accumulated(single sum, const float *x, single w) { return sum + *x * w; }
