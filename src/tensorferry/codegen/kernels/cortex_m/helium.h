/* Helium's vectors. `lanes` are int8 or int16 side by side, and a `quad` is four int32. */
#include "cortex_m/groups.h"
#include <arm_mve.h>

#define TF_LANES 16
typedef int8x16_t lanes;
typedef int32x4_t quad;

TF_INLINE lanes lanes_load(const void *x) {
    return vldrbq_s8((const int8_t *)x);
}

TF_INLINE void lanes_store(void *y, lanes v, int bytes) {
    if (bytes == TF_LANES) vstrbq_s8((int8_t *)y, v);
    else vstrbq_p_s8((int8_t *)y, v, vctp8q((uint32_t)bytes));
}

TF_INLINE lanes lanes_of_s8(int32_t x) {
    return vdupq_n_s8((int8_t)x);
}

TF_INLINE lanes lanes_max_s8(lanes a, lanes b) {
    return vmaxq_s8(a, b);
}

TF_INLINE lanes lanes_min_s8(lanes a, lanes b) {
    return vminq_s8(a, b);
}

TF_INLINE lanes lanes_of_s16(int32_t x) {
    return vreinterpretq_s8_s16(vdupq_n_s16((int16_t)x));
}

TF_INLINE lanes lanes_max_s16(lanes a, lanes b) {
    return vreinterpretq_s8_s16(vmaxq_s16(vreinterpretq_s16_s8(a), vreinterpretq_s16_s8(b)));
}

TF_INLINE lanes lanes_min_s16(lanes a, lanes b) {
    return vreinterpretq_s8_s16(vminq_s16(vreinterpretq_s16_s8(a), vreinterpretq_s16_s8(b)));
}

TF_INLINE quad quad_of(int32_t x) {
    return vdupq_n_s32(x);
}

TF_INLINE quad quad_load(const ${TYPE} *x) {
    return sizeof *x == 1 ? vldrbq_s32((const int8_t *)x) : vldrhq_s32((const int16_t *)x);
}

TF_INLINE void quad_spill(int32_t *y, quad q) {
    vstrwq_s32(y, q);
}

TF_INLINE quad quad_add(quad a, quad b) {
    return vaddq_s32(a, b);
}

/* As `rescale`, for exponents below 0. */
TF_INLINE quad scaled(quad a, quad mantissas, quad exponents, int rounding) {
    a = rounding == TF_ROUNDS_ONCE ? vqdmulhq_s32(a, mantissas) : vqrdmulhq_s32(a, mantissas);
    return vrshlq_s32(rounding == TF_ROUNDS_SIGNED ? vaddq_s32(a, vshrq_n_s32(a, 31)) : a, exponents);
}
