/* Four nested loops over a result, and the strides of two operands in them. */
struct broadcast {
    int sizes[4], a[4], b[4];
};

TF_INLINE int rows_of(const struct broadcast *s) {
    return s->sizes[0] * s->sizes[1] * s->sizes[2];
}

/* Where an operand starts for one pass of the innermost loop. */
TF_INLINE int row_start(const int *sizes, const int *strides, int row) {
    const int plane = row / sizes[2];
    return plane / sizes[1] * strides[0] + plane % sizes[1] * strides[1] + row % sizes[2] * strides[2];
}
