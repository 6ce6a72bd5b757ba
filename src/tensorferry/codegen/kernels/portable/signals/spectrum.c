/* The Fourier transform of real frames. Neighbouring samples count as one complex number, so it has half the length.
   `turns` holds the cosine and the sine of -2 pi k / length for each k. */

/* The transform of 2, 3, 4 or 5 complex numbers, in place. */
TF_INLINE void butterfly(int radix, float *re, float *im) {
    const float r0 = re[0], i0 = im[0];
    if (radix == 2) {
        re[0] = r0 + re[1], im[0] = i0 + im[1];
        re[1] = r0 - re[1], im[1] = i0 - im[1];
    } else if (radix == 3) {
        const float sum_r = re[1] + re[2], sum_i = im[1] + im[2];
        const float even_r = r0 - 0.5f * sum_r, even_i = i0 - 0.5f * sum_i;
        const float odd_r = 0.866025404f * (re[1] - re[2]), odd_i = 0.866025404f * (im[1] - im[2]);
        re[0] = r0 + sum_r, im[0] = i0 + sum_i;
        re[1] = even_r + odd_i, im[1] = even_i - odd_r;
        re[2] = even_r - odd_i, im[2] = even_i + odd_r;
    } else if (radix == 4) {
        const float ar = r0 + re[2], ai = i0 + im[2], br = r0 - re[2], bi = i0 - im[2];
        const float cr = re[1] + re[3], ci = im[1] + im[3], dr = re[1] - re[3], di = im[1] - im[3];
        re[0] = ar + cr, im[0] = ai + ci;
        re[1] = br + di, im[1] = bi - dr;
        re[2] = ar - cr, im[2] = ai - ci;
        re[3] = br - di, im[3] = bi + dr;
    } else {
        const float cos1 = 0.309016994f, cos2 = -0.809016994f, sin1 = 0.951056516f, sin2 = 0.587785252f;
        const float ar = re[1] + re[4], ai = im[1] + im[4], br = re[1] - re[4], bi = im[1] - im[4];
        const float cr = re[2] + re[3], ci = im[2] + im[3], dr = re[2] - re[3], di = im[2] - im[3];
        const float even1_r = r0 + cos1 * ar + cos2 * cr, even1_i = i0 + cos1 * ai + cos2 * ci;
        const float even2_r = r0 + cos2 * ar + cos1 * cr, even2_i = i0 + cos2 * ai + cos1 * ci;
        const float odd1_r = sin1 * br + sin2 * dr, odd1_i = sin1 * bi + sin2 * di;
        const float odd2_r = sin2 * br - sin1 * dr, odd2_i = sin2 * bi - sin1 * di;
        re[0] = r0 + ar + cr, im[0] = i0 + ai + ci;
        re[1] = even1_r + odd1_i, im[1] = even1_i - odd1_r;
        re[2] = even2_r + odd2_i, im[2] = even2_i - odd2_r;
        re[3] = even2_r - odd2_i, im[3] = even2_i + odd2_r;
        re[4] = even1_r - odd1_i, im[4] = even1_i + odd1_r;
    }
}

/* One pass of Stockham's algorithm, which needs no reordering. `done` is the product of the radices so far. */
TF_INLINE void fourier_pass(int radix, int length, int done, const float *turns, const float *from, float *to) {
    const int apart = length / radix, run = 2 * done;
    for (int start = 0; start < apart; start += run, to += (radix - 1) * run) {
        float cosines[5], sines[5];
        TF_UNROLL
        for (int k = 1; k < radix; k++) cosines[k] = turns[2 * k * start], sines[k] = turns[2 * k * start + 1];
        for (const float *end = from + run; from < end; from += 2, to += 2) {
            float re[5], im[5];
            TF_UNROLL
            for (int k = 0; k < radix; k++) re[k] = from[k * apart], im[k] = from[k * apart + 1];
            butterfly(radix, re, im);
            to[0] = re[0], to[1] = im[0];
            TF_UNROLL
            for (int k = 1; k < radix; k++) {
                to[k * run] = re[k] * cosines[k] - im[k] * sines[k];
                to[k * run + 1] = re[k] * sines[k] + im[k] * cosines[k];
            }
        }
    }
}

/* Of the complex numbers in the first half of `halves`. Gives the half that holds the result. */
TF_INLINE const float *fourier_transform(const struct spectrum *p, const float *turns, float *halves) {
    float *from = halves, *to = halves + p->length;
    for (int done = 1, left = p->length / 2; left > 1; left = p->length / 2 / done) {
        float *const read = from;
        if (p->length % 8 == 0 && left % 4 == 0) fourier_pass(4, p->length, done, turns, from, to), done *= 4;
        else if (p->has_radix_2 && left % 2 == 0) fourier_pass(2, p->length, done, turns, from, to), done *= 2;
        else if (p->length % 3 == 0 && left % 3 == 0) fourier_pass(3, p->length, done, turns, from, to), done *= 3;
        else if (p->length % 5 == 0) fourier_pass(5, p->length, done, turns, from, to), done *= 5;
        from = to, to = read;
    }
    return from;
}

TF_INLINE float real_of_bin(float re, float im) { return (void)im, re; }

TF_INLINE float imaginary_of_bin(float re, float im) { return (void)re, im; }

TF_INLINE float power_of_bin(float re, float im) { return re * re + im * im; }

TF_INLINE float magnitude_of_bin(float re, float im) { return sqrtf(power_of_bin(re, im)); }

/* A row is one frame, and rows count through all signals. The window is halved, which the last step would have to do. */
TF_INLINE void spectrum(const struct spectrum *p, const float *x, const float *window, const float *turns,
                        void *scratch, float *y, int first_row, int end_row) {
    const int half = p->length / 2;
    float *const halves = (float *)scratch;
    y += first_row * (half + 1);
    for (int row = first_row; row < end_row; row++, y += half + 1) {
        const float *frame = x + row / p->frames * p->samples + row % p->frames * p->hop;
        for (int i = 0; i < p->taps; i++) halves[i] = frame[i] * window[i];
        for (int i = p->taps; i < p->length; i++) halves[i] = 0;
        const float *z = fourier_transform(p, turns, halves);
        /* The transforms of the even and of the odd samples are taken apart, and joined for two bins at once. */
        y[0] = ${PART}_of_bin(2 * (z[0] + z[1]), 0), y[half] = ${PART}_of_bin(2 * (z[0] - z[1]), 0);
        for (int k = 1; k <= half / 2; k++) {
            const float *a = z + 2 * k, *b = z + 2 * (half - k), cosine = turns[2 * k], sine = turns[2 * k + 1];
            const float even_r = a[0] + b[0], even_i = a[1] - b[1], odd_r = a[1] + b[1], odd_i = b[0] - a[0];
            const float turned_r = odd_r * cosine - odd_i * sine, turned_i = odd_r * sine + odd_i * cosine;
            y[k] = ${PART}_of_bin(even_r + turned_r, even_i + turned_i);
            y[half - k] = ${PART}_of_bin(even_r - turned_r, turned_i - even_i);
        }
    }
}
