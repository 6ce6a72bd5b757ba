/* Convolutions with the DSP instructions, four pixels by two channels at a time.
   The assembly needs its sizes in its text: ${STEPS} counts steps of two products. */
#include "cortex_m/dsp_products.h"
#include "cortex_m/strips.h"

/* The sums are r4 to r7 for the low channel, and r8 to r11 for the high one. They go on from the `from` registers. */
#define TF_TILE_STEP(is_fused, from4, from5, from6, from8, from9, from10)                                             \
    "ldr r12, [r0], #4\n"                                                                                             \
    "ldrd r2, r3, [r1], #8\n" TF_UNPACK("r12", is_fused)                                                              \
    "smlad r4, r2, lr, " from4 "\n smlad r8, r2, r12, " from8 "\n"                                                    \
    "smlad r5, r3, lr, " from5 "\n smlad r9, r3, r12, " from9 "\n"                                                    \
    "ldrd r2, r3, [r1], #8\n"                                                                                         \
    "smlad r6, r2, lr, " from6 "\n smlad r10, r2, r12, " from10 "\n"                                                  \
    "smlad r7, r3, lr, r7\n smlad r11, r3, r12, r11\n"

/* As `scaled` and `saturated`, with the shift in r12's lowest byte and the zero point in lr. */
#define TF_TILE_SCALE(sums, fraction, is_signed)                                                                      \
    ".irp sum, " sums "\n"                                                                                            \
    "smmlar \\sum, \\sum, " fraction ", \\sum\n"                                                                      \
    ".if " is_signed "\n add \\sum, \\sum, \\sum, asr #31\n .endif\n"                                                 \
    "asrs \\sum, \\sum, r12\n adc \\sum, \\sum, lr\n ssat \\sum, #8, \\sum\n"                                         \
    ".endr\n"

/* For each pair of channels `w` has: two biases, a word a step, two fractions, and a word of two shifts and
   (in its upper half) the place of the pair. The last pair is at place 0. `tile` is [steps][4 pixels] words. */
static TF_ASSEMBLY void dsp_tile(TF_REGISTER const int32_t *w, TF_REGISTER const uint32_t *tile, TF_REGISTER int8_t *y,
                                 TF_REGISTER int32_t zero) {
    __asm__("push {r1-r11, lr}\n"
            "movw r2, #${STEPS}\n add r2, r1, r2, lsl #4\n push {r2}\n"
            "1: ldrd r7, r11, [r0], #8\n"
            "ldr r1, [sp, #4]\n"
            TF_TILE_STEP("${IS_FUSED}", "r7", "r7", "r7", "r11", "r11", "r11")
            TF_REPEAT("${STEPS} - 1", "16", TF_TILE_STEP("${IS_FUSED}", "r4", "r5", "r6", "r8", "r9", "r10"))
            ".if ${IS_FUSED}\n"
            "sub r8, r8, r4\n sub r9, r9, r5\n sub r10, r10, r6\n sub r11, r11, r7\n"
            "asr r8, r8, #8\n asr r9, r9, #8\n asr r10, r10, #8\n asr r11, r11, #8\n"
            ".endif\n"
            "ldm r0!, {r2, r3, r12}\n"
            "ldrd r1, lr, [sp, #8]\n"
            TF_TILE_SCALE("r4, r5, r6, r7", "r2", "${IS_SIGNED}")
            "lsr r12, r12, #8\n"
            TF_TILE_SCALE("r8, r9, r10, r11", "r3", "${IS_SIGNED}")
            "add r1, r1, r12, lsr #8\n"
            ".if ${CHANNELS} == 1\n"
            "strb r4, [r1]\n strb r5, [r1, #1]\n strb r6, [r1, #2]\n strb r7, [r1, #3]\n"
            ".elseif 3 * ${CHANNELS} + 1 < 4096\n"
            "strb r4, [r1]\n strb r8, [r1, #1]\n"
            "strb r5, [r1, #${CHANNELS}]\n strb r9, [r1, #${CHANNELS} + 1]\n"
            "strb r6, [r1, #2 * ${CHANNELS}]\n strb r10, [r1, #2 * ${CHANNELS} + 1]\n"
            "strb r7, [r1, #3 * ${CHANNELS}]\n strb r11, [r1, #3 * ${CHANNELS} + 1]\n"
            ".else\n"
            "movw r2, #${CHANNELS}\n"
            "strb r4, [r1]\n strb r8, [r1, #1]\n add r1, r2\n strb r5, [r1]\n strb r9, [r1, #1]\n add r1, r2\n"
            "strb r6, [r1]\n strb r10, [r1, #1]\n add r1, r2\n strb r7, [r1]\n strb r11, [r1, #1]\n"
            ".endif\n"
            "cmp r12, #256\n bhs 1b\n"
            "pop {r0-r11, pc}\n");
}

/* Each four bytes of a window become two steps of a tile: the even bytes and the odd ones. */
TF_INLINE void widen_into_tile(const int8_t *patch, int words, uint32_t *to) {
    TF_UNROLL for (int i = 0; i < words; i++) {
        const lanes v = lanes_load(patch + 4 * i);
        to[8 * i] = even_lanes(v), to[8 * i + 4] = odd_lanes(v);
    }
}

/* `scratch` holds the tile, and then the strip or the results of a last tile that is not full. */
TF_INLINE void dsp_conv(const struct dsp_conv *p, const int8_t *x, const int32_t *w, void *scratch, int8_t *y,
                        int first_row, int end_row) {
    const struct window *s = &p->strips.window;
    const int words = (${STEPS} + 1) / 2, rest = (end_row - first_row) * s->out_width % 4;
    uint32_t *const tile = (uint32_t *)scratch, *slot = tile;
    int8_t *const spare = (int8_t *)(tile + 8 * words);
    y += first_row * s->out_width * ${CHANNELS};
    TF_EACH_STRIP(&p->strips, x, spare, first_row, end_row,
                  TF_ROLLED for (int i = 0; i < pixels; i++, patch += p->strips.step) {
        TF_ROLLED for (int j = 0; j < words - words % 16; j += 16) widen_into_tile(patch + 4 * j, 16, slot + 8 * j);
        widen_into_tile(patch + 4 * (words - words % 16), words % 16, slot + 8 * (words - words % 16));
        if (++slot == tile + 4) {
            dsp_tile(w, tile, y, p->y_zero);
            slot = tile, y += 4 * ${CHANNELS};
        }
    })
    if (rest) {
        dsp_tile(w, tile, spare, p->y_zero);
        memcpy(y, spare, (size_t)(rest * ${CHANNELS}));
    }
}
