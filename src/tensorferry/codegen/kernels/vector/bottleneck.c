/* A depthwise layer with the pointwise ones around it, a row at a time, so that the wide tensors between them never
   leave the cache. Scratch memory holds one row of the depthwise layer's result, and then a ring of its input. */
#include "vector/dense.c"
#include "vector/depthwise_f32.c"

#undef TF_HAS_RINGS
#define TF_HAS_RINGS 1

TF_INLINE void bottleneck(const struct bottleneck *p, const float *x, const float *expanding, const float *expanding_bias,
                          const float *filters, const float *bias, const float *projecting, const float *projecting_bias,
                          const float *other, void *scratch, float *y, int first_row, int end_row) {
    const struct window *s = &p->filtering.window;
    const int line = s->out_width * s->out_channels, wide = s->in_width * s->in_channels;
    const int narrow = s->in_width * p->expansion.depth, result = p->projects ? s->out_width * p->projection.columns : line;
    float *const filtered = (float *)scratch, *const ring = filtered + line;
    int expanded = 0; /* The rows before this are in the ring, or are not needed. */
    TF_ROLLED for (int row = first_row; row < end_row; row++) {
        const int top = row * s->stride_down - s->pad_top;
        const int bottom = p->expands ? lesser(top + s->ring_rows, s->in_height) : 0;
        TF_ROLLED for (expanded = expanded > top ? expanded : top; expanded < bottom; expanded++)
            dense_vectors(&p->expansion, x + expanded * narrow, expanding, expanding_bias, ring, NULL,
                          ring + input_row(s, expanded) * wide, 0, p->expansion_parts);
        depthwise_rows(&p->filtering, p->expands ? ring : x, filters, bias, other + row * result,
                       p->projects ? filtered : y + row * result, row, row + 1);
        if (p->projects)
            dense_vectors(&p->projection, filtered, projecting, projecting_bias, other + row * result, NULL,
                          y + row * result, 0, p->projection_parts);
    }
}
