/* Convolutions and dense layers with Helium, two pixels or one by four channels at a time.
   The assembly needs its sizes in its text: ${STEPS} counts vectors of inputs, ${SIZE} is that of ${TYPE}, and
   ${WINDOW_STEP} counts the bytes from one window to the next. */
#include "cortex_m/strips.h"

/* As many weights as a vector has inputs. */
#define TF_HELIUM_WEIGHTS(q, size)                                                                                    \
    ".if " size " == 1\n vldrb.8 " q ", [r3], #16\n .else\n vldrb.s16 " q ", [r3], #8\n .endif\n"

/* The weights at r3 for two channels, into q2 and q3. With 4 bits they share a byte, and the second's are 16 times
   theirs. */
#define TF_HELIUM_FIRST(size, bits)                                                                                   \
    TF_HELIUM_WEIGHTS("q2", size) ".if " bits " == 4\n vshl.i8 q3, q2, #4\n vshr.s8 q2, q2, #4\n .endif\n"
#define TF_HELIUM_SECOND(size, bits) ".if " bits " == 8\n" TF_HELIUM_WEIGHTS("q3", size) ".endif\n"

/* The windows are at r1 and r11. Only even registers can hold sums: the first pixel has r0, r2, r4 and r6, and the
   second r8, r10, r12 and lr. */
#define TF_HELIUM_STEP(multiply, is_pair, size, bits)                                                                 \
    "vldrb.8 q0, [r1], #16\n"                                                                                         \
    TF_HELIUM_FIRST(size, bits) multiply " r0, q0, q2\n"                                                              \
    ".if " is_pair "\n vldrb.8 q1, [r11], #16\n" multiply " r8, q1, q2\n .endif\n"                                    \
    TF_HELIUM_SECOND(size, bits) multiply " r2, q0, q3\n .if " is_pair "\n" multiply " r10, q1, q3\n .endif\n"        \
    TF_HELIUM_FIRST(size, bits) multiply " r4, q0, q2\n .if " is_pair "\n" multiply " r12, q1, q2\n .endif\n"         \
    TF_HELIUM_SECOND(size, bits) multiply " r6, q0, q3\n .if " is_pair "\n" multiply " lr, q1, q3\n .endif\n"

/* Runs `code` with \q standing for the sums of each pixel. */
#define TF_HELIUM_EACH(is_pair, code)                                                                                 \
    ".if " is_pair "\n .irp q, q0, q1\n" code ".endr\n .else\n .irp q, q0\n" code ".endr\n .endif\n"

#define TF_HELIUM_PUT(store, address, channels)                                                                       \
    ".if " channels " < 4\n vpst\n" store "t.32 q0, " address "\n .else\n" store ".32 q0, " address "\n .endif\n"

/* Stores the lowest `size` bytes of each lane of q0, for as many channels as there are. */
#define TF_HELIUM_STORE(address, channels, size)                                                                      \
    ".if " size " == 1\n" TF_HELIUM_PUT("vstrb", address, channels)                                                   \
    ".else\n" TF_HELIUM_PUT("vstrh", address, channels) ".endif\n"

/* The groups of channels run from the last to the first. For each `w` has [steps][4] vectors of weights, four biases,
   and its scales: four mantissas and four int8 exponents. Scales that serve all channels come once, before all that. */
