/* The width of the vectors that a compiler may make of plain loops, or 0. It only chooses the shape of those loops. */
#ifndef TF_VECTOR_BYTES
#if defined(__AVX512BW__)
#define TF_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define TF_VECTOR_BYTES 32
#elif defined(__SSE2__) || defined(__ARM_NEON) || defined(__wasm_simd128__)
#define TF_VECTOR_BYTES 16
#else
#define TF_VECTOR_BYTES 0
#endif
#endif

/* For a function that needs the registers or the stack to itself, and that not every width calls. */
#if defined(__GNUC__)
#define TF_OUTLINED __attribute__((noinline, unused))
#else
#define TF_OUTLINED inline
#endif

/* The same for one that only vectors call. Elsewhere it takes no room, even without optimization. */
#if TF_VECTOR_BYTES || !defined(__GNUC__)
#define TF_FOR_VECTORS TF_OUTLINED
#else
#define TF_FOR_VECTORS inline __attribute__((unused))
#endif

/* A loop of a constant count over sums that should stay in registers. Unrolled, it would hide the vector in it. */
#if TF_VECTOR_BYTES && !defined(__clang__)
#define TF_EACH_LANE(i, count) TF_ROLLED for (int i = 0; i < (count); i++)
#else
#define TF_EACH_LANE(i, count) TF_UNROLL for (int i = 0; i < (count); i++)
#endif
