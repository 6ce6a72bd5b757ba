/* Products for processors with many registers: `m->abreast` vectors by `m->group` rows at a time, or by those that are
   left. The weights of such a tile are [depth / m->run][rows][m->run]. */

TF_NESTED void product_tile(const struct gate_matrix *m, int groups, const ${WEIGHT} *w, const ${FACTOR} *x,
                            ${TYPE} *sums) {
    const int lanes = TF_LANES_OF(${GROUP});
    ${GROUP} totals[TF_MOST_VECTORS][8];
    TF_UNROLL for (int i = 0; i < m->abreast; i++)
        TF_UNROLL for (int j = 0; j < groups; j++) totals[i][j] = all_${GROUP}(0);
    TF_ROLLED for (int k = 0; k < m->depth; k += m->run, w += groups * lanes * m->run) {
        ${GROUP} weights[8];
        TF_UNROLL for (int j = 0; j < groups; j++) weights[j] = ${GROUP}_weights(w + j * lanes * m->run, m->abreast);
        TF_UNROLL for (int i = 0; i < m->abreast; i++)
            TF_UNROLL for (int j = 0; j < groups; j++)
                totals[i][j] = ${GROUP}_accumulated(totals[i][j], x + i * m->depth + k, weights[j]);
    }
    TF_UNROLL for (int i = 0; i < m->abreast; i++)
        TF_UNROLL for (int j = 0; j < groups; j++) put_${GROUP}(sums + i * m->stride + j * lanes, totals[i][j]);
}

/* A last tile that would overhang is moved back, and computes some vectors again. */
TF_NESTED void product_tiles(const struct gate_matrix *m, int groups, const ${WEIGHT} *w, const ${FACTOR} *x,
                             ${TYPE} *sums) {
    TF_ROLLED for (int start = 0; start < m->vectors; start += m->abreast) {
        const int first = lesser(start, m->vectors - m->abreast);
        product_tile(m, groups, w, x + first * m->depth, sums + first * m->stride);
    }
}

TF_NESTED void tiled_products(const struct gate_matrix *m, int is_input, const ${WEIGHT} *w, const ${FACTOR} *x,
                              ${TYPE} *sums) {
    const int lanes = TF_LANES_OF(${GROUP}), rest = m->rows % m->group, whole = m->rows - rest;
    TF_ROLLED for (int row = 0; row < whole; row += m->group)
        product_tiles(m, m->group / lanes, w + row * m->depth, x, sums + row);
    if (rest) product_tiles(m, rest / lanes, w + whole * m->depth, x, sums + whole);
    (void)is_input;
}
