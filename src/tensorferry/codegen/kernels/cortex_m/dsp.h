/* Vectors made of the DSP instructions. `lanes` are int8 or int16 side by side, and a `quad` is four int32. */
#include "cortex_m/groups.h"

#define TF_LANES 4
typedef uint32_t lanes;
typedef struct {
    int32_t lane[4];
} quad;

TF_INLINE lanes lanes_load(const void *x) {
    lanes v;
    __builtin_memcpy(&v, x, sizeof v);
    return v;
}

TF_INLINE void lanes_store(void *y, lanes v, int bytes) {
    __builtin_memcpy(y, &v, (size_t)bytes);
}

TF_INLINE lanes lanes_of_s8(int32_t x) {
    return (uint8_t)x * 0x01010101u;
}

TF_INLINE lanes lanes_max_s8(lanes a, lanes b) {
    lanes v;
    __asm__("ssub8 %0, %1, %2\n sel %0, %1, %2" : "=&r"(v) : "r"(a), "r"(b) : "cc");
    return v;
}

TF_INLINE lanes lanes_min_s8(lanes a, lanes b) {
    lanes v;
    __asm__("ssub8 %0, %1, %2\n sel %0, %2, %1" : "=&r"(v) : "r"(a), "r"(b) : "cc");
    return v;
}

TF_INLINE lanes lanes_of_s16(int32_t x) {
    return (uint16_t)x * 0x00010001u;
}

TF_INLINE lanes lanes_max_s16(lanes a, lanes b) {
    lanes v;
    __asm__("ssub16 %0, %1, %2\n sel %0, %1, %2" : "=&r"(v) : "r"(a), "r"(b) : "cc");
    return v;
}

TF_INLINE lanes lanes_min_s16(lanes a, lanes b) {
    lanes v;
    __asm__("ssub16 %0, %1, %2\n sel %0, %2, %1" : "=&r"(v) : "r"(a), "r"(b) : "cc");
    return v;
}

/* Lanes 0 and 2, as two int16. */
TF_INLINE uint32_t even_lanes(lanes v) {
    __asm__("sxtb16 %0, %1" : "=r"(v) : "r"(v));
    return v;
}

TF_INLINE uint32_t odd_lanes(lanes v) {
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(v) : "r"(v));
    return v;
}

/* As `rescale`, plus `zero`, for an exponent of -shift and with `fraction` = 2 * mantissa - 2^32.
   The last bit that is shifted out rounds. */
TF_INLINE int32_t scaled(int32_t a, int32_t fraction, int32_t shift, int rounding, int32_t zero) {
    if (rounding == TF_ROUNDS_ONCE) __asm__("smmla %0, %1, %2, %1" : "=r"(a) : "r"(a), "r"(fraction));
    else __asm__("smmlar %0, %1, %2, %1" : "=r"(a) : "r"(a), "r"(fraction));
    if (rounding == TF_ROUNDS_SIGNED) a += a >> 31;
    __asm__("asrs %0, %0, %1\n adc %0, %0, %2" : "+&r"(a) : "rI"(shift), "r"(zero) : "cc");
    return a;
}

TF_INLINE ${TYPE} saturated(int32_t a) {
    __asm__("ssat %0, %2, %1" : "=r"(a) : "r"(a), "I"(8 * sizeof(${TYPE})));
    return (${TYPE})a;
}

TF_INLINE quad quad_of(int32_t x) {
    const quad q = {{x, x, x, x}};
    return q;
}

TF_INLINE quad quad_load(const ${TYPE} *x) {
    const quad q = {{x[0], x[1], x[2], x[3]}};
    return q;
}

TF_INLINE void quad_spill(int32_t *y, quad q) {
    TF_UNROLL for (int i = 0; i < 4; i++) y[i] = q.lane[i];
}

TF_INLINE quad quad_add(quad a, quad b) {
    TF_UNROLL for (int i = 0; i < 4; i++) a.lane[i] += b.lane[i];
    return a;
}
