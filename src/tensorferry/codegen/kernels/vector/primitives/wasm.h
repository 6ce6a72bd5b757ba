/* WebAssembly's SIMD128, with or without relaxed SIMD. */
#include <wasm_simd128.h>
/* Clang cannot pass such a vector to assembly, and the loops that it then turns into memory.copy are no slower. */
#define TF_HIDE_VECTOR(v) (void)(v)

/* Where one is a NaN, these give `b`. */
TF_INLINE floats greater_floats(floats a, floats b) { return (floats)wasm_f32x4_pmax((v128_t)b, (v128_t)a); }

TF_INLINE floats lesser_floats(floats a, floats b) { return (floats)wasm_f32x4_pmin((v128_t)b, (v128_t)a); }

TF_INLINE floats multiply_add(floats sum, floats a, floats b) {
#ifdef __wasm_relaxed_simd__
    return __builtin_wasm_relaxed_madd_f32x4(a, b, sum);
#else
    return sum + a * b;
#endif
}

TF_INLINE void store_floats(float *y, floats v, int count) { memcpy(y, &v, sizeof(float) * (size_t)count); }

TF_INLINE ints greater_ints(ints a, ints b) { return wasm_i32x4_max(a, b); }

TF_INLINE ints lesser_ints(ints a, ints b) { return wasm_i32x4_min(a, b); }

TF_INLINE ints bytes_at(const int8_t *x) { return wasm_i32x4_extend_low_i16x8(wasm_i16x8_load8x8(x)); }

/* Saturates. */
TF_INLINE void store_bytes(int8_t *y, ints v, int count) {
    const ints shorts = wasm_i16x8_narrow_i32x4(v, v), bytes = wasm_i8x16_narrow_i16x8(shorts, shorts);
    memcpy(y, &bytes, (size_t)count);
}

/* Factors for `add_products`. */
TF_INLINE ints shorts_at(const int16_t *w) { return wasm_u32x4_load16x4(w); }

TF_INLINE ints add_products(ints sums, ints x, ints w) { return sums + wasm_i32x4_dot_i16x8(x, w); }

TF_INLINE void put_short_ints(int16_t *y, ints v) { wasm_v128_store64_lane(y, wasm_i16x8_narrow_i32x4(v, v), 0); }

/* Two int8 for each lane, as int16. */
TF_INLINE ints byte_pairs_at(const int8_t *w) { return wasm_i16x8_load8x8(w); }

/* Each lane gets the products of its two int16. */
TF_INLINE ints add_pair_products(ints sums, ints x, ints w) { return add_products(sums, x, w); }

/* For each lane, the entry at its index and the next. */
TF_INLINE ints pairs_at(const uint16_t *table, ints index) {
    ints pairs = wasm_v128_load32_zero(table + index[0]);
    pairs = wasm_v128_load32_lane(table + index[1], pairs, 1);
    pairs = wasm_v128_load32_lane(table + index[2], pairs, 2);
    return wasm_v128_load32_lane(table + index[3], pairs, 3);
}

/* A dot product takes two numbers of 16 bits for each lane. Relaxed SIMD's for bytes is exact only with 7 bits. */
typedef int16_t dot_input;
typedef ints dot_operand;

TF_INLINE dot_operand dot_weights_at(const int8_t *w) { return byte_pairs_at(w); }

TF_INLINE void stage_for_dots(dot_input *to, const int8_t *x, int count) {
    for (int i = 0; i < count; i += 8) wasm_v128_store(to + i, byte_pairs_at(x + i));
}

TF_INLINE dot_input as_dot_input(int32_t x) { return (dot_input)x; }

TF_INLINE dot_operand dot_inputs_at(const dot_input *x) { return wasm_v128_load32_splat(x); }

TF_INLINE ints add_dots(ints sums, dot_operand x, dot_operand w) { return add_products(sums, x, w); }

/* a * b / 2^32, rounded, ties up. */
TF_INLINE ints rounded_high_halves(ints a, ints b) {
    const ints half = wasm_i64x2_splat(1ll << 31);
    const ints low = wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4(a, b), half);
    const ints high = wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4(a, b), half);
    return wasm_i32x4_shuffle(low, high, 1, 3, 5, 7);
}

/* x / 2^shift, rounded, ties up. Lanes cannot shift by counts of their own, so they multiply by 2^(31 - shift), which
   is made as a float. For a shift of 0 that saturates, and is 1 too small, which the rounding hides. */
TF_INLINE ints rounded_shifts(ints x, ints shift) {
    if (__builtin_constant_p(shift[0]) && shift[0] == shift[1] && shift[0] == shift[2] && shift[0] == shift[3])
        return (x + ((1 << 30) >> (31 - shift[0]))) >> shift[0];
    return rounded_high_halves(x + x, wasm_i32x4_trunc_sat_f32x4((127 + 31 - shift) << 23));
}

/* (a * mantissa / 2^31 + nudge) / 2^shift, with both quotients rounded, ties up. |a| must be below 2^30. */
TF_INLINE ints round_twice(ints a, ints mantissa, ints nudge, ints shift) {
    return rounded_shifts(rounded_high_halves(a + a, mantissa) + nudge, shift);
}

/* Each byte's entry in a table of 256, sixteen entries at a time. An index beyond those picks a zero. */
TF_INLINE ints looked_up(const uint8_t *table, ints bytes) {
    ints entries = {0};
    TF_UNROLL for (int i = 0; i < 256; i += 16, bytes = wasm_i8x16_sub(bytes, wasm_i8x16_splat(16)))
        entries |= wasm_i8x16_swizzle(wasm_v128_load(table + i), bytes);
    return entries;
}
