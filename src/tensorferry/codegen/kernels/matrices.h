#include "broadcast.h"

/* A product of [rows][depth] by [depth][columns], in three nested loops over the batch. */
struct matrices {
    int rows, depth, columns, sizes[3], a[3], b[3];
};

TF_INLINE int matrices_in(const struct matrices *s) {
    return s->sizes[0] * s->sizes[1] * s->sizes[2];
}
