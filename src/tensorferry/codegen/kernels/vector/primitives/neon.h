/* NEON on AArch64, but for its dot products. */
#include <arm_neon.h>
#define TF_HIDE_VECTOR(v) __asm__("" : "+w"(v))

TF_INLINE floats greater_floats(floats a, floats b) { return vmaxq_f32(a, b); }

TF_INLINE floats lesser_floats(floats a, floats b) { return vminq_f32(a, b); }

TF_INLINE floats multiply_add(floats sum, floats a, floats b) { return vfmaq_f32(sum, a, b); }

TF_INLINE void store_floats(float *y, floats v, int count) { memcpy(y, &v, sizeof(float) * (size_t)count); }

TF_INLINE ints greater_ints(ints a, ints b) { return vmaxq_s32(a, b); }

TF_INLINE ints lesser_ints(ints a, ints b) { return vminq_s32(a, b); }

TF_INLINE ints bytes_at(const int8_t *x) { return vmovl_s16(vget_low_s16(vmovl_s8(vld1_s8(x)))); }

/* Saturates. */
TF_INLINE void store_bytes(int8_t *y, ints v, int count) {
    const int16x4_t shorts = vqmovn_s32(v);
    const int32_t four = vget_lane_s32(vreinterpret_s32_s8(vqmovn_s16(vcombine_s16(shorts, shorts))), 0);
    memcpy(y, &four, (size_t)count);
}

/* Factors for `add_products`. */
TF_INLINE ints shorts_at(const int16_t *w) { return vmovl_s16(vld1_s16(w)); }

TF_INLINE ints add_products(ints sums, ints x, ints w) { return vmlaq_s32(sums, x, w); }

TF_INLINE void put_short_ints(int16_t *y, ints v) { vst1_s16(y, vqmovn_s32(v)); }

/* Two int8 for each lane, as int16. */
TF_INLINE ints byte_pairs_at(const int8_t *w) { return vreinterpretq_s32_s16(vmovl_s8(vld1_s8(w))); }

/* Each lane gets the products of its two int16. */
TF_INLINE ints add_pair_products(ints sums, ints x, ints w) {
    const int16x8_t a = vreinterpretq_s16_s32(x), b = vreinterpretq_s16_s32(w);
    return sums + vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}

/* For each lane, the entry at its index and the next. */
TF_INLINE ints pairs_at(const uint16_t *table, ints index) {
    int32_t pairs[4];
    TF_UNROLL for (int i = 0; i < 4; i++) memcpy(pairs + i, table + index[i], sizeof *pairs);
    return vld1q_s32(pairs);
}

typedef int8_t dot_input;

TF_INLINE void stage_for_dots(dot_input *to, const int8_t *x, int count) { memcpy(to, x, (size_t)count); }

TF_INLINE dot_input as_dot_input(int32_t x) { return (dot_input)x; }

/* (a * mantissa / 2^31 + nudge) / 2^shift, with both quotients rounded, ties up. */
TF_INLINE ints round_twice(ints a, ints mantissa, ints nudge, ints shift) {
    return vrshlq_s32(vaddq_s32(vqrdmulhq_s32(a, mantissa), nudge), vnegq_s32(shift));
}

/* Each byte's entry in a table of 256, a quarter of the table at a time. */
TF_INLINE ints looked_up(const uint8_t *table, ints bytes) {
    uint8x16_t entries = vdupq_n_u8(0), index = vreinterpretq_u8_s32(bytes);
    TF_UNROLL for (int i = 0; i < 256; i += 64, index = vsubq_u8(index, vdupq_n_u8(64)))
        entries = vqtbx4q_u8(entries, vld1q_u8_x4(table + i), index);
    return vreinterpretq_s32_u8(entries);
}
