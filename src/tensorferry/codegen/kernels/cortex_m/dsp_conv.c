/* Convolutions with the DSP instructions, in tiles of up to four pixels by two channels.
   The assembly needs its sizes in its text: ${STEPS} counts steps of two products, and ${SIZE} is that of ${TYPE}. */
#include "cortex_m/dsp_products.h"
#include "cortex_m/strips.h"

/* The code for as many pixels as there are. */
#define TF_TILE_EACH(pixels, first, second, third, fourth)                                                            \
    first ".if " pixels " > 1\n" second ".endif\n .if " pixels " > 2\n" third ".endif\n"                              \
    ".if " pixels " > 3\n" fourth ".endif\n"

/* A word of 4-bit weights serves two steps. Each takes its nibbles as the top of a byte, so sums are 16 times theirs. */
#define TF_TILE_WEIGHTS(bits, is_mixed)                                                                               \
    ".if " bits " == 8\n ldr r12, [r0], #4\n"                                                                         \
    ".elseif .Ltf_is_odd\n ldr r12, [r0], #4\n lsl r12, r12, #4\n .else\n ldr r12, [r0]\n .endif\n"                   \
    ".if " bits " == 4\n and r12, r12, #0xF0F0F0F0\n .set .Ltf_is_odd, 1 - .Ltf_is_odd\n .endif\n"                    \
    TF_UNPACK("r12", is_mixed)

/* The sums are r4 to r7 for the low channel, and r8 to r11 for the high one. They go on from the `from` registers. */
#define TF_TILE_STEP(pixels, slots, bits, is_mixed, from4, from5, from6, from8, from9, from10)                        \
    TF_TILE_WEIGHTS(bits, is_mixed)                                                                                   \
    ".if " pixels " > 2\n ldrd r2, r3, [r1], #8\n .elseif " pixels " == 2\n ldrd r2, r3, [r1], #4 * " slots "\n"      \
    ".else\n ldr r2, [r1], #4 * " slots "\n .endif\n"                                                                 \
    TF_TILE_EACH(pixels, "smlad r4, r2, lr, " from4 "\n smlad r8, r2, r12, " from8 "\n",                              \
                 "smlad r5, r3, lr, " from5 "\n smlad r9, r3, r12, " from9 "\n",                                      \
                 ".if " pixels " == 3\n ldr r2, [r1], #8\n .else\n ldrd r2, r3, [r1], #8\n .endif\n"                  \
                 "smlad r6, r2, lr, " from6 "\n smlad r10, r2, r12, " from10 "\n",                                    \
                 "smlad r7, r3, lr, r7\n smlad r11, r3, r12, r11\n")

#define TF_TILE_UNMIX(low, high) "sub " high ", " high ", " low "\n asr " high ", " high ", #8\n"

/* As `scaled` and `saturated`, with the shift in r12's lowest byte and the zero point in lr. */
#define TF_TILE_SCALE(sum, fraction, size, bits, rounding)                                                            \
    ".if " bits " == 4\n asr " sum ", " sum ", #4\n .endif\n"                                                         \
    ".if " rounding " == 2\n smmla " sum ", " sum ", " fraction ", " sum "\n"                                         \
    ".else\n smmlar " sum ", " sum ", " fraction ", " sum "\n .endif\n"                                               \
    ".if " rounding " == 1\n add " sum ", " sum ", " sum ", asr #31\n .endif\n"                                       \
    "asrs " sum ", " sum ", r12\n adc " sum ", " sum ", lr\n ssat " sum ", #8 * " size ", " sum "\n"

#define TF_TILE_SCALES(pixels, a, b, c, d, fraction)                                                                  \
    TF_TILE_EACH(pixels, "tf_scale " a ", " fraction "\n", "tf_scale " b ", " fraction "\n",                          \
                 "tf_scale " c ", " fraction "\n", "tf_scale " d ", " fraction "\n")

#define TF_TILE_PUT(result, index, size)                                                                              \
    ".if " size " == 1\n strb " result ", [r1, #" index "]\n .else\n strh " result ", [r1, #2 * (" index ")]\n .endif\n"

/* Where the pixels are too far apart for an offset in the instruction, r1 moves on by r2. */
#define TF_TILE_STORE(pixel, low, high, channels, size)                                                               \
    ".if (3 * " channels " + 1) * " size " < 4096\n"                                                                  \
    TF_TILE_PUT(low, pixel " * " channels, size)                                                                      \
    ".if " channels " > 1\n" TF_TILE_PUT(high, pixel " * " channels " + 1", size) ".endif\n"                          \
    ".else\n .if " pixel "\n add r1, r2\n .else\n movw r2, #" channels " * " size "\n .endif\n"                       \
    TF_TILE_PUT(low, "0", size) TF_TILE_PUT(high, "1", size) ".endif\n"

/* For each pair of channels `w` has: two biases, its weights, two fractions, and a word of two shifts and (in its upper
   half) the offset of the pair. The last pair is at 0. `tile` is [steps][slots] words, with 1, 2 or 4 slots. */
