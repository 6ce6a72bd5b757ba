/* Kernels that move or translate bytes, whatever they mean. */

struct strided {
    int count, sizes[6], from[6], to[6];
};

struct gather {
    struct axis axis;
    int indices;
};

TF_INLINE void copy_bytes(const struct count *p, const void *x, void *y) {
    memcpy(y, x, (size_t)p->count);
}

TF_INLINE void fill_bytes(const struct count *p, int32_t byte, void *y) {
    memset(y, (int)byte, (size_t)p->count);
}

TF_INLINE void copy_block(const struct strided *p, const char *x, char *y) {
    for (int i = 0; i < p->sizes[3]; i++)
        for (int j = 0; j < p->sizes[4]; j++)
            for (int k = 0; k < p->sizes[5]; k++)
                memcpy(y + (i * p->to[3] + j * p->to[4] + k * p->to[5]),
                       x + (i * p->from[3] + j * p->from[4] + k * p->from[5]), (size_t)p->count);
}

/* Copies runs of `count` bytes in six nested loops. */
TF_INLINE void copy_strided(const struct strided *p, const void *x, void *y) {
    for (int i = 0; i < p->sizes[0]; i++)
        for (int j = 0; j < p->sizes[1]; j++)
            for (int k = 0; k < p->sizes[2]; k++)
                copy_block(p, (const char *)x + (i * p->from[0] + j * p->from[1] + k * p->from[2]),
                           (char *)y + (i * p->to[0] + j * p->to[1] + k * p->to[2]));
}

/* A negative index counts from the end, and one that is out of range gives the nearest entry. */
TF_INLINE void gather_T(const struct gather *p, const void *x, const T *indices, void *y) {
    const int count = p->axis.count, bytes = p->axis.inner;
    for (int i = 0; i < p->axis.outer; i++)
        for (int j = 0; j < p->indices; j++) {
            const T index = indices[j] < 0 ? indices[j] + count : indices[j];
            const int entry = index < 0 ? 0 : index < count ? (int)index : count - 1;
            memcpy((char *)y + (i * p->indices + j) * bytes, (const char *)x + (i * count + entry) * bytes,
                   (size_t)bytes);
        }
}

TF_APART void look_up(const struct count *p, const void *x, const uint8_t *table, void *y) {
    const int count = p->count;
    for (int i = 0; i < count; i++) ((uint8_t *)y)[i] = table[((const uint8_t *)x)[i]];
}

/* Between int8 and uint8. */
TF_INLINE void flip_signs(const struct count *p, const void *x, void *y) {
    for (int i = 0; i < p->count; i++) ((uint8_t *)y)[i] = ((const uint8_t *)x)[i] ^ 128;
}
