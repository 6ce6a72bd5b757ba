/* The kind of dense.c whose weights are integers, and which rounds each row of its input to 8 bits as it runs.

   Scratch memory holds one row or one panel while that is worked on, and from `band_start` on the staged rows. */
#include "vector/dense.c"
#include "vector/shuffles.h"

/* A staged row is `line` bytes: what each integer stands for, as a factor and a term, and then the integers. */
struct staged_row {
    float step, zero;
};

/* Rounds one row to 255 levels between its least and its greatest number. A NaN or an infinity makes `zero` a NaN. */
TF_INLINE void round_row(const struct dense *p, const float *x, int8_t *bytes, struct staged_row *row) {
    const int rest = p->depth % TF_LANES, whole = p->depth - rest;
    floats high = rest ? first_lanes(floats_at(x + whole), rest, *x) : all_floats(*x), low = high, poison = high * 0.0f;
    for (int k = 0; k < whole; k += TF_LANES) {
        const floats cells = floats_at(x + k);
        high = greater_floats(cells, high), low = lesser_floats(cells, low), poison += cells * 0.0f;
    }
    const float top = greatest_of_lanes(high)[0] / 2, bottom = greatest_of_lanes(-low)[0] / -2, middle = top + bottom;
    const float step = (top - bottom) / 127, steps = step > 1e-37f ? 1 / step : 0;
    for (int k = 0; k < p->depth; k += TF_LANES) {
        const floats rounded = multiply_add(all_floats(12582912.0f), floats_at(x + k) - middle, all_floats(steps));
        store_bytes(bytes + k, ((ints)rounded & 0x7FFFFF) - 0x400000, TF_LANES);
    }
    row->step = step, row->zero = middle - step * (float)as_dot_input(0) + sum_of_lanes(poison)[0];
    stage_for_dots((dot_input *)(row + 1), bytes, p->depth);
}

TF_INLINE const void *stage_dynamic(const struct dense *p, const float *x, int rows, void *scratch) {
    char *const band = (char *)scratch + p->band_start;
    for (int i = 0; i < rows; i++)
        round_row(p, x + i * p->depth, (int8_t *)scratch, (struct staged_row *)(void *)(band + i * p->line));
    return band;
}

/* With 4 bits, each vector of bytes holds two, the first in its lower halves. They come out 16 times as large. */
TF_INLINE const int8_t *panel_dynamic(const struct dense *p, const int8_t *w, int count, void *scratch) {
    if (!p->has_nibbles) return w;
    for (int i = 0; i < count; i += 4 * TF_LANES) {
        ints both;
        memcpy(&both, w + i, sizeof both);
        const ints two[] = {(ints)((words)both << 4) & ~0x0F0F0F0F, both & ~0x0F0F0F0F};
        TF_UNROLL for (int j = 0; j < 2; j++) memcpy((char *)scratch + 2 * i + 4 * TF_LANES * j, two + j, sizeof both);
    }
    return (const int8_t *)scratch;
}

/* Adds one block of the depth, which has one scale for each column. A lane takes TF_DOT weights at a time. */
TF_INLINE void add_block(const struct dense *p, const struct dense_tile *t, const dot_input *x, const int8_t *w,
                         const float *scales, uintptr_t *ahead, floats totals[8][28]) {
    const int vectors = (t->columns + TF_LANES - 1) / TF_LANES;
    ints sums[8][28];
    dot_operand factors[8];
    TF_UNROLL for (int v = 0; v < vectors; v++)
        TF_UNROLL for (int i = 0; i < t->rows; i++) sums[v][i] = all_ints(0);
    TF_ROLLED for (int k = 0; k < p->block; k += TF_DOT, x += TF_DOT) {
        TF_HIDE_POINTER(x);
        if (p->ahead_step) __builtin_prefetch((const void *)(*ahead += (uintptr_t)p->ahead_step), 0, 2);
        TF_UNROLL for (int v = 0; v < vectors; v++, w += TF_LANES * TF_DOT) factors[v] = dot_weights_at(w);
        TF_UNROLL for (int i = 0; i < t->rows; i++) {
            const dot_operand cells = dot_inputs_at(x + i * p->line / (int)sizeof *x);
            TF_UNROLL for (int v = 0; v < vectors; v++) sums[v][i] = add_dots(sums[v][i], cells, factors[v]);
        }
    }
    TF_UNROLL for (int v = 0; v < vectors; v++)
        TF_UNROLL for (int i = 0; i < t->rows; i++)
            totals[v][i] = multiply_add(totals[v][i], as_floats(sums[v][i]), floats_at(scales + v * TF_LANES));
}

/* `channels` has the biases, the sums of the real weights, and the scales as [panels][blocks][the columns of one]. */
TF_INLINE void tile_dynamic(const struct dense *p, const struct dense_tile *t, const void *band, const int8_t *w,
                            const float *channels, float *y) {
    const int vectors = (t->columns + TF_LANES - 1) / TF_LANES, width = vectors * TF_LANES;
    const int padded = (p->columns + TF_LANES - 1) / TF_LANES * TF_LANES, blocks = p->depth / p->block;
    const char *rows = (const char *)band + t->row * p->line;
    const dot_input *x = (const dot_input *)(const void *)(rows + sizeof(struct staged_row));
    const float *scales = channels + 2 * padded + (size_t)t->column * (size_t)(blocks - 1);
    uintptr_t ahead = t->ahead;
    floats totals[8][28], (*kept)[28] = totals;
    TF_UNROLL for (int v = 0; v < vectors; v++)
        TF_UNROLL for (int i = 0; i < t->rows; i++) totals[v][i] = all_floats(0);
    if (blocks > 1) TF_HIDE_POINTER(kept); /* They stay in memory, and leave the registers to the integer sums. */
    TF_ROLLED for (int n = 0; n < blocks; n++)
        add_block(p, t, x + n * p->block, w + n * p->block * width, scales + n * width, &ahead, kept);
    TF_UNROLL for (int i = 0; i < t->rows; i++)
        TF_UNROLL for (int v = 0; v < vectors; v++) {
            const struct staged_row *row = (const struct staged_row *)(const void *)(rows + i * p->line);
            const float *own = channels + v * TF_LANES;
            const floats start = multiply_add(floats_at(own), floats_at(own + padded), all_floats(row->zero));
            const floats result = clamped_floats(multiply_add(start, totals[v][i], all_floats(row->step)), &p->interval);
            store_floats(y + i * p->columns + v * TF_LANES, result, lesser(t->columns - v * TF_LANES, TF_LANES));
        }
}
