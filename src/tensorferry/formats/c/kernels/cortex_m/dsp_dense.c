/* Dense layers with the DSP instructions, eight channels at a time.
   K is the number of steps of two products, and F stands for `is_fused`. */
#include "cortex_m/dsp_products.h"

struct dsp_dense {
    int out_width, in_channels, out_channels, per_channel, is_signed;
};

#define TF_DOTS_STEP(is_fused)                                                                                        \
    "ldr r2, [r1], #4\n"                                                                                              \
    "ldrd r3, r12, [r0], #8\n"                                                                                        \
    TF_UNPACK("r3", is_fused) "smlad r4, r2, lr, r4\n smlad r5, r2, r3, r5\n"                                         \
    TF_UNPACK("r12", is_fused) "smlad r6, r2, lr, r6\n smlad r7, r2, r12, r7\n"                                       \
    "ldrd r3, r12, [r0], #8\n"                                                                                        \
    TF_UNPACK("r3", is_fused) "smlad r8, r2, lr, r8\n smlad r9, r2, r3, r9\n"                                         \
    TF_UNPACK("r12", is_fused) "smlad r10, r2, lr, r10\n smlad r11, r2, r12, r11\n"

/* `w` has eight biases and [K][4 pairs of channels] words of weights. Gives what follows them. */
static TF_ASSEMBLY const int32_t *dsp_dots_K_F(TF_REGISTER const int32_t *w, TF_REGISTER const uint32_t *x,
                                               TF_REGISTER int32_t *sums) {
    __asm__("mov r3, r2\n"
            "movw r2, #(4 * K) & 0xFFFF\n movt r2, #(4 * K) >> 16\n add r2, r1\n"
            "push {r2-r11, lr}\n"
            "ldm r0!, {r4-r11}\n"
            TF_STEPS("K", TF_DOTS_STEP("F"))
            ".if F\n"
            "sub r5, r5, r4\n sub r7, r7, r6\n sub r9, r9, r8\n sub r11, r11, r10\n"
            "asr r5, r5, #8\n asr r7, r7, #8\n asr r9, r9, #8\n asr r11, r11, #8\n"
            ".endif\n"
            "pop {r2, r3}\n stm r3, {r4-r11}\n"
            "pop {r4-r11, pc}\n");
}

/* `scales` has a fraction and a shift for each channel, or one for all. */
TF_INLINE void dsp_dense_K_F(const struct dsp_dense *p, const int8_t *x, const int32_t *w, const int32_t *scales,
                             int32_t zero, void *scratch, int8_t *y) {
    uint32_t *const wide = (uint32_t *)scratch;
    TF_ROLLED for (int row = 0; row < p->out_width; row++, x += p->in_channels, y += p->out_channels) {
        const int32_t *next = w;
        for (int i = 0; i < K; i += 2) {
            const lanes v = lanes_load(x + 2 * i);
            wide[i] = even_lanes(v), wide[i + 1] = odd_lanes(v);
        }
        TF_ROLLED for (int c = 0; c < p->out_channels; c += 8) {
            const int first = group_start(c, p->out_channels, 8), count = lesser(p->out_channels, 8);
            int32_t sums[8], fraction = scales[0], shift = scales[1];
            next = dsp_dots_K_F(next, wide, sums);
            TF_UNROLL for (int i = 0; i < count; i++) {
                if (p->per_channel) fraction = scales[2 * (first + i)], shift = scales[2 * (first + i) + 1];
                y[first + i] = saturated(scaled(sums[i], fraction, shift, p->is_signed, zero));
            }
        }
    }
}
