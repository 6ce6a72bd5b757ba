/* Leaves a state for the next call. Both places are multiples of four, and if they overlap, `to` is the lower. */
TF_APART void keep_state(void *to, const void *from, int bytes) {
#if defined(__GNUC__) && defined(__thumb2__) /* The memmove of small C libraries goes byte by byte. */
    TF_ROLLED for (; bytes >= 64; bytes -= 64)
        __asm__ volatile(".rept 4\n ldm %1!, {r2-r5}\n stm %0!, {r2-r5}\n .endr"
                         : "+r"(to), "+r"(from)
                         :
                         : "r2", "r3", "r4", "r5", "memory");
    TF_ROLLED for (; bytes >= 4; bytes -= 4)
        __asm__ volatile("ldr r2, [%1], #4\n str r2, [%0], #4" : "+r"(to), "+r"(from) : : "r2", "memory");
#endif
    if (bytes) memmove(to, from, (size_t)bytes);
}
