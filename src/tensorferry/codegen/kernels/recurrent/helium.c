/* Recurrent layers with Helium. A vector of the input has ${INPUT_RUNS} runs of eight int16, and one of the state
   ${STATE_RUNS}. */
#include "recurrent/fixed.h"

TF_INLINE quad quad_at(const int32_t *x) { return vldrwq_s32(x); }

TF_INLINE quad all_quad(int32_t x) { return vdupq_n_s32(x); }

TF_INLINE void put_quad(int32_t *y, quad x) { vstrwq_s32(y, x); }

TF_INLINE quad quad_between(quad x, int32_t low, int32_t high) {
    return vminq_s32(vmaxq_s32(x, vdupq_n_s32(low)), vdupq_n_s32(high));
}

TF_INLINE void put_short_quad(int16_t *y, quad x) {
    vstrhq_s32(y, vreinterpretq_s32_s16(vqmovnbq_s32(vreinterpretq_s16_s32(x), x)));
}

/* An index that is negative wraps around. */
TF_INLINE quad quad_entries(const uint16_t *table, quad index, quad *next) {
    *next = vreinterpretq_s32_u32(vldrhq_gather_shifted_offset_u32(table + 1, vreinterpretq_u32_s32(index)));
    return vreinterpretq_s32_u32(vldrhq_gather_shifted_offset_u32(table, vreinterpretq_u32_s32(index)));
}

/* Eight inputs at r1, by four rows. Only even registers can hold sums. */
#define TF_HELIUM_ROWS(multiply)                                                                                      \
    "vldrh.16 q0, [r1], #16\n .irp sum, r4, r6, r8, r10\n vldrb.s16 q1, [r0], #8\n" multiply " \\sum, q0, q1\n .endr\n"

/* The weights are [rows / 4][steps][4][8]. */
#define TF_HELIUM_SUMS(steps)                                                                                         \
    "push {r4-r6, r8, r10, lr}\n mov r12, r1\n"                                                                       \
    "1:" TF_HELIUM_ROWS("vmladav.s16")                                                                                \
    ".rept (" steps " - 1) % 8\n" TF_HELIUM_ROWS("vmladava.s16") ".endr\n"                                            \
    ".if " steps " > 8\n movw r5, #(" steps " - 1) / 8\n"                                                             \
    "2: .rept 8\n" TF_HELIUM_ROWS("vmladava.s16") ".endr\n subs r5, r5, #1\n bne 2b\n .endif\n"                       \
    "stm r2!, {r4, r6, r8, r10}\n mov r1, r12\n cmp r2, r3\n bne 1b\n"                                                \
    "pop {r4-r6, r8, r10, pc}\n"

static TF_ASSEMBLY void helium_input_sums(TF_REGISTER const int8_t *w, TF_REGISTER const int16_t *x,
                                          TF_REGISTER int32_t *sums, TF_REGISTER int32_t *end) {
    __asm__(TF_HELIUM_SUMS("${INPUT_RUNS}"));
}

static TF_ASSEMBLY void helium_state_sums(TF_REGISTER const int8_t *w, TF_REGISTER const int16_t *x,
                                          TF_REGISTER int32_t *sums, TF_REGISTER int32_t *end) {
    __asm__(TF_HELIUM_SUMS("${STATE_RUNS}"));
}

TF_INLINE void helium_products(const struct gate_matrix *m, int is_input, const int8_t *w, const int16_t *x,
                               int32_t *sums) {
    if (is_input) helium_input_sums(w, x, sums, sums + m->rows);
    else helium_state_sums(w, x, sums, sums + m->rows);
}
