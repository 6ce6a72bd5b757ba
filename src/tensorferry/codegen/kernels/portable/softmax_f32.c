TF_APART void softmax_f32(const struct axis *s, const float *x, float *y) {
    const int step = s->inner, end = s->count * step;
    for (int i = 0; i < s->outer; i++, x += end, y += end)
        for (int first = 0; first < step; first++) {
            float largest = x[first], total = 0;
            for (int j = first; j < end; j += step) largest = x[j] > largest ? x[j] : largest;
            for (int j = first; j < end; j += step) total += y[j] = expf(x[j] - largest);
            for (int j = first; j < end; j += step) y[j] /= total;
        }
}
