/* Depthwise convolutions on ${TYPE}. */
#include "cortex_m/strips.h"

TF_INLINE void strip_depthwise(const struct strip_depthwise *p, const ${TYPE} *x, const int32_t *w, void *strip,
                               ${TYPE} *y, int first_row, int end_row) {
    const struct window *s = &p->strips.window;
    const int channels = s->out_channels, taps = s->kernel_height * s->kernel_width;
    y += output_row(s, first_row) * s->out_width * channels;
    TF_EACH_STRIP(&p->strips, x, strip, first_row, end_row, TF_ROLLED for (int i = 0; i < pixels; i++) {
        const int32_t *next = w;
        TF_ROLLED for (int c = 0; c < channels; c += TF_DEPTHWISE_GROUP) {
            const int at = group_start(c, channels, TF_DEPTHWISE_GROUP), count = lesser(channels, TF_DEPTHWISE_GROUP);
            const ${TYPE} *in = (const ${TYPE} *)patch + at;
            __asm__("" : "+r"(in), "+r"(next)); /* Or each tap gets a pointer of its own, kept on the stack. */
            next = depthwise_group(in, taps, channels, next, p->rounding, p->y_zero, y + at, count);
        }
        patch += p->strips.step, y += channels;
    })
}
