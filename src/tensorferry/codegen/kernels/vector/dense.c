/* Dense layers and pointwise convolutions on floats. ${KIND} says how they multiply.

   The loops go through bands of rows, slabs of the depth, panels of columns and tiles, so that a band's slab stays in
   the second cache and a panel's in the first. Weights are [panels][depth][the columns of a panel]. A row of a call is
   one of the result, or if `is_by_panels` one tile, counted down each panel in turn. */
#include "vector/epilogue.h"
#include "vector/matmul.c"

/* Where one tile lies. */
struct dense_tile {
    int row, rows, column, columns, start, end; /* The last two in the depth. */
    uintptr_t ahead;                            /* Its share of the weights that are needed next. */
};

TF_INLINE const void *stage_plain(const struct dense *p, const float *x, int rows, void *scratch) {
    return (void)p, (void)rows, (void)scratch, x;
}

TF_INLINE const float *panel_plain(const struct dense *p, const float *w, int count, void *scratch) {
    return (void)p, (void)count, (void)scratch, w;
}

/* Between slabs, the sums wait in `y`. */
TF_INLINE void tile_plain(const struct dense *p, const struct dense_tile *t, const void *band, const float *w,
                          const float *channels, float *y) {
    const int vectors = (t->columns + TF_LANES - 1) / TF_LANES, is_whole = p->slab == p->depth;
    const int is_first = is_whole || !t->start, is_last = is_whole || t->end == p->depth;
    const float *x = (const float *)band + t->row * p->depth + t->start;
    uintptr_t ahead = t->ahead;
    floats sums[8][28];
    TF_UNROLL for (int v = 0; v < vectors; v++)
        TF_UNROLL for (int i = 0; i < t->rows; i++)
            sums[v][i] = floats_at((is_first ? channels : y + i * p->columns) + v * TF_LANES);
    w += t->start * vectors * TF_LANES;
    TF_ROLLED for (const float *end = x + (t->end - t->start); x != end; x++, w += vectors * TF_LANES) {
        TF_HIDE_POINTER(x);
        if (p->ahead_step) __builtin_prefetch((const void *)(ahead += (uintptr_t)p->ahead_step), 0, 2);
        add_terms(sums, x, p->depth, w, t->rows, vectors);
    }
    TF_UNROLL for (int i = 0; i < t->rows; i++)
        TF_UNROLL for (int v = 0; v < vectors; v++) {
            const int at = i * p->columns + v * TF_LANES, count = lesser(t->columns - v * TF_LANES, TF_LANES);
            store_floats(y + at, is_last ? clamped_floats(sums[v][i], &p->interval) : sums[v][i], count);
        }
}

/* From `t.row` to `bottom`. Only the layer's last tile may have fewer rows, since ranges begin with a whole tile. */
TF_INLINE void dense_panel(const struct dense *p, struct dense_tile t, int bottom, const void *band,
                           const ${WEIGHT_TYPE} *w, const float *channels, const float *other, void *scratch, float *y) {
    const int rest = p->rows % p->tile_rows, padded = (t.columns + TF_LANES - 1) / TF_LANES * TF_LANES;
    const int top = t.row, start = top * p->columns;
    w += (size_t)t.column * (size_t)p->stored_depth, channels += t.column, other += t.column, y += t.column;
    t.ahead = (uintptr_t)w + sizeof *w * (size_t)((p->stored_depth + t.start) * padded);
    w = panel_${KIND}(p, w, p->stored_depth * padded, scratch);
    TF_ROLLED for (t.rows = p->tile_rows; t.row + t.rows <= bottom; t.row += t.rows) {
        tile_${KIND}(p, &t, band, w, channels, y + t.row * p->columns);
        t.ahead += (uintptr_t)p->ahead_share;
    }
    t.rows = rest;
    if (rest && t.row < bottom) tile_${KIND}(p, &t, band, w, channels, y + t.row * p->columns);
    if (t.end == p->depth) finish_runs(&p->epilogue, bottom - top, p->columns, t.columns, other + start, y + start);
}

TF_INLINE void dense_vectors(const struct dense *p, const float *x, const ${WEIGHT_TYPE} *w, const float *channels,
                             const float *other, void *scratch, float *y, int first_row, int end_row) {
    const int width = p->vectors * TF_LANES, rest = p->columns % width, tiles = (p->rows - 1) / p->tile_rows + 1;
    const int top = p->is_by_panels ? 0 : first_row, bottom = p->is_by_panels ? p->rows : end_row;
    const int first_panel = p->is_by_panels ? first_row / tiles : 0;
    const int end_panel = p->is_by_panels ? (end_row - 1) / tiles + 1 : (p->columns - 1) / width + 1;
    struct dense_tile t = {0, 0, 0, 0, 0, 0, 0};
    TF_ROLLED for (int row = top; row < bottom; row += p->band_rows) {
        const int rows = lesser(p->band_rows, bottom - row), at = row * p->columns;
        const void *band = stage_${KIND}(p, x + row * p->depth, rows, scratch);
        TF_ROLLED for (t.start = 0; t.start < p->depth; t.start = t.end) {
            t.end = lesser(t.start + p->slab, p->depth);
            TF_ROLLED for (int panel = first_panel; panel < end_panel; panel++) {
                const int end = p->is_by_panels ? lesser(row_within(end_row, panel, tiles) * p->tile_rows, rows) : rows;
                t.row = p->is_by_panels ? row_within(first_row, panel, tiles) * p->tile_rows : 0;
                t.column = panel * width;
                if (!rest || t.column + width < p->columns)
                    t.columns = width, dense_panel(p, t, end, band, w, channels, other + at, scratch, y + at);
                else t.columns = rest, dense_panel(p, t, end, band, w, channels, other + at, scratch, y + at);
            }
        }
    }
}
