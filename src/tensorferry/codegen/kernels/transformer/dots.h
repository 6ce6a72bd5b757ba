/* Dot products of rows that lie in memory as they are. */

/* Compilers may not reorder a sum of floats, so it is spelled in parts that they can take together. */
TF_INLINE float dot(const float *a, const float *b, int count) {
    const int whole = count - count % 16;
    float sums[16] = {0}, total = 0;
    for (int i = 0; i < whole; i += 16)
        for (int j = 0; j < 16; j++) sums[j] += a[i + j] * b[i + j];
    for (int i = whole; i < count; i++) total += a[i] * b[i];
    for (int j = 0; j < 16 && whole; j++) total += sums[j];
    return total;
}
