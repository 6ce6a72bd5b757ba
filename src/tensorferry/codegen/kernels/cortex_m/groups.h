/* What the kernels for the DSP instructions and for Helium share. */

/* A function in assembly finds its arguments in r0 to r3, and does the same work at every level of optimization.
   Some options make gcc put code of its own in front, which would overwrite them. */
#if defined(__clang__)
#define TF_ASSEMBLY __attribute__((naked, noinline))
#else
#define TF_ASSEMBLY                                                                                                   \
    __attribute__((naked, noinline, no_instrument_function, no_profile_instrument_function,                           \
                   optimize("no-stack-protector")))
#endif
#define TF_REGISTER __attribute__((unused))

/* Keeps a compiler from loading more values ahead than it has registers for. */
#define TF_BARRIER __asm__ volatile("" ::: "memory")

#define TF_MOST_UNROLLED_TAPS 25

/* How a sum is rescaled: as by `rescale`, though results below the zero point may be one too large; exactly so; or as
   by `wide_result`, for a mantissa whose lower half is zero. The assembly tests for these numbers. */
enum { TF_ROUNDS_UNSIGNED, TF_ROUNDS_SIGNED, TF_ROUNDS_ONCE };

/* Channels are taken in groups of `size`. The last group steps back to end with the last channel. */
TF_INLINE int group_start(int first, int channels, int size) {
    return channels % size == 0 ? first : channels < size ? 0 : lesser(first, channels - size);
}

TF_INLINE int32_t greatest_integer(void) {
    return sizeof(${TYPE}) == 1 ? INT8_MAX : INT16_MAX;
}
