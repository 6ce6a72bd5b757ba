/* Products for processors with many registers: all vectors by `m->group` rows at a time, or by those that are left.
   The weights of such a tile are [depth / m->run][rows][m->run]. */

TF_INLINE void product_tile(const struct gate_matrix *m, int groups, const ${WEIGHT} *w, const ${FACTOR} *x,
                            ${TYPE} *sums) {
    const int lanes = (int)(sizeof(${GROUP}) / sizeof *sums);
    ${GROUP} totals[TF_MOST_VECTORS][8];
    TF_UNROLL for (int i = 0; i < m->vectors; i++)
        TF_UNROLL for (int j = 0; j < groups; j++) totals[i][j] = all_${GROUP}(0);
    TF_ROLLED for (int k = 0; k < m->depth; k += m->run, w += groups * lanes * m->run)
        TF_UNROLL for (int j = 0; j < groups; j++) {
            const ${GROUP} weights = ${GROUP}_weights(w + j * lanes * m->run);
            TF_UNROLL for (int i = 0; i < m->vectors; i++)
                totals[i][j] = ${GROUP}_accumulated(totals[i][j], x + i * m->depth + k, weights);
        }
    TF_UNROLL for (int i = 0; i < m->vectors; i++)
        TF_UNROLL for (int j = 0; j < groups; j++) put_${GROUP}(sums + i * m->stride + j * lanes, totals[i][j]);
}

TF_INLINE void tiled_products(const struct gate_matrix *m, int is_input, const ${WEIGHT} *w, const ${FACTOR} *x,
                              ${TYPE} *sums) {
    const int lanes = (int)(sizeof(${GROUP}) / sizeof *sums), rest = m->rows % m->group, whole = m->rows - rest;
    TF_ROLLED for (int row = 0; row < whole; row += m->group)
        product_tile(m, m->group / lanes, w + row * m->depth, x, sums + row);
    if (rest) product_tile(m, rest / lanes, w + whole * m->depth, x, sums + whole);
    (void)is_input;
}
