/* Four nested loops over a result. A row is one pass of the innermost, or one element if that loop is the only one. */

struct passes {
    int first, end;                 /* Of the innermost loop. */
    int first_element, end_element; /* In each of them. */
};

TF_INLINE struct passes passes_of(const struct broadcast *s, int first_row, int end_row) {
    const struct passes flat = {0, 1, first_row, end_row}, nested = {first_row, end_row, 0, s->sizes[3]};
    return s->sizes[0] * s->sizes[1] * s->sizes[2] == 1 ? flat : nested;
}

/* Where an operand starts for one pass of three nested loops. */
TF_INLINE int pass_start(const int *sizes, const int *strides, int pass) {
    const int plane = pass / sizes[2];
    return plane / sizes[1] * strides[0] + plane % sizes[1] * strides[1] + pass % sizes[2] * strides[2];
}
