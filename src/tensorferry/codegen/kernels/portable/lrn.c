/* Local response normalization, across the channels. A row is one pixel. */
TF_INLINE void lrn_f32(const struct lrn *p, const float *x, float *y, int first_row, int end_row) {
    x += first_row * p->channels, y += first_row * p->channels;
    for (int pixel = first_row; pixel < end_row; pixel++, x += p->channels)
        for (int c = 0; c < p->channels; c++) {
            const int first = c - lesser(c, (p->size - 1) / 2), last = lesser(c + p->size / 2, p->channels - 1);
            float squares = 0;
            for (int k = first; k <= last; k++) squares += x[k] * x[k];
            *y++ = x[c] * powf(p->bias + p->alpha / (float)p->size * squares, -p->beta);
        }
}