#define TF_HELIUM_TILE(is_pair, steps, channels, apart, type, size, bits, per_channel, rounding)                      \
    ".macro tf_step multiply\n" TF_HELIUM_STEP("\\multiply", is_pair, size, bits) ".endm\n"                           \
    "push {r4-r11, lr}\n"                                                                                             \
    "movw r4, #" channels " * " size "\n"                                                                             \
    ".if " is_pair "\n movw r11, #" apart "\n add r11, r1\n .endif\n"                                                 \
    "push {r0, r1, r2, r4, r11}\n"                                                                                    \
    ".if " channels " < 4\n .if " size " == 1\n vctp.32 r4\n .else\n vctp.16 r4\n .endif\n mov r5, r2\n"              \
    ".else\n movw r5, #(" channels " - 4) * " size "\n add r5, r2\n .endif\n"                                         \
    ".if !" per_channel "\n mov r7, r3\n adds r3, #20\n .endif\n"                                                     \
    "1: tf_step vmladav." type "\n"                                                                                   \
    ".if " steps " <= 18\n"                                                                                           \
    ".rept " steps " - 1\n tf_step vmladava." type "\n .endr\n"                                                       \
    ".else\n"                                                                                                         \
    ".rept (" steps " - 1) % 8\n tf_step vmladava." type "\n .endr\n"                                                 \
    "movw r9, #(" steps " - 1) / 8\n"                                                                                 \
    "2: .rept 8\n tf_step vmladava." type "\n .endr\n"                                                                \
    "subs r9, r9, #1\n bne 2b\n"                                                                                      \
    ".endif\n"                                                                                                        \
    ".if " bits " == 4\n asr r2, r2, #4\n asr r6, r6, #4\n"                                                           \
    ".if " is_pair "\n asr r10, r10, #4\n asr lr, lr, #4\n .endif\n .endif\n"                                         \
    "vmov q0[2], q0[0], r0, r4\n vmov q0[3], q0[1], r2, r6\n"                                                         \
    ".if " is_pair "\n vmov q1[2], q1[0], r8, r12\n vmov q1[3], q1[1], r10, lr\n .endif\n"                            \
    "ldm sp, {r0, r1, r2, r4, r11}\n"                                                                                 \
    "vldrw.32 q2, [r3], #16\n" TF_HELIUM_EACH(is_pair, "vadd.i32 \\q, \\q, q2\n")                                     \
    ".if " per_channel "\n vldrw.32 q2, [r3], #16\n vldrb.s32 q3, [r3], #4\n"                                         \
    ".else\n vldrw.32 q2, [r7]\n vldrb.s32 q3, [r7, #16]\n .endif\n"                                                  \
    ".if " rounding " == 2\n" TF_HELIUM_EACH(is_pair, "vqdmulh.s32 \\q, \\q, q2\n")                                   \
    ".else\n" TF_HELIUM_EACH(is_pair, "vqrdmulh.s32 \\q, \\q, q2\n") ".endif\n"                                       \
    ".if " rounding " == 1\n" TF_HELIUM_EACH(is_pair, "vshr.s32 q2, \\q, #31\n vadd.i32 \\q, \\q, q2\n") ".endif\n"   \
    TF_HELIUM_EACH(is_pair, "vrshl.s32 \\q, \\q, q3\n")                                                               \
    "vqmovnb.s32 q0, q0\n .if " is_pair "\n vqmovnt.s32 q0, q1\n add r4, r5\n .endif\n"                               \
    ".if " size " == 1\n vqadd.s16 q0, q0, r0\n vqmovnb.s16 q0, q0\n .endif\n"                                        \
    TF_HELIUM_STORE("[r5], #-4 * " size, channels, size)                                                              \
    ".if " is_pair "\n vshr.u32 q0, q0, #16\n" TF_HELIUM_STORE("[r4]", channels, size) ".endif\n"                     \
    "cmp r5, r2\n bhs 1b\n"                                                                                           \
    ".if " channels " % 4\n adds r5, #4 * " size "\n cmp r5, r2\n mov r5, r2\n bhi 1b\n .endif\n"                     \
    "add sp, #20\n pop {r4-r11, pc}\n .purgem tf_step\n"

static TF_ASSEMBLY void helium_pair(TF_REGISTER int32_t zero, TF_REGISTER const int8_t *x, TF_REGISTER void *y,
                                    TF_REGISTER const int32_t *w) {
    __asm__(TF_HELIUM_TILE("1", "${STEPS}", "${CHANNELS}", "${WINDOW_STEP}", "${TYPE_SUFFIX}", "${SIZE}", "${BITS}",
                           "${PER_CHANNEL}", "${ROUNDING}"));
}

static TF_ASSEMBLY void helium_single(TF_REGISTER int32_t zero, TF_REGISTER const int8_t *x, TF_REGISTER void *y,
                                      TF_REGISTER const int32_t *w) {
    __asm__(TF_HELIUM_TILE("0", "${STEPS}", "${CHANNELS}", "0", "${TYPE_SUFFIX}", "${SIZE}", "${BITS}",
                           "${PER_CHANNEL}", "${ROUNDING}"));
}

TF_INLINE void helium_conv(const struct strips *p, const ${TYPE} *x, const int32_t *w, int32_t zero, void *strip,
                           ${TYPE} *y, int first_row, int end_row) {
    y += output_row(&p->window, first_row) * p->window.out_width * ${CHANNELS};
    TF_EACH_STRIP(p, x, strip, first_row, end_row, {
        TF_ROLLED for (int i = 0; i < pixels / 2; i++, patch += 2 * ${WINDOW_STEP}, y += 2 * ${CHANNELS})
            helium_pair(zero, patch, y, w);
        if ((p->window.out_width | p->span) % 2 && pixels % 2) {
            helium_single(zero, patch, y, w);
            y += ${CHANNELS};
        }
    })
}
