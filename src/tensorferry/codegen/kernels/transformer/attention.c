/* Attention, one query of one head at a time, which is a row. The mask has ${MASK_TYPE}. */
#include "transformer/dots.h"
#include "transformer/heads.h"

TF_INLINE float masked_f32(float score, float mask) { return score + mask; }

TF_INLINE float masked_u8(float score, uint8_t mask) { return mask ? score : -INFINITY; }

TF_INLINE void attend(const struct attention *p, const float *q, const float *k, const float *v,
                      const ${MASK_TYPE} *mask, const int32_t *starts, void *scratch, float *y, int first_row,
                      int end_row) {
    float *const scores = (float *)scratch;
    for (int row = first_row; row < end_row; row++) {
        const int32_t *head = starts + row / p->queries * STARTS_OF_A_HEAD;
        const int query = row % p->queries, keys = visible_keys(p, query);
        float largest = -FLT_MAX, total = 0, *out = y + head[RESULT_START] + query * p->result_step;
        for (int j = 0; j < keys; j++) {
            const float *key = k + head[KEY_START] + j * p->key_step;
            float score = p->scale * dot(q + head[QUERY_START] + query * p->query_step, key, p->depth);
            if (p->has_mask) score = masked_${MASK_TYPE_SUFFIX}(score, mask[head[MASK_START] + query * p->mask_step + j]);
            scores[j] = score, largest = score > largest ? score : largest;
        }
        for (int j = 0; j < keys; j++) total += scores[j] = expf(scores[j] - largest);
        for (int i = 0; i < p->width; i++) out[i] = 0;
        for (int j = 0; j < keys; j++) {
            const float weight = scores[j] * share_of(total), *value = v + head[VALUE_START] + j * p->value_step;
            for (int i = 0; i < p->width; i++) out[i] += weight * value[i];
        }
    }
}
