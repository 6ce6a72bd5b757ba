/* The four kinds of tile. Each says how its input is staged, and computes `count` channels from `first` on. */
#include "vector/tiling.h"

TF_INLINE int32_t padding_full_f32(const struct tiling_f32 *p) { return (void)p, 0; }

TF_INLINE void stage_full_f32(float *to, const float *x, int count) { copy_vectors(to, x, 4 * count); }

TF_INLINE floats weights_f32(const struct tiling_f32 *p, const float *w, const float *channels, int vector) {
    return (void)p, (void)channels, (void)vector, floats_at(w);
}

/* The scales of integer weights come after all the biases. */
TF_INLINE floats weights_s8(const struct tiling_f32 *p, const int8_t *w, const float *channels, int vector) {
    return as_floats(bytes_at(w)) * bias_f32(channels, (p->tiling.window.out_channels - 1) / TF_LANES + 1 + vector);
}

/* Weights are [blocks of vectors][depth][slides][vectors][lanes]. */
TF_INLINE void tile_full_f32(const struct tiling_f32 *p, const float *x, const ${WEIGHT_TYPE} *w, const float *channels,
                             int first, int count, float *y) {
    const struct tiling *t = &p->tiling;
    const int vectors = (count + TF_LANES - 1) / TF_LANES, vector = first / TF_LANES;
    floats sums[8][28], factors[8];
    w += first * depth_of(t);
    TF_UNROLL for (int v = 0; v < vectors; v++)
        TF_UNROLL for (int i = 0; i < pixels_in(t); i++) sums[v][i] = bias_f32(channels, vector + v);
    TF_ROLLED for (int run = 0; run < t->window.kernel_height * t->runs; run++) {
        const float *in = x + run / t->runs * t->window.dilation_down * t->line + run % t->runs * t->tap_step;
        TF_ROLLED for (int k = 0; k < t->run_length; k++, in++) {
            TF_HIDE_POINTER(in); /* Or gcc would keep cells for later passes, on the stack. */
            TF_UNROLL for (int v = 0; v < t->slides * vectors; v++, w += TF_LANES)
                factors[v] = weights_${WEIGHT_TYPE_SUFFIX}(p, w, channels, vector + v % vectors);
            TF_UNROLL for (int n = 0; n < pixels_in(t) * t->slides; n++) {
                const int i = n / t->slides, tap = n % t->slides;
                const floats cell = all_floats(in[input_of(t, i) + tap * t->tap_step]);
                TF_UNROLL for (int v = 0; v < vectors; v++)
                    sums[v][i] = multiply_add(sums[v][i], cell, factors[tap * vectors + v]);
            }
        }
    }
    TF_UNROLL for (int v = 0; v < vectors; v++)
        finish_f32(p, sums[v], channels, vector + v, lesser(count - v * TF_LANES, TF_LANES), y + v * TF_LANES);
}

TF_INLINE int32_t padding_full_s8(const struct tiling_s8 *p) {
    const uint32_t one = (uint32_t)as_dot_input(p->x_zero);
    return (int32_t)(sizeof(dot_input) == 1 ? (one & 0xFF) * 0x01010101u : (one & 0xFFFF) * 0x00010001u);
}

TF_INLINE void stage_full_s8(dot_input *to, const int8_t *x, int count) { stage_for_dots(to, x, count); }

