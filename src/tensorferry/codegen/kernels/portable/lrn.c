struct lrn {
    int outer, count, size;
    float alpha, beta, bias;
};

/* Local response normalization, across the channels. */
TF_INLINE void lrn_f32(const struct lrn *p, const float *x, float *y) {
    for (int pixel = 0; pixel < p->outer; pixel++, x += p->count)
        for (int c = 0; c < p->count; c++) {
            const int first = c - lesser(c, (p->size - 1) / 2), last = lesser(c + p->size / 2, p->count - 1);
            float squares = 0;
            for (int k = first; k <= last; k++) squares += x[k] * x[k];
            *y++ = x[c] * powf(p->bias + p->alpha / (float)p->size * squares, -p->beta);
        }
}
