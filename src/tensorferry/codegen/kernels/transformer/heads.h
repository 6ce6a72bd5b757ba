/* Attention. `starts` says where each head begins in each of the five tensors. */
#include <float.h>

enum { QUERY_START, KEY_START, VALUE_START, MASK_START, RESULT_START, STARTS_OF_A_HEAD };

TF_INLINE int visible_keys(const struct attention *p, int query) {
    return p->is_causal ? lesser(query + 1, p->keys) : p->keys;
}

/* A query that may look nowhere gives zeros. */
TF_INLINE float share_of(float total) { return total == 0 ? 0 : 1 / total; }