/* Weights are [blocks of vectors][depth / TF_DOT][slides][vectors][lanes][TF_DOT]. */
TF_INLINE void tile_full_s8(const struct tiling_s8 *p, const dot_input *x, const int8_t *w, const int32_t *channels,
                            int first, int count, int8_t *y) {
    const struct tiling *t = &p->tiling;
    const int results = (count + TF_LANES - 1) / TF_LANES, vectors = results + p->subtracts_last;
    const int vector = first / TF_LANES, before = vector + vector / t->vectors * p->subtracts_last;
    ints sums[8][28];
    dot_operand factors[8];
    w += before * TF_LANES * depth_of(t);
    TF_UNROLL for (int v = 0; v < vectors; v++)
        TF_UNROLL for (int i = 0; i < pixels_in(t); i++)
            sums[v][i] = v < results ? bias_s8(channels, vector + v) : all_ints(0);
    TF_ROLLED for (int run = 0; run < t->window.kernel_height * t->runs; run++) {
        const dot_input *in = x + run / t->runs * t->window.dilation_down * t->line + run % t->runs * t->tap_step;
        TF_ROLLED for (int k = 0; k < t->run_length; k += TF_DOT, in += TF_DOT) {
            TF_HIDE_POINTER(in);
            TF_UNROLL for (int v = 0; v < t->slides * vectors; v++, w += TF_LANES * TF_DOT)
                factors[v] = dot_weights_at(w);
            TF_UNROLL for (int n = 0; n < pixels_in(t) * t->slides; n++) {
                const int i = n / t->slides, tap = n % t->slides;
                const dot_operand cells = dot_inputs_at(in + input_of(t, i) + tap * t->tap_step);
                TF_UNROLL for (int v = 0; v < vectors; v++)
                    sums[v][i] = add_dots(sums[v][i], cells, factors[tap * vectors + v]);
            }
        }
    }
    TF_UNROLL for (int v = 0; v < results; v++) {
        TF_UNROLL for (int i = 0; i < pixels_in(t) * p->subtracts_last; i++) sums[v][i] -= sums[results][i];
        finish_s8(p, sums[v], channels, vector + v, lesser(count - v * TF_LANES, TF_LANES), y + v * TF_LANES);
    }
}

TF_INLINE int32_t padding_depthwise_f32(const struct tiling_f32 *p) { return (void)p, 0; }

TF_INLINE void stage_depthwise_f32(float *to, const float *x, int count) { copy_vectors(to, x, 4 * count); }

/* Weights are [vectors][height][width][lanes]. The compiler loads a cell once for all the taps that cover it. */
TF_INLINE void tile_depthwise_f32(const struct tiling_f32 *p, const float *x, const float *w, const float *channels,
                                  int first, int count, float *y) {
    const struct tiling *t = &p->tiling;
    floats sums[28];
    x += first, w += first * t->window.kernel_height * t->runs;
    TF_UNROLL for (int i = 0; i < pixels_in(t); i++) sums[i] = bias_f32(channels, first / TF_LANES);
    TF_ROLLED for (int row = 0; row < t->window.kernel_height; row++, w += t->runs * TF_LANES) {
        const float *in = x + row * t->window.dilation_down * t->line;
        TF_UNROLL for (int i = 0; i < pixels_in(t); i++)
            TF_UNROLL for (int j = 0; j < t->runs; j++)
                sums[i] = multiply_add(sums[i], floats_at(in + input_of(t, i) + j * t->tap_step), floats_at(w + j * TF_LANES));
    }
    finish_f32(p, sums, channels, first / TF_LANES, count, y);
}

TF_INLINE int32_t padding_depthwise_s8(const struct tiling_s8 *p) {
    return (int32_t)(((uint32_t)p->x_zero & 0xFF) * 0x01010101u);
}

TF_INLINE void stage_depthwise_s8(int8_t *to, const int8_t *x, int count) { copy_vectors(to, x, count); }

TF_INLINE void tile_depthwise_s8(const struct tiling_s8 *p, const int8_t *x, const int16_t *w, const int32_t *channels,
                                 int first, int count, int8_t *y) {
    const struct tiling *t = &p->tiling;
    ints sums[28];
    x += first, w += first * t->window.kernel_height * t->runs;
    TF_UNROLL for (int i = 0; i < pixels_in(t); i++) sums[i] = bias_s8(channels, first / TF_LANES);
    TF_ROLLED for (int row = 0; row < t->window.kernel_height; row++, w += t->runs * TF_LANES) {
        const int8_t *in = x + row * t->window.dilation_down * t->line;
        TF_UNROLL for (int i = 0; i < pixels_in(t); i++)
            TF_UNROLL for (int j = 0; j < t->runs; j++)
                sums[i] = add_products(sums[i], bytes_at(in + input_of(t, i) + j * t->tap_step), shorts_at(w + j * TF_LANES));
    }
    finish_s8(p, sums, channels, first / TF_LANES, count, y);
}
