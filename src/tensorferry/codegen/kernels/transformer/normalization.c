/* Layer and RMS normalization. A row is one entry of the axes before the normalized ones. */

/* Of x - centre, or of its squares. Partial sums keep a long sum accurate, and can be taken together. */
TF_INLINE float mean_of_row(const float *x, int count, float centre, int squares) {
    const int whole = count - count % 8;
    float sums[8] = {0}, total = 0;
    for (int i = 0; i < whole; i += 8)
        for (int j = 0; j < 8; j++) sums[j] += (x[i + j] - centre) * (squares ? x[i + j] - centre : 1);
    for (int i = whole; i < count; i++) total += (x[i] - centre) * (squares ? x[i] - centre : 1);
    for (int j = 0; j < 8; j++) total += sums[j];
    return total / (float)count;
}

TF_INLINE void normalize(const struct normalization *p, const float *x, const float *gains, const float *offsets,
                         float *y, int first_row, int end_row) {
    x += first_row * p->count, y += first_row * p->count;
    for (int row = first_row; row < end_row; row++, x += p->count, y += p->count) {
        const float mean = p->centres ? mean_of_row(x, p->count, 0, 0) : 0;
        const float factor = 1 / sqrtf(mean_of_row(x, p->count, mean, 1) + p->epsilon);
        for (int i = 0; i < p->count; i++) y[i] = (x[i] - mean) * factor * gains[i] + (p->has_offsets ? offsets[i] : 0);
    }
}
