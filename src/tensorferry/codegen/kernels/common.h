#include <limits.h>
#include <stdint.h>
#include <string.h>

#if INT_MAX < 2147483647
#error "this file needs an int of at least 32 bits"
#endif

/* A TF_INLINE kernel is compiled for each layer's constants. A TF_APART one is compiled once and serves all. */
#if defined(__GNUC__)
#define TF_INLINE static inline __attribute__((always_inline, unused))
#define TF_APART static __attribute__((noinline))
#define TF_ALIGNED(bytes) __attribute__((aligned(bytes)))
#else
#define TF_INLINE static inline
#define TF_APART static
#define TF_ALIGNED(bytes)
#endif

/* At -O2, gcc would leave every loop of a plain kernel scalar unless it knows the count. */
#if defined(__GNUC__) && __GNUC__ >= 12 && !defined(__clang__) && !defined(TF_LANES)
#if defined(__SSE2__) || defined(__ARM_NEON)
#pragma GCC optimize("vect-cost-model=dynamic")
#endif
#endif

/* TF_UNROLL goes before a loop whose count is a small constant, and TF_ROLLED before one that must stay. */
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#define TF_UNROLL _Pragma("clang loop unroll(full)")
#define TF_ROLLED _Pragma("clang loop unroll(disable)")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define TF_UNROLL _Pragma("GCC unroll 128")
#define TF_ROLLED _Pragma("GCC unroll 1")
#else
#define TF_UNROLL
#define TF_ROLLED
#endif

#ifndef TF_HAS_RINGS
#define TF_HAS_RINGS 0
#endif

/* To see each layer's result, define TF_OBSERVER as the name of a function. */
#ifdef TF_OBSERVER
void TF_OBSERVER(int tensor, const void *data, int bytes);
#define TF_OBSERVE(tensor, data, bytes) TF_OBSERVER(tensor, data, bytes)
#else
#define TF_OBSERVE(tensor, data, bytes)
#endif

TF_INLINE int lesser(int a, int b) {
    return a < b ? a : b;
}

TF_INLINE int32_t bounded(int32_t x, int32_t low, int32_t high) {
    return x < low ? low : x > high ? high : x;
}

/* Where a row, counted through all images or matrices of a batch, lies in one of them. From 0 to `height`. */
TF_INLINE int row_within(int row, int image, int height) {
    return (int)bounded(row - image * height, 0, height);
}

/* A NaN stays a NaN. */
TF_INLINE float clamped(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}
