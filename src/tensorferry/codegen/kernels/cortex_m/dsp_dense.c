/* Dense layers with the DSP instructions, ${GROUP} channels at a time, which is 2, 4, 6 or 8.
   ${WORDS} counts words of inputs, which have ${SIZE} bytes each. A row is one vector of them. */
#include "cortex_m/dsp_products.h"

/* The two inputs in r2, times a word of weights. A mixed one leaves lr alone. */
#define TF_DOTS_WORD(word, low, high, is_mixed)                                                                       \
    ".if " is_mixed "\n"                                                                                              \
    "smlad " high ", r2, " word ", " high "\n sxtb16 " word ", " word "\n smlad " low ", r2, " word ", " low "\n"     \
    ".else\n" TF_UNPACK(word, "0") "smlad " low ", r2, lr, " low "\n smlad " high ", r2, " word ", " high "\n"        \
    ".endif\n"

/* As many of four channels as there are. */
#define TF_DOTS_FOUR(channels, a, b, c, d, is_mixed)                                                                  \
    ".if " channels " >= 4\n ldrd r3, r12, [r0], #8\n" TF_DOTS_WORD("r12", c, d, is_mixed)                            \
    ".elseif " channels " == 2\n ldr r3, [r0], #4\n"                                                                  \
    ".endif\n"                                                                                                        \
    ".if " channels " > 0\n" TF_DOTS_WORD("r3", a, b, is_mixed) ".endif\n"

#define TF_DOTS_STEP(channels, is_mixed)                                                                              \
    TF_DOTS_FOUR(channels, "r4", "r5", "r6", "r7", is_mixed)                                                          \
    TF_DOTS_FOUR(channels " - 4", "r8", "r9", "r10", "r11", is_mixed)

/* `w` has eight biases and [steps][group / 2] words of weights. Stores eight sums, and gives what
   follows the weights. */
static TF_ASSEMBLY const int32_t *dsp_dots(TF_REGISTER const int32_t *w, TF_REGISTER const void *x,
                                           TF_REGISTER int32_t *sums) {
    __asm__("mov r3, r2\n movw r2, #${WORDS}\n add r2, r1, r2, lsl #2\n"
            "push {r2-r11, lr}\n"
            "ldm r0!, {r4-r11}\n"
            TF_REPEAT("${WORDS}", "8",
                      ".if ${SIZE} == 2\n ldr r2, [r1], #4\n" TF_DOTS_STEP("${GROUP}", "${IS_MIXED}") ".else\n"
                      "ldr lr, [r1], #4\n sxtb16 r2, lr\n" TF_DOTS_STEP("${GROUP}", "${IS_MIXED}")
                      ".if !${IS_MIXED}\n ldr lr, [r1, #-4]\n .endif\n sxtb16 r2, lr, ror #8\n"
                      TF_DOTS_STEP("${GROUP}", "${IS_MIXED}") ".endif\n")
            ".if ${IS_MIXED}\n"
            "sub r5, r5, r4\n sub r7, r7, r6\n sub r9, r9, r8\n sub r11, r11, r10\n"
            "asr r5, r5, #8\n asr r7, r7, #8\n asr r9, r9, #8\n asr r11, r11, #8\n"
            ".endif\n"
            "pop {r2, r3}\n stm r3, {r4-r11}\n"
            "pop {r4-r11, pc}\n");
}

/* `scales` has a fraction and a shift for each channel, or one for all. */
TF_INLINE void dsp_dense(const struct dsp_dense *p, const ${TYPE} *x, const int32_t *w, const int32_t *scales,
                         int32_t zero, ${TYPE} *y, int first_row, int end_row) {
    const int count = lesser(p->out_channels, ${GROUP});
    x += first_row * p->in_channels, y += first_row * p->out_channels;
    TF_ROLLED for (int row = first_row; row < end_row; row++, x += p->in_channels, y += p->out_channels) {
        const int32_t *next = w;
        TF_ROLLED for (int c = 0; c < p->out_channels; c += ${GROUP}) {
            const int first = group_start(c, p->out_channels, ${GROUP});
            int32_t sums[8], fraction = scales[0], shift = scales[1];
            next = dsp_dots(next, x, sums);
            TF_UNROLL for (int i = 0; i < count; i++) {
                if (p->per_channel) fraction = scales[2 * (first + i)], shift = scales[2 * (first + i) + 1];
                y[first + i] = saturated(scaled(sums[i], fraction, shift, p->rounding, zero));
            }
        }
    }
}
