/* Vectors of TF_LANES numbers, as gcc and clang have them. An instruction set's own file adds what they lack. */
typedef float floats __attribute__((vector_size(4 * TF_LANES)));
typedef int32_t ints __attribute__((vector_size(4 * TF_LANES)));
typedef uint32_t words __attribute__((vector_size(4 * TF_LANES)));

/* This and TF_HIDE_VECTOR make the compiler forget where a value came from, and keep it in a register. */
#define TF_HIDE_POINTER(p) __asm__("" : "+r"(p))

TF_INLINE floats floats_at(const float *x) {
    floats v;
    memcpy(&v, x, sizeof v);
    return v;
}

TF_INLINE ints ints_at(const int32_t *x) {
    ints v;
    memcpy(&v, x, sizeof v);
    return v;
}

TF_INLINE floats all_floats(float x) {
    const floats zeros = {0};
    return x - zeros;
}

TF_INLINE ints all_ints(int32_t x) {
    const ints zeros = {0};
    return x + zeros;
}

TF_INLINE floats as_floats(ints x) { return __builtin_convertvector(x, floats); }

/* `a` where a comparison held, and `b` elsewhere. */
TF_INLINE floats chosen(ints holds, floats a, floats b) { return (floats)((holds & (ints)a) | (~holds & (ints)b)); }
