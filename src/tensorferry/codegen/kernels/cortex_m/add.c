/* The sum of two int8 tensors of one shape. */
#include "cortex_m/addition.h"

TF_INLINE void add_tensors(const struct addition *p, const int8_t *a, const int8_t *b, int8_t *y) {
    TF_ROLLED for (int i = 0; i < p->count / TF_ADD_GROUP; i++) {
        add_group(p, a, b, y, TF_ADD_GROUP);
        a += TF_ADD_GROUP, b += TF_ADD_GROUP, y += TF_ADD_GROUP;
    }
    if (p->count % TF_ADD_GROUP) add_group(p, a, b, y, p->count % TF_ADD_GROUP);
}