#define TF_TILE(pixels, slots, unrolled, steps, channels, size, bits, is_mixed, rounding)                             \
    ".macro tf_scale sum, fraction\n" TF_TILE_SCALE("\\sum", "\\fraction", size, bits, rounding) ".endm\n"            \
    ".macro tf_store pixel, low, high\n" TF_TILE_STORE("\\pixel", "\\low", "\\high", channels, size) ".endm\n"        \
    "push {r1-r11, lr}\n .set .Ltf_is_odd, 0\n"                                                                       \
    "movw r2, #" steps "\n add r2, r1, r2, lsl #2 + " slots " / 2\n push {r2}\n"                                      \
    "1: ldrd r7, r11, [r0], #8\n"                                                                                     \
    "ldr r1, [sp, #4]\n"                                                                                              \
    TF_TILE_STEP(pixels, slots, bits, is_mixed, "r7", "r7", "r7", "r11", "r11", "r11")                                \
    TF_REPEAT(steps " - 1", unrolled, TF_TILE_STEP(pixels, slots, bits, is_mixed, "r4", "r5", "r6", "r8", "r9", "r10")) \
    ".if " is_mixed "\n"                                                                                              \
    TF_TILE_EACH(pixels, TF_TILE_UNMIX("r4", "r8"), TF_TILE_UNMIX("r5", "r9"), TF_TILE_UNMIX("r6", "r10"),            \
                 TF_TILE_UNMIX("r7", "r11"))                                                                          \
    ".endif\n"                                                                                                        \
    "ldm r0!, {r2, r3, r12}\n"                                                                                        \
    "ldrd r1, lr, [sp, #8]\n"                                                                                         \
    TF_TILE_SCALES(pixels, "r4", "r5", "r6", "r7", "r2")                                                              \
    "lsr r12, r12, #8\n"                                                                                              \
    TF_TILE_SCALES(pixels, "r8", "r9", "r10", "r11", "r3")                                                            \
    "add r1, r1, r12, lsr #8\n"                                                                                       \
    TF_TILE_EACH(pixels, "tf_store 0, r4, r8\n", "tf_store 1, r5, r9\n", "tf_store 2, r6, r10\n",                     \
                 "tf_store 3, r7, r11\n")                                                                             \
    "cmp r12, #256\n bhs 1b\n"                                                                                        \
    "pop {r0-r11, pc}\n .purgem tf_scale\n .purgem tf_store\n"

static TF_ASSEMBLY void dsp_tile(TF_REGISTER const int32_t *w, TF_REGISTER const uint32_t *tile, TF_REGISTER void *y,
                                 TF_REGISTER int32_t zero) {
    __asm__(TF_TILE("4", "4", "16", "${STEPS}", "${CHANNELS}", "${SIZE}", "${BITS}", "${IS_MIXED}", "${ROUNDING}"));
}

/* For the ${REST} pixels that are left at the end. */
static TF_ASSEMBLY void dsp_rest(TF_REGISTER const int32_t *w, TF_REGISTER const uint32_t *tile, TF_REGISTER void *y,
                                 TF_REGISTER int32_t zero) {
    __asm__(TF_TILE("${REST}", "${SLOTS}", "${REST_UNROLLED}", "${STEPS}", "${CHANNELS}", "${SIZE}", "${BITS}",
                    "${IS_MIXED}", "${ROUNDING}"));
}

/* A word of int16 is one step of a tile. One of int8 becomes two: the even bytes and the odd ones. */
TF_INLINE void widen_into_tile(const int8_t *patch, int words, int slots, uint32_t *to) {
    TF_UNROLL for (int i = 0; i < words; i++) {
        const lanes v = lanes_load(patch + 4 * i);
        if (${SIZE} == 2) to[slots * i] = v;
        else to[2 * slots * i] = even_lanes(v), to[2 * slots * i + slots] = odd_lanes(v);
    }
}

/* `scratch` holds the tile, and then the strip. */
TF_INLINE void dsp_conv(const struct dsp_conv *p, const ${TYPE} *x, const int32_t *w, void *scratch, ${TYPE} *y,
                        int first_row, int end_row) {
    const struct window *s = &p->strips.window;
    const int words = (${STEPS} * ${SIZE} + 1) / 2, whole = words - words % 16, slots = ${SLOTS};
    const int apart = 2 / ${SIZE} * slots; /* In the tile, from one word of a window to the next. */
    uint32_t *const tile = (uint32_t *)scratch, *slot = tile;
    y += output_row(s, first_row) * s->out_width * ${CHANNELS};
    TF_EACH_STRIP(&p->strips, x, tile + apart * words, first_row, end_row,
                  TF_ROLLED for (int i = 0; i < pixels; i++, patch += p->strips.step) {
        TF_ROLLED for (int j = 0; j < whole; j += 16) widen_into_tile(patch + 4 * j, 16, slots, slot + apart * j);
        widen_into_tile(patch + 4 * whole, words - whole, slots, slot + apart * whole);
        if (++slot == tile + 4 && p->has_full_tiles) {
            dsp_tile(w, tile, y, p->y_zero);
            slot = tile, y += 4 * ${CHANNELS};
        }
    })
    if (${REST} && (end_row - first_row) * s->out_width % 4) dsp_rest(w, tile, y, p->y_zero);
}
