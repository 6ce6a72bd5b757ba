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

/* Channels are taken in groups of `size`. The last group steps back to end with the last channel. */
TF_INLINE int group_start(int first, int channels, int size) {
    return channels % size == 0 ? first : channels < size ? 0 : lesser(first, channels - size);
}
