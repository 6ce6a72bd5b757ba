/* A product with a matrix of which each output has one short run of weights. `runs` holds the first input and the
   length of each run, and `w` each output's bias and then its run. A row is one entry of the axes before the inputs'. */
TF_INLINE void filter_bank(const struct filter_bank *p, const float *x, const uint16_t *runs, const float *w, float *y,
                           int first_row, int end_row) {
    const int step = p->inputs.inner, depth = p->inputs.count * step;
    x += first_row * depth, y += first_row * p->outputs * step;
    for (int row = first_row; row < end_row; row++, x += depth) {
        const float *bias = w;
        for (int output = 0; output < p->outputs; output++) {
            const int count = runs[2 * output + 1];
            for (int column = 0; column < step; column++) {
                const float *cells = x + runs[2 * output] * step + column;
                float total = *bias;
                for (int k = 0; k < count; k++) total += cells[k * step] * bias[1 + k];
                *y++ = clamped(total, p->interval.low, p->interval.high);
            }
            bias += 1 + count;
        }
    }
}
