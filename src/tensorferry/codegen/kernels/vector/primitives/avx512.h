/* AVX-512 with VNNI. */
#if !defined(__clang__) && __GNUC__ == 12
#pragma GCC diagnostic ignored "-Wuninitialized" /* About its own header. */
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#define TF_HIDE_VECTOR(v) __asm__("" : "+v"(v))

/* Where one is a NaN, these give `b`. */
TF_INLINE floats greater_floats(floats a, floats b) { return _mm512_max_ps(a, b); }

TF_INLINE floats lesser_floats(floats a, floats b) { return _mm512_min_ps(a, b); }

TF_INLINE floats multiply_add(floats sum, floats a, floats b) { return _mm512_fmadd_ps(a, b, sum); }

TF_INLINE void store_floats(float *y, floats v, int count) {
    if (count == 16) _mm512_storeu_ps(y, v);
    else if (count == 8) _mm256_storeu_ps(y, _mm512_castps512_ps256(v));
    else _mm512_mask_storeu_ps(y, (__mmask16)((1 << count) - 1), v);
}

TF_INLINE ints greater_ints(ints a, ints b) { return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }

TF_INLINE ints lesser_ints(ints a, ints b) { return (ints)_mm512_min_epi32((__m512i)a, (__m512i)b); }

TF_INLINE ints bytes_at(const int8_t *x) { return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)x)); }

/* Saturates. */
TF_INLINE void store_bytes(int8_t *y, ints v, int count) {
    const __m128i bytes = _mm512_cvtsepi32_epi8((__m512i)v);
    if (count == 16) _mm_storeu_si128((__m128i *)y, bytes);
    else if (count == 8) _mm_storel_epi64((__m128i *)y, bytes);
    else _mm_mask_storeu_epi8(y, (__mmask16)((1 << count) - 1), bytes);
}

/* Factors for `add_products`. */
TF_INLINE ints shorts_at(const int16_t *w) {
    return (ints)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)w));
}

TF_INLINE ints add_products(ints sums, ints x, ints w) {
    return (ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)x, (__m512i)w);
}

TF_INLINE void put_short_ints(int16_t *y, ints v) { _mm256_storeu_si256((__m256i *)y, _mm512_cvtsepi32_epi16((__m512i)v)); }

/* Two int8 for each lane, as int16. */
TF_INLINE ints byte_pairs_at(const int8_t *w) {
    return (ints)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)w));
}

/* Each lane gets the products of its two int16. */
TF_INLINE ints add_pair_products(ints sums, ints x, ints w) { return add_products(sums, x, w); }

/* For each lane, the entry at its index and the next. */
TF_INLINE ints pairs_at(const uint16_t *table, ints index) {
    return (ints)_mm512_i32gather_epi32((__m512i)index, table, 2);
}

/* A dot product takes four bytes for each lane, and its inputs without a sign. */
typedef uint8_t dot_input;
typedef ints dot_operand;

TF_INLINE void stage_for_dots(dot_input *to, const int8_t *x, int count) {
    for (int i = 0; i < count; i += 64)
        _mm512_storeu_si512(to + i, _mm512_xor_si512(_mm512_loadu_si512(x + i), _mm512_set1_epi8(-128)));
}

TF_INLINE dot_input as_dot_input(int32_t x) { return (dot_input)(x + 128); }

TF_INLINE dot_operand dot_inputs_at(const dot_input *x) {
    int32_t four;
    memcpy(&four, x, sizeof four);
    return all_ints(four);
}

TF_INLINE dot_operand dot_weights_at(const int8_t *w) { return (ints)_mm512_loadu_si512(w); }

TF_INLINE ints add_dots(ints sums, dot_operand x, dot_operand w) {
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)x, (__m512i)w);
}

/* (a * mantissa / 2^31 + nudge) / 2^shift, with both quotients rounded, ties up. |a| must be below 2^30. */
TF_INLINE ints round_twice(ints a, ints mantissa, ints nudge, ints shift) {
    const __m512i twice = (__m512i)(a + a), m = (__m512i)mantissa, top = _mm512_set1_epi32(INT32_MIN);
    const __m512i half = (__m512i)(all_ints(1 << 30) >> (31 - shift));
    const __m512i even_halves = _mm512_mask_shuffle_epi32(top, 0xAAAA, half, _MM_PERM_CCAA);
    const __m512i odd_halves = _mm512_mask_mov_epi32(top, 0xAAAA, half);
    const __m512i even = _mm512_add_epi64(_mm512_mul_epi32(twice, m), even_halves);
    const __m512i odd = _mm512_add_epi64(
        _mm512_mul_epi32(_mm512_shuffle_epi32(twice, _MM_PERM_DDBB), _mm512_shuffle_epi32(m, _MM_PERM_DDBB)), odd_halves);
    return ((ints)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB) + nudge) >> shift;
}

/* Each byte's entry in a table of 256. The entries are picked in pairs, from each half of the table. */
TF_INLINE ints looked_up(const uint8_t *table, ints bytes) {
    __m512i entries[2];
    TF_UNROLL for (int odd = 0; odd < 2; odd++) {
        const __m512i index = odd ? _mm512_srli_epi16((__m512i)bytes, 8) : (__m512i)bytes, pair = _mm512_srli_epi16(index, 1);
        const __m512i low = _mm512_permutex2var_epi16(_mm512_loadu_si512(table), pair, _mm512_loadu_si512(table + 64));
        const __m512i high = _mm512_permutex2var_epi16(_mm512_loadu_si512(table + 128), pair, _mm512_loadu_si512(table + 192));
        const __m512i both = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(128)), low, high);
        entries[odd] = _mm512_mask_srli_epi16(both, _mm512_test_epi16_mask(index, _mm512_set1_epi16(1)), both, 8);
    }
    return (ints)_mm512_mask_blend_epi8(0xAAAAAAAAAAAAAAAAull, entries[0], _mm512_slli_epi16(entries[1], 8));
}
