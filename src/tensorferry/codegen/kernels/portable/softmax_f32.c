/* A row is one entry of the axes before the softmax's. */
TF_APART void softmax_f32(const struct axis *s, const float *x, float *y, int first_row, int end_row) {
    const int step = s->inner, end = s->count * step;
    x += first_row * end, y += first_row * end;
    for (int i = first_row; i < end_row; i++, x += end, y += end)
        for (int first = 0; first < step; first++) {
            float largest = x[first], total = 0;
            for (int j = first; j < end; j += step) largest = x[j] > largest ? x[j] : largest;
            for (int j = first; j < end; j += step) total += y[j] = expf(x[j] - largest);
            for (int j = first; j < end; j += step) y[j] /= total;
        }
}
