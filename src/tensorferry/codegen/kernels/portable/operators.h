/* Functions of two numbers of ${TYPE}. Their names get its suffix, so none clashes with one of C's. */

TF_INLINE ${TYPE} max(${TYPE} a, ${TYPE} b) { return a > b ? a : b; }

TF_INLINE ${TYPE} min(${TYPE} a, ${TYPE} b) { return a < b ? a : b; }

TF_INLINE int equal(${TYPE} a, ${TYPE} b) { return a == b; }

TF_INLINE int greater(${TYPE} a, ${TYPE} b) { return a > b; }

TF_INLINE int greater_or_equal(${TYPE} a, ${TYPE} b) { return a >= b; }

TF_INLINE int less(${TYPE} a, ${TYPE} b) { return a < b; }

TF_INLINE int less_or_equal(${TYPE} a, ${TYPE} b) { return a <= b; }

TF_INLINE ${TYPE} and(${TYPE} a, ${TYPE} b) { return a & b; }

TF_INLINE ${TYPE} or(${TYPE} a, ${TYPE} b) { return a | b; }

TF_INLINE ${TYPE} xor(${TYPE} a, ${TYPE} b) { return a ^ b; }

TF_INLINE ${TYPE} add_reals(${TYPE} a, ${TYPE} b) { return a + b; }

TF_INLINE ${TYPE} sub_reals(${TYPE} a, ${TYPE} b) { return a - b; }

TF_INLINE ${TYPE} mul_reals(${TYPE} a, ${TYPE} b) { return a * b; }

TF_INLINE ${TYPE} div_reals(${TYPE} a, ${TYPE} b) { return a / b; }

TF_INLINE ${TYPE} prelu_reals(${TYPE} a, ${TYPE} b) { return a < 0 ? a * b : a; }

TF_INLINE ${TYPE} pow_reals(${TYPE} a, ${TYPE} b) { return powf(a, b); }

TF_INLINE ${TYPE} remainder_reals(${TYPE} a, ${TYPE} b) { return fmodf(a, b); }

TF_INLINE ${TYPE} modulo_reals(${TYPE} a, ${TYPE} b) {
    const ${TYPE} rest = fmodf(a, b);
    return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
}

/* Integers wrap around. */
TF_INLINE ${TYPE} add_integers(${TYPE} a, ${TYPE} b) { return (${TYPE})((uint64_t)a + (uint64_t)b); }

TF_INLINE ${TYPE} sub_integers(${TYPE} a, ${TYPE} b) { return (${TYPE})((uint64_t)a - (uint64_t)b); }

TF_INLINE ${TYPE} mul_integers(${TYPE} a, ${TYPE} b) { return (${TYPE})((uint64_t)a * (uint64_t)b); }

/* Dividing by 0 gives 0, and dividing by -1 cannot trap. */
TF_INLINE ${TYPE} div_integers(${TYPE} a, ${TYPE} b) {
    return b > 0 || (b != 0 && b != (${TYPE})-1) ? a / b : mul_integers(a, b);
}

TF_INLINE ${TYPE} remainder_integers(${TYPE} a, ${TYPE} b) {
    return sub_integers(a, mul_integers(div_integers(a, b), b));
}

TF_INLINE ${TYPE} modulo_integers(${TYPE} a, ${TYPE} b) {
    const ${TYPE} rest = remainder_integers(a, b);
    return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
}
