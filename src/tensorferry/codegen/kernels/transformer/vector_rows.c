/* Normalizations, softmax and sums along the last axis, on vectors. A row is one entry of the other axes. */
#include "vector/activations.c"
#include "vector/shuffles.h"

/* Of x - centre, or of its squares. Four running sums hide the latency, and keep a long sum accurate. */
TF_INLINE floats sum_of_row(const float *x, int count, floats centre, int squares) {
    const int rest = count % (4 * TF_LANES), whole = count - rest;
    floats sums[4];
    TF_UNROLL for (int v = 0; v < 4; v++) {
        const int left = rest - v * TF_LANES;
        const floats cells = left > 0 ? first_lanes(floats_at(x + count - left) - centre, left, 0) : all_floats(0);
        sums[v] = squares ? cells * cells : cells;
    }
    for (int i = 0; i < whole; i += 4 * TF_LANES)
        TF_UNROLL for (int v = 0; v < 4; v++) {
            const floats cells = floats_at(x + i + v * TF_LANES) - centre;
            sums[v] = squares ? multiply_add(sums[v], cells, cells) : sums[v] + cells;
        }
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

TF_INLINE void sum_rows(const struct sum_f32 *p, const float *x, float *y, int first_row, int end_row) {
    for (int row = first_row; row < end_row; row++)
        y[row] = sum_of_row(x + row * p->axis.count, p->axis.count, all_floats(0), 0)[0] / p->divisor;
}

TF_INLINE floats normalized(const struct normalization *p, const float *x, const float *gains, const float *offsets,
                            int at, float mean, float factor) {
    const floats standard = (floats_at(x + at) - mean) * factor, gain = floats_at(gains + at);
    return p->has_offsets ? multiply_add(floats_at(offsets + at), standard, gain) : standard * gain;
}

/* Each step is taken for several rows in turn, so that none waits for the one before. */
TF_INLINE void normalize_vectors(const struct normalization *p, const float *x, const float *gains,
                                 const float *offsets, float *y, int first_row, int end_row) {
    const int count = p->count, rest = count % TF_LANES, whole = count - rest;
    for (int first = first_row; first < end_row; first += 8) {
        const int rows = lesser(end_row - first, 8);
        const float *in = x + first * count;
        float means[8] = {0}, factors[8], *out = y + first * count;
        for (int i = 0; i < rows && p->centres; i++)
            means[i] = sum_of_row(in + i * count, count, all_floats(0), 0)[0] / (float)count;
        for (int i = 0; i < rows; i++)
            factors[i] = sum_of_row(in + i * count, count, all_floats(means[i]), 1)[0] / (float)count + p->epsilon;
        for (int i = 0; i < rows; i++) factors[i] = 1 / sqrtf(factors[i]);
        for (int i = 0; i < rows; i++, in += count, out += count) {
            for (int j = 0; j < whole; j += TF_LANES)
                store_floats(out + j, normalized(p, in, gains, offsets, j, means[i], factors[i]), TF_LANES);
            if (rest) store_floats(out + whole, normalized(p, in, gains, offsets, whole, means[i], factors[i]), rest);
        }
    }
}

/* Writes exp(x - largest), and gives their sum. */
TF_INLINE float exponentiate(const float *x, int count, float largest, float *y) {
    const int rest = count % TF_LANES, whole = count - rest;
    floats total = all_floats(0);
    for (int i = 0; i < whole; i += TF_LANES) {
        const floats powers = exponentials(floats_at(x + i) - largest);
        total += powers, store_floats(y + i, powers, TF_LANES);
    }
    if (rest) {
        const floats powers = exponentials(first_lanes(floats_at(x + whole) - largest, rest, -INFINITY));
        total += powers, store_floats(y + whole, powers, rest);
    }
    return sum_of_lanes(total)[0];
}

TF_INLINE void softmax_vectors(const struct axis *s, const float *x, float *y, int first_row, int end_row) {
    const int rest = s->count % TF_LANES, whole = s->count - rest;
    x += first_row * s->count, y += first_row * s->count;
    for (int row = first_row; row < end_row; row++, x += s->count, y += s->count) {
        floats largest = rest ? first_lanes(floats_at(x + whole), rest, -INFINITY) : all_floats(-INFINITY);
        for (int i = 0; i < whole; i += TF_LANES) largest = greater_floats(floats_at(x + i), largest);
        const float share = 1 / exponentiate(x, s->count, greatest_of_lanes(largest)[0], y);
        for (int i = 0; i < whole; i += TF_LANES) store_floats(y + i, floats_at(y + i) * share, TF_LANES);
        if (rest) store_floats(y + whole, floats_at(y + whole) * share, rest);
    }
}
