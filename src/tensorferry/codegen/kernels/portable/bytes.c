/* Kernels that move or translate bytes, whatever they mean. A row is one byte, unless a kernel says otherwise. */

TF_INLINE void copy_bytes(const void *x, void *y, int first_row, int end_row) {
    memcpy((char *)y + first_row, (const char *)x + first_row, (size_t)(end_row - first_row));
}

TF_INLINE void fill_bytes(int32_t byte, void *y, int first_row, int end_row) {
    memset((char *)y + first_row, (int)byte, (size_t)(end_row - first_row));
}

TF_INLINE void copy_block(const struct strided *p, const char *x, char *y) {
    for (int i = 0; i < p->sizes[3]; i++)
        for (int j = 0; j < p->sizes[4]; j++)
            for (int k = 0; k < p->sizes[5]; k++)
                memcpy(y + (i * p->target[3] + j * p->target[4] + k * p->target[5]),
                       x + (i * p->source[3] + j * p->source[4] + k * p->source[5]), (size_t)p->count);
}

/* Copies runs of `count` bytes in six nested loops. A row is one pass of the outermost. */
TF_INLINE void copy_strided(const struct strided *p, const void *x, void *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++)
        for (int j = 0; j < p->sizes[1]; j++)
            for (int k = 0; k < p->sizes[2]; k++)
                copy_block(p, (const char *)x + (i * p->source[0] + j * p->source[1] + k * p->source[2]),
                           (char *)y + (i * p->target[0] + j * p->target[1] + k * p->target[2]));
}

/* Puts runs of `count` bytes further apart. A row is one run. */
TF_INLINE void spread(const struct spreading *p, const void *x, void *y, int first_row, int end_row) {
    TF_ROLLED for (int i = first_row; i < end_row; i++)
        memcpy((char *)y + i * p->step, (const char *)x + i * p->count, (size_t)p->count);
}

/* A negative index counts from the end, and one that is out of range gives the nearest entry. */
TF_INLINE int entry_of(${INDEX_TYPE} index, int count) {
    index = index < 0 ? index + count : index;
    return index < 0 ? 0 : index < count ? (int)index : count - 1;
}

/* A row is what all the indices pick from one table. */
TF_INLINE void gather(const struct gathering *p, const void *x, const ${INDEX_TYPE} *indices, void *y, int first_row,
                      int end_row) {
    const int count = p->axis.count, bytes = p->axis.inner;
    for (int i = first_row; i < end_row; i++)
        for (int j = 0; j < p->indices; j++)
            memcpy((char *)y + (i * p->indices + j) * bytes,
                   (const char *)x + (i * count + entry_of(indices[j], count)) * bytes, (size_t)bytes);
}

TF_APART void look_up(const void *x, const uint8_t *table, void *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) ((uint8_t *)y)[i] = table[((const uint8_t *)x)[i]];
}

/* Between int8 and uint8. */
TF_INLINE void flip_signs(const void *x, void *y, int first_row, int end_row) {
    for (int i = first_row; i < end_row; i++) ((uint8_t *)y)[i] = ((const uint8_t *)x)[i] ^ 128;
}
