/* Recurrent layers with the DSP instructions. A vector of the input has ${INPUT_RUNS} pairs of int16, and one of the
   state ${STATE_RUNS}. */
#include "cortex_m/dsp_products.h"
#include "recurrent/portable_s16.c"

TF_INLINE int32_t dsp_high_product(int32_t small, int32_t x) {
    __asm__("smmulr %0, %1, %2" : "=r"(x) : "r"(2 * small), "r"(x));
    return x;
}

/* A word of weights is mixed, as dsp_products.h tells, and its products with int16 are summed in 64 bits. */
#define TF_MIXED_WORD(x, word, low, mixed)                                                                            \
    "smlald " mixed ", " x ", " word "\n sxtb16 " word ", " word "\n smlad " low ", " x ", " word ", " low "\n"

#define TF_MIXED_PAIR(x, first, second) TF_MIXED_WORD(x, first, "r4", "r5, r8") TF_MIXED_WORD(x, second, "r6", "r7, r9")

/* The high row's sum is (mixed - low) / 256. */
#define TF_UNMIX(low, mixed, top)                                                                                     \
    "lsr " mixed ", " mixed ", #8\n orr " mixed ", " mixed ", " top ", lsl #24\n"                                     \
    "sub " mixed ", " mixed ", " low ", asr #8\n"

/* The weights are [rows / 4][pairs][2] words. The stack has the end of x, x, the next sums, and their end. */
#define TF_ROW_SUMS(pairs)                                                                                            \
    "push {r4-r11, lr}\n push {r1-r3}\n movw r2, #" pairs "\n add r2, r1, r2, lsl #2\n push {r2}\n"                   \
    "1: movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n mov r8, r4\n mov r9, r4\n"                            \
    ".if " pairs " % 2\n ldr r2, [r1], #4\n ldrd r10, r11, [r0], #8\n" TF_MIXED_PAIR("r2", "r10", "r11") ".endif\n"   \
    TF_REPEAT(pairs " / 2", "16",                                                                                     \
              "ldm r1!, {r2, r3}\n ldm r0!, {r10, r11, r12, lr}\n"                                                    \
              TF_MIXED_PAIR("r2", "r10", "r11") TF_MIXED_PAIR("r3", "r12", "lr"))                                     \
    TF_UNMIX("r4", "r5", "r8") TF_UNMIX("r6", "r7", "r9")                                                             \
    "ldm sp, {r1-r3, r8}\n mov r1, r2\n stm r3!, {r4-r7}\n str r3, [sp, #8]\n cmp r3, r8\n bne 1b\n"                  \
    "add sp, #16\n pop {r4-r11, pc}\n"

static TF_ASSEMBLY void dsp_input_sums(TF_REGISTER const int8_t *w, TF_REGISTER const int16_t *x,
                                       TF_REGISTER int32_t *sums, TF_REGISTER int32_t *end) {
    __asm__(TF_ROW_SUMS("${INPUT_RUNS}"));
}

static TF_ASSEMBLY void dsp_state_sums(TF_REGISTER const int8_t *w, TF_REGISTER const int16_t *x,
                                       TF_REGISTER int32_t *sums, TF_REGISTER int32_t *end) {
    __asm__(TF_ROW_SUMS("${STATE_RUNS}"));
}

TF_INLINE void dsp_products(const struct gate_matrix *m, int is_input, const int8_t *w, const int16_t *x,
                            int32_t *sums) {
    if (is_input) dsp_input_sums(w, x, sums, sums + m->rows);
    else dsp_state_sums(w, x, sums, sums + m->rows);
}
