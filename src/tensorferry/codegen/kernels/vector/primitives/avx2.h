/* AVX2 with FMA. */
#include <immintrin.h>
#define TF_HIDE_VECTOR(v) __asm__("" : "+x"(v))

/* Where one is a NaN, these give `b`. */
TF_INLINE floats greater_floats(floats a, floats b) { return _mm256_max_ps(a, b); }

TF_INLINE floats lesser_floats(floats a, floats b) { return _mm256_min_ps(a, b); }

TF_INLINE floats multiply_add(floats sum, floats a, floats b) { return _mm256_fmadd_ps(a, b, sum); }

TF_INLINE void store_floats(float *y, floats v, int count) {
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 8) _mm256_storeu_ps(y, v);
    if (count & 4) _mm_storeu_ps(y, rest), rest = _mm256_extractf128_ps(v, 1);
    if (count & 2) memcpy(y + (count & 4), &rest, 8), rest = _mm_movehl_ps(rest, rest);
    if (count & 1) _mm_store_ss(y + (count & 6), rest);
}

TF_INLINE ints greater_ints(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

TF_INLINE ints lesser_ints(ints a, ints b) { return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }

TF_INLINE ints bytes_at(const int8_t *x) { return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)x)); }

/* Saturates. */
TF_INLINE void store_bytes(int8_t *y, ints v, int count) {
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    const __m128i bytes = _mm_packs_epi16(shorts, shorts);
    memcpy(y, &bytes, (size_t)count);
}

/* Factors for `add_products`. */
TF_INLINE ints shorts_at(const int16_t *w) { return (ints)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)w)); }

TF_INLINE ints add_products(ints sums, ints x, ints w) {
    return sums + (ints)_mm256_madd_epi16((__m256i)x, (__m256i)w);
}

TF_INLINE void put_short_ints(int16_t *y, ints v) {
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    memcpy(y, &shorts, sizeof shorts);
}

/* Two int8 for each lane, as int16. */
TF_INLINE ints byte_pairs_at(const int8_t *w) { return dot_weights_at(w); }

/* Each lane gets the products of its two int16. */
TF_INLINE ints add_pair_products(ints sums, ints x, ints w) { return add_products(sums, x, w); }

/* For each lane, the entry at its index and the next. */
TF_INLINE ints pairs_at(const uint16_t *table, ints index) {
    return (ints)_mm256_i32gather_epi32((const int *)(const void *)table, (__m256i)index, 2);
}

/* A dot product takes two numbers of 16 bits for each lane. The instruction for bytes saturates, and is not used. */
typedef int16_t dot_input;
typedef ints dot_operand;

TF_INLINE dot_operand dot_weights_at(const int8_t *w) {
    return (ints)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)w));
}

TF_INLINE void stage_for_dots(dot_input *to, const int8_t *x, int count) {
    for (int i = 0; i < count; i += 16) _mm256_storeu_si256((__m256i *)(to + i), (__m256i)dot_weights_at(x + i));
}

TF_INLINE dot_input as_dot_input(int32_t x) { return (dot_input)x; }

TF_INLINE dot_operand dot_inputs_at(const dot_input *x) {
    int32_t two;
    memcpy(&two, x, sizeof two);
    return all_ints(two);
}

TF_INLINE ints add_dots(ints sums, dot_operand x, dot_operand w) { return add_products(sums, x, w); }

/* (a * mantissa / 2^31 + nudge) / 2^shift, with both quotients rounded, ties up. |a| must be below 2^30. */
TF_INLINE ints round_twice(ints a, ints mantissa, ints nudge, ints shift) {
    const __m256i twice = (__m256i)(a + a), m = (__m256i)mantissa, top = _mm256_set1_epi32(INT32_MIN);
    const __m256i half = (__m256i)(all_ints(1 << 30) >> (31 - shift));
    const __m256i even_halves = _mm256_blend_epi32(top, _mm256_shuffle_epi32(half, 0xA0), 0xAA);
    const __m256i odd_halves = _mm256_blend_epi32(top, half, 0xAA);
    const __m256i even = _mm256_add_epi64(_mm256_mul_epi32(twice, m), even_halves);
    const __m256i odd =
        _mm256_add_epi64(_mm256_mul_epi32(_mm256_shuffle_epi32(twice, 0xF5), _mm256_shuffle_epi32(m, 0xF5)), odd_halves);
    return ((ints)_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xF5), odd, 0xAA) + nudge) >> shift;
}

/* Each byte's entry in a table of 256, sixteen entries at a time. An index with its top bit set picks a zero. */
TF_INLINE ints looked_up(const uint8_t *table, ints bytes) {
    __m256i entries = _mm256_setzero_si256(), index = (__m256i)bytes;
    TF_UNROLL for (int i = 0; i < 256; i += 16, index = _mm256_sub_epi8(index, _mm256_set1_epi8(16))) {
        const __m256i part = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(table + i)));
        entries = _mm256_or_si256(entries, _mm256_shuffle_epi8(part, _mm256_adds_epu8(index, _mm256_set1_epi8(112))));
    }
    return (ints)entries;
}
