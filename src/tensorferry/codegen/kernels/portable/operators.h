/* Functions of two numbers of type T. */

TF_INLINE T max_T(T a, T b) { return a > b ? a : b; }

TF_INLINE T min_T(T a, T b) { return a < b ? a : b; }

TF_INLINE int equal_T(T a, T b) { return a == b; }

TF_INLINE int greater_T(T a, T b) { return a > b; }

TF_INLINE int greater_or_equal_T(T a, T b) { return a >= b; }

TF_INLINE int less_T(T a, T b) { return a < b; }

TF_INLINE int less_or_equal_T(T a, T b) { return a <= b; }

TF_INLINE T and_T(T a, T b) { return a & b; }

TF_INLINE T or_T(T a, T b) { return a | b; }

TF_INLINE T xor_T(T a, T b) { return a ^ b; }

TF_INLINE T add_reals_T(T a, T b) { return a + b; }

TF_INLINE T sub_reals_T(T a, T b) { return a - b; }

TF_INLINE T mul_reals_T(T a, T b) { return a * b; }

TF_INLINE T div_reals_T(T a, T b) { return a / b; }

TF_INLINE T prelu_reals_T(T a, T b) { return a < 0 ? a * b : a; }

TF_INLINE T pow_reals_T(T a, T b) { return powf(a, b); }

TF_INLINE T remainder_reals_T(T a, T b) { return fmodf(a, b); }

TF_INLINE T modulo_reals_T(T a, T b) {
    const T rest = fmodf(a, b);
    return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
}

/* Integers wrap around. */
TF_INLINE T add_integers_T(T a, T b) { return (T)((uint64_t)a + (uint64_t)b); }

TF_INLINE T sub_integers_T(T a, T b) { return (T)((uint64_t)a - (uint64_t)b); }

TF_INLINE T mul_integers_T(T a, T b) { return (T)((uint64_t)a * (uint64_t)b); }

/* Dividing by 0 gives 0, and dividing by -1 cannot trap. */
TF_INLINE T div_integers_T(T a, T b) { return b > 0 || (b != 0 && b != (T)-1) ? a / b : mul_integers_T(a, b); }

TF_INLINE T remainder_integers_T(T a, T b) { return sub_integers_T(a, mul_integers_T(div_integers_T(a, b), b)); }

TF_INLINE T modulo_integers_T(T a, T b) {
    const T rest = remainder_integers_T(a, b);
    return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
}
