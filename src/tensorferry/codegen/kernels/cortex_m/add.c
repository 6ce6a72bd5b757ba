/* The sum of two tensors of ${TYPE} and one shape. A row is one element. */
TF_INLINE void add_tensors(const struct addition *p, const ${TYPE} *a, const ${TYPE} *b, ${TYPE} *y, int first_row,
                           int end_row) {
    const int count = end_row - first_row;
    a += first_row, b += first_row, y += first_row;
    TF_ROLLED for (int i = 0; i < count / TF_ADD_GROUP; i++) {
        add_group(p, a, b, y, TF_ADD_GROUP);
        a += TF_ADD_GROUP, b += TF_ADD_GROUP, y += TF_ADD_GROUP;
    }
    if (count % TF_ADD_GROUP) add_group(p, a, b, y, count % TF_ADD_GROUP);
}
