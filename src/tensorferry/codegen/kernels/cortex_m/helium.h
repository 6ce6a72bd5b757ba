/* Helium's vectors. `lanes` are int8 side by side, and a `quad` is four int32. */
#include "cortex_m/groups.h"
#include <arm_mve.h>

#define TF_LANES 16
typedef int8x16_t lanes;
typedef int32x4_t quad;

TF_INLINE lanes lanes_load(const int8_t *x) {
    return vldrbq_s8(x);
}

TF_INLINE void lanes_store(int8_t *y, lanes v, int count) {
    if (count == TF_LANES) vstrbq_s8(y, v);
    else vstrbq_p_s8(y, v, vctp8q((uint32_t)count));
}

TF_INLINE lanes lanes_of(int32_t x) {
    return vdupq_n_s8((int8_t)x);
}

TF_INLINE lanes lanes_max(lanes a, lanes b) {
    return vmaxq_s8(a, b);
}

TF_INLINE lanes lanes_min(lanes a, lanes b) {
    return vminq_s8(a, b);
}

TF_INLINE quad quad_of(int32_t x) {
    return vdupq_n_s32(x);
}

TF_INLINE quad quad_load(const int8_t *x) {
    return vldrbq_s32(x);
}

TF_INLINE void quad_spill(int32_t *y, quad q) {
    vstrwq_s32(y, q);
}

TF_INLINE quad quad_add(quad a, quad b) {
    return vaddq_s32(a, b);
}

/* As `rescale`, for exponents below 0. Unless `is_signed`, results below 0 may be one too large. */
TF_INLINE quad scaled(quad a, quad mantissas, quad exponents, int is_signed) {
    a = vqrdmulhq_s32(a, mantissas);
    return vrshlq_s32(is_signed ? vaddq_s32(a, vshrq_n_s32(a, 31)) : a, exponents);
}
