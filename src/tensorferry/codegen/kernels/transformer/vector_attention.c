/* Attention on vectors, which holds the scores of one tile of queries at a time. The mask has ${MASK_TYPE}. */
#include "transformer/heads.h"
#include "transformer/vector_rows.c"
#include "vector/matmul.c"

TF_INLINE floats masked_lanes_f32(floats scores, const float *mask) { return scores + floats_at(mask); }

TF_INLINE floats masked_lanes_u8(floats scores, const uint8_t *mask) {
    return chosen(bytes_at((const int8_t *)mask) == 0, all_floats(-INFINITY), scores);
}

/* To [panels][depth][the keys of a panel], with zeros after the last key. */
TF_INLINE void transpose_keys(const struct attention_tiles *p, const float *k, float *panels) {
    const struct attention *s = &p->attention;
    const int width = p->scoring.b_step;
    TF_ROLLED for (int j = 0; j < s->keys; j += TF_LANES)
        TF_ROLLED for (int d = 0; d < s->depth; d += TF_LANES) {
            const int rows = s->keys % TF_LANES ? s->keys - j : TF_LANES;
            const int columns = s->depth % TF_LANES ? s->depth - d : TF_LANES;
            float *to = panels + j / width * p->scoring.panel_step + d * width + j % width;
            transpose_block(k + j * s->key_step + d, s->key_step, rows, columns, to, width, TF_LANES);
        }
}

/* Scales and masks one query's scores in place, and gives the largest. */
TF_INLINE float mask_scores(const struct attention *s, const ${MASK_TYPE} *mask, int query, float *scores) {
    floats largest = all_floats(-FLT_MAX);
    for (int j = 0; j < s->keys; j += TF_LANES) {
        floats cells = floats_at(scores + j) * s->scale;
        if (s->has_mask) cells = masked_lanes_${MASK_TYPE_SUFFIX}(cells, mask + query * s->mask_step + j);
        if (s->is_causal || j + TF_LANES > s->keys) cells = first_lanes(cells, visible_keys(s, query) - j, -INFINITY);
        largest = greater_floats(cells, largest), store_floats(scores + j, cells, TF_LANES);
    }
    return greatest_of_lanes(largest)[0];
}

/* A row of a call is one tile of queries. A head's last one is followed by another, moved back to end with the head. */
TF_INLINE void attend_vectors(const struct attention_tiles *p, const float *q, const float *k, const float *v,
                              const ${MASK_TYPE} *mask, const int32_t *starts, void *scratch, float *y, int first_row,
                              int end_row) {
    const struct attention *s = &p->attention;
    const int rows = p->scoring.rows, line = p->scoring.columns, tiles = s->queries / rows;
    float *const scores = (float *)scratch, *const panels = scores + rows * line, largest[28], shares[28];
    int transposed = -1; /* Neighbouring heads may share their keys. */
    TF_ROLLED for (int n = first_row / tiles; n * tiles < end_row; n++) {
        const int32_t *head = starts + n * STARTS_OF_A_HEAD;
        const int bottom = end_row < (n + 1) * tiles ? (end_row - n * tiles) * rows : s->queries;
        if (head[KEY_START] != transposed) transpose_keys(p, k + (transposed = head[KEY_START]), panels);
        TF_ROLLED for (int start = row_within(first_row, n, tiles) * rows; start < bottom; start += rows) {
            const int row = lesser(start, bottom - rows);
            row_of_tiles(&p->scoring, q + head[QUERY_START] + row * s->query_step, panels, NULL, scores);
            TF_ROLLED for (int i = 0; i < rows; i++)
                largest[i] = mask_scores(s, mask + head[MASK_START], row + i, scores + i * line);
            TF_ROLLED for (int i = 0; i < rows; i++)
                shares[i] = share_of(exponentiate(scores + i * line, line, largest[i], scores + i * line));
            row_of_tiles(&p->mixing, scores, v + head[VALUE_START], shares, y + head[RESULT_START] + row * s->result_step);
        }
    }
}
